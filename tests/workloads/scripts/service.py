"""Leaks in the way that its argument names, beside a line that makes more and keeps nothing.

It is also a WSGI application, and with no argument it obeys orders.
"""

import gc
import os
import sys
import threading
import time

kept, journal = [], bytearray()


class Visit:
    def __init__(self):
        self.before = None


def churn():
    return len([Visit() for _ in range(100)]) + len(b"c" * (len(kept) % 7 + 50_000))


def strings():
    kept.append(b"s" * (len(kept) % 7 + 40_000))  # leaks strings


def objects():
    for _ in range(200):
        kept.append(Visit())  # leaks objects


def container():
    journal.extend(b"j" * 20_000)  # leaks container


def garbage():
    cycle = [b"g" * (len(kept) + 50_000)]
    cycle.append(cycle)


def extension():
    import native

    native.call_back(call_native)  # calls back


def call_native():
    sys.modules["native"].leak()  # calls native


def loop(*steps):
    while True:
        for step in steps:
            step()  # the loop
        time.sleep(0.01)


def thread():
    for steps in [churn], [strings], [churn]:
        threading.Thread(target=loop, args=steps, daemon=True).start()


def application(_, start_response):
    churn()
    strings()
    start_response("200 OK", [])
    return [b"ok"]


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(2000))


def heavy():
    spin(0.021)


def light():
    spin(0.009)


def often():
    os.getppid()  # asks often


def seldom():
    os.getppid()  # asks seldom


def obey(order):
    if order == "split":
        for _ in range(500):
            heavy()
            light()
    elif order == "ask":
        for _ in range(3000):
            for _ in range(10):
                often(), often(), often(), seldom()
            time.sleep(0.001)
    elif order == "collect":
        kept.extend([] for _ in range(20_000))
        gc.collect()
    print("collections=%d" % sum(it["collections"] for it in gc.get_stats()), flush=True)


if __name__ == "__main__":
    way = sys.argv[1:] and globals()[sys.argv[1]]
    print("ready", flush=True)
    if way is thread:
        thread()
    elif way:
        threading.Thread(target=lambda: (sys.stdin.read(), os._exit(0))).start()
        loop(way) if way is garbage else loop(churn, way)
    for line in sys.stdin:
        obey(line.strip())
