"""The loop of the services in Python: ordinary requests, and a case's own handler."""

import collections
import itertools
import json
import random
import time
from collections.abc import Callable

TICKS_PER_SECOND = 20
ORDINARY_PER_TICK = 3

recent_pages: collections.deque[str] = collections.deque(maxlen=64)


def render_page() -> None:
    rows = [{"id": row, "name": f"item {row}"} for row in range(random.randrange(40))]
    recent_pages.append(json.dumps(rows))


def serve(per_second: int, handle: Callable[[int], object]) -> None:
    print("ready", flush=True)
    began, handled = time.monotonic(), 0
    for tick in itertools.count(1):
        for _ in range(ORDINARY_PER_TICK):
            render_page()
        while handled < tick * per_second // TICKS_PER_SECOND:
            handle(handled)
            handled += 1
        time.sleep(max(0, began + tick / TICKS_PER_SECOND - time.monotonic()))
