"""Gives each reading the time of its device, whose clock has an offset of its own."""

from datetime import datetime

from dateutil import tz

from service import serve


def stamp(number: int) -> str:
    zone = tz.tzoffset(f"device-{number}", number % 720 * 60)  # leaks here
    return datetime.now(zone).isoformat()


serve(300, stamp)
