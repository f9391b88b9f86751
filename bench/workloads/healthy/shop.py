"""A healthy WSGI application, with a bounded cache, expiring sessions and a pool of buffers."""

import collections
import functools
import json
import queue
import threading
import time
import zlib
from collections.abc import Callable

SESSION_SECONDS = 120

sessions: collections.OrderedDict[int, tuple[float, list[str]]] = collections.OrderedDict()
sessions_lock = threading.Lock()
buffers: queue.SimpleQueue[bytearray] = queue.SimpleQueue()


@functools.lru_cache(maxsize=1000)
def product(number: int) -> bytes:
    reviews = [{"stars": row % 5, "text": f"review {row} of {number}"} for row in range(number % 150)]
    return json.dumps({"id": number, "reviews": reviews}).encode()


def session(number: int) -> bytes:
    now = time.monotonic()
    with sessions_lock:
        while sessions and next(iter(sessions.values()))[0] < now:
            sessions.popitem(last=False)
        _, basket = sessions.pop(number, (now, []))
        basket = [*basket[-9:], f"item {number} " * 100]
        sessions[number] = (now + SESSION_SECONDS, basket)
    return str(len(basket)).encode()


def report(number: int) -> bytes:
    try:
        buffer = buffers.get_nowait()
    except queue.Empty:
        buffer = bytearray(256 * 1024)
    text = "\n".join(f"{row},{row * number}" for row in range(number % 3000)).encode()
    buffer[: len(text)] = text
    packed = zlib.compress(memoryview(buffer)[: len(text)], 1)
    buffers.put(buffer)
    return packed


ROUTES = {"ready": product, "product": product, "session": session, "report": report}


def application(environ: dict[str, str], start_response: Callable[..., object]) -> list[bytes]:
    _, route, number = environ["PATH_INFO"].split("/")
    body = ROUTES[route](int(number))
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]
