"""Sends requests over TLS, and notes the session after each so that it could be resumed."""

import contextlib
import pathlib
import ssl
import subprocess
import sys
import tempfile

from service import serve


def server_context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    openssl = pathlib.Path(sys.executable).with_name("openssl")
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key -out certificate"
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([openssl, *request.split()], cwd=folder, check=True, capture_output=True)
        context.load_cert_chain(f"{folder}/certificate", f"{folder}/key")
    return context


def connect() -> tuple[ssl.SSLObject, ssl.SSLObject]:
    """Both ends of a connection in memory."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = context.wrap_bio(down, up), server_context().wrap_bio(up, down, server_side=True)
    for end in ends * 3:
        with contextlib.suppress(ssl.SSLWantReadError):
            end.do_handshake()
    return ends


client, server = connect()


def send_request(number: int) -> ssl.SSLSession | None:
    client.write(f"GET /orders/{number}".encode())
    server.read()
    return client.session  # leaks here


serve(20, send_request)
