"""An ASGI application with five routes that take turns at each `await`. One leaks, through a
function that they all call. It runs each in a task of its own, as some middleware does."""

import asyncio

kept = []


def render(size):
    return b"r" * size  # renders


async def serve(scope, send):
    route = scope["path"].split("/")[1]
    await asyncio.sleep(0.01)
    page = render(20_000 + len(kept) % 2)
    await asyncio.sleep(0.01)
    if route == "cart":
        kept.append(page)
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"2")]})
    await send({"type": "http.response.body", "body": b"ok"})


async def application(scope, receive, send):
    if scope["type"] == "http":
        await asyncio.create_task(serve(scope, send))
