"""Keeps 2 MB a second until its input ends. The interpreter then frees it all."""

import select
import sys

history = []
print("ready", flush=True)
while not select.select([sys.stdin], [], [], 0.01)[0]:
    history.append(b"h" * (20_000 + len(history) % 7))
