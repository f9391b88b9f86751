"""As faults.c. It is also a WSGI application, which takes the ports from its query."""

import socket
import sys


def handle(refusing, slow):
    open("/etc/passwd").close()
    try:
        open("/nonexistent/shop.conf")  # missing
    except FileNotFoundError:
        pass
    try:
        socket.create_connection(("127.0.0.1", refusing), timeout=30)  # refused
    except ConnectionRefusedError:
        pass
    with socket.create_connection(("127.0.0.1", slow)) as connection:
        connection.recv(1)  # slow


def application(environment, respond):
    if environment["PATH_INFO"] == "/checkout":
        handle(*map(int, environment["QUERY_STRING"].split(",")))
    respond("200 OK", [("Content-Length", "2")])
    return [b"ok"]


if __name__ == "__main__":
    "".encode("idna")
    print("ready", flush=True)
    for _ in sys.stdin:
        handle(*map(int, sys.argv[1:]))
        print("done", flush=True)
