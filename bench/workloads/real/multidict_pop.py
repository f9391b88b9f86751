"""Removes the headers that a proxy must not pass on, most of which a request lacks."""

from multidict import CIMultiDict

from service import serve

HOP_BY_HOP = ("Connection", "Keep-Alive", "Proxy-Authorization", "Transfer-Encoding")
RECEIVED = dict.fromkeys(("Host", "Accept", "User-Agent", "Connection"), "value")


def forward(number: int) -> CIMultiDict:
    headers = CIMultiDict(RECEIVED)
    headers["X-Request-Id"] = str(number)
    for name in HOP_BY_HOP:
        headers.pop(name, None)  # leaks here
    return headers


serve(600, forward)
