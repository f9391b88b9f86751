"""Holds as many megabytes as its argument says, in objects that each have a string and a list.

With a second argument, it adds half a megabyte a second.
"""

import sys
import time


class Record:
    def __init__(self, number: int) -> None:
        self.text, self.tags = "t" * (50 + number * 7919 % 950), [number, None]


kept = [Record(number) for number in range(int(sys.argv[1]) * 1_000_000 // 810)]
print("ready", flush=True)
while sys.argv[2:]:
    kept.extend(map(Record, range(60)))
    time.sleep(0.1)
sys.stdin.read()
