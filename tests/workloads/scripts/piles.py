"""Keeps small objects in the way that its argument names, about 100 KB of them a second.

Other lines make a hundred times as many of the same class, and turn over a full cache of them.
It is also a Django application.
"""

import collections
import functools
import itertools
import os
import sys
import time

SESSIONS = {}
RECENT = collections.OrderedDict()
NUMBERS = itertools.count(1000)
CACHED = 2000
KEPT_EACH = 35
chain = None


class Session:
    def __init__(self, number, before=None):
        self.number = number
        self.before = before


def churn():
    for _ in range(KEPT_EACH):
        batch = [Session(number) for number in range(100)]  # churns
    return len(batch)


def cache(count=KEPT_EACH):
    for _ in range(count):
        number = next(NUMBERS)
        RECENT[number] = Session(number)  # caches
        if len(RECENT) > CACHED:
            RECENT.popitem(last=False)


def sessions():
    for _ in range(KEPT_EACH):
        number = next(NUMBERS)
        SESSIONS[number] = Session(number)  # keeps sessions


def create(number):
    return Session(number)  # makes helped


def helped():
    for _ in range(KEPT_EACH):
        session = create(next(NUMBERS))
        SESSIONS[session.number] = session  # keeps helped


def apart():
    for _ in range(KEPT_EACH):
        session = Session(next(NUMBERS))  # makes apart
        SESSIONS[session.number] = session  # keeps apart


def linked():
    global chain
    for _ in range(2 * KEPT_EACH):
        chain = Session(next(NUMBERS), chain)  # keeps linked


def pairs():
    global chain
    for _ in range(2 * KEPT_EACH):
        chain = (next(NUMBERS), chain)  # keeps pairs
        [(number, number) for number in range(20)]


@functools.lru_cache(maxsize=None)
def load(number):
    return Session(number)  # makes memo


def memo():
    for _ in range(KEPT_EACH):
        load(next(NUMBERS))  # keeps memo


def counted():
    import native

    for _ in range(3 * KEPT_EACH):
        native.lose_reference()  # keeps counted


def passed():
    import native

    for _ in range(2 * KEPT_EACH):
        session = Session(next(NUMBERS))
        native.take_reference(session)  # keeps passed
        session.before = session.number


def secrets():
    for _ in range(KEPT_EACH):
        key = f"{os.environ['SECRET']}{next(NUMBERS)}"
        SESSIONS[key] = Session(key, {os.environ["SECRET"]: key})


def unwatchable():
    import native

    native.take_debug_registers()
    linked()


def healthy():
    pass


def django_application():
    from django.conf import settings
    from django.core.wsgi import get_wsgi_application
    from django.http import JsonResponse
    from django.urls import path

    def view(step):
        return lambda _, number: JsonResponse({"number": number, "result": step()})

    global urlpatterns
    steps = {"login": sessions, "page": churn, "cached": cache, "ready": healthy}
    urlpatterns = [path(f"{name}/<int:number>", view(step)) for name, step in steps.items()]
    settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], SECRET_KEY="test")
    return get_wsgi_application()


cache(CACHED)
if __name__ == "__main__":
    way, speed = globals()[sys.argv[1]], int(os.environ.get("SPEED", "1"))
    print("ready", flush=True)
    while True:
        churn()
        cache()
        for _ in range(speed):
            way()
        time.sleep(0.05)
else:
    application = django_application()
