"""Lengths of time as people write them, such as `7d`."""

import re

UNITS = {"w": 7 * 86400, "d": 86400, "h": 3600, "m": 60, "s": 1}


def seconds_in(text: str) -> float | None:
    """None if the text is no length of time."""
    if text.strip() == "0":
        return 0.0
    parts = re.fullmatch(r"\s*(\d{1,6}) ?([wdhms])\s*", text, re.A)
    return float(int(parts[1]) * UNITS[parts[2]]) if parts else None


def in_words(seconds: float) -> str:
    number, unit = (int(seconds // 86400), "day") if seconds >= 86400 else (max(int(seconds // 3600), 0), "hour")
    return f"{number:,} {unit}{'s' * (number != 1)}"


def as_written(seconds: int) -> str:
    return next(f"{seconds // UNITS[unit]}{unit}" for unit in "dhms" if seconds % UNITS[unit] == 0)
