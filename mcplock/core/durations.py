"""Lengths of time as people write them, such as `7d`."""

import re

UNITS = {"w": 7 * 86400, "d": 86400, "h": 3600, "m": 60, "s": 1}


def seconds_in(text: str) -> float | None:
    """Read a length of time as seconds. Return None if the text is none."""
    if text.strip() == "0":
        return 0.0
    parts = re.fullmatch(r"\s*(\d{1,6}) ?([wdhms])\s*", text, re.A)
    return float(int(parts[1]) * UNITS[parts[2]]) if parts else None


def in_words(seconds: float) -> str:
    number, unit = (int(seconds // 86400), "day") if seconds >= 86400 else (max(int(seconds // 3600), 0), "hour")
    return f"1 {unit}" if number == 1 else f"{number:,} {unit}s"


def as_written(seconds: int) -> str:
    return next(f"{seconds // UNITS[unit]}{unit}" for unit in "dhms" if seconds % UNITS[unit] == 0)
