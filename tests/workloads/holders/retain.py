"""Keeps as many objects as each order says, in the way that it names, and churns others meanwhile."""

import gc
import http.server
import select
import sys

# A large library brings many sorts of object, some of which begin as a type does.
LIBRARY = http.server
KEPT, BY_ID, chain = [], {}, None


class Visit:
    def __init__(self, before=None):
        self.before = before


class Scrap:
    pass


class Cart:
    def __init__(self):
        self.items = []


class Registry:
    pages = []


def keep(way, number, cart):
    global chain
    if way == "list":
        KEPT.append(Visit())
    elif way in ("hash", "rebuilt"):
        BY_ID[len(BY_ID)] = Visit()
    elif way == "chain":
        chain = Visit(chain)
    elif way == "cart":
        cart.items.append(Visit())
    elif way == "strings":
        Registry.pages.append("s" * (20_000 + number))  # keeps strings
    elif way == "cycles":
        gc.disable()
        visit = Visit()
        visit.before = visit


def use_up_table():
    """A deleted entry's place is not used again, so the dict soon needs a new table."""
    for _ in range(2000):
        BY_ID[-1] = None
        del BY_ID[-1]


def serve(cart):
    way = None
    print("ready", flush=True)
    while True:
        while not select.select([sys.stdin], [], [], 0.005)[0]:
            len([Scrap() for _ in range(100)])
            if way == "rebuilt":
                use_up_table()
        way, count = sys.stdin.readline().split()
        for number in range(int(count)):
            keep(way, number, cart)
        print("visits=%d" % sum(type(it) is Visit for it in gc.get_objects()), flush=True)


serve(Cart())
