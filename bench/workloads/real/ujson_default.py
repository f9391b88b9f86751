"""Encodes records, one of whose fields needs `default` and has text that is not ASCII."""

import collections

import ujson

from service import serve


def encode_review(number: int) -> str:
    words = collections.deque(["très", "bon", "café"] * (60 + number % 200))
    record = {"id": number, "words": words}
    return ujson.dumps(record, default=" ".join)  # leaks here


serve(100, encode_review)
