"""Where and why TOML did not parse. tomllib keeps both in its message."""

import re


def toml_fault(fault: Exception, text: str) -> tuple[int, str]:
    if isinstance(fault, RecursionError):
        return 1, "nested too deeply"
    cause, _, place = str(fault).partition(" (at ")
    line = re.match(r"line (\d+)", place)
    return int(line[1]) if line else text.rstrip().count("\n") + 1, cause[:1].lower() + cause[1:100]
