"""The environment of the program that started this one."""

import os
import re
import sys

_MOST_WRAPPERS = 8


def client_environment() -> dict[str, str] | None:
    """None if the system does not tell. Wrappers such as `sh -c` and `uvx`, which got our variables, are skipped."""
    pid = os.getppid()
    try:
        for _ in range(_MOST_WRAPPERS):
            command_line, environ, pid = _from_proc(pid) if sys.platform == "linux" else _from_psutil(pid)
            if not re.search(r"""mcplock(\.exe)?["']? ["']?guard["']? """, command_line):
                return environ or None
    except OSError:
        pass
    return None


def _from_proc(pid: int) -> tuple[str, dict[str, str], int]:
    def read(name: str) -> str:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return os.fsdecode(file.read())

    pairs = (pair.partition("=") for pair in read("environ").split("\0") if pair)
    parent = int(read("stat").rpartition(")")[2].split()[1])
    return read("cmdline").replace("\0", " "), {name: value for name, _, value in pairs}, parent


def _from_psutil(pid: int) -> tuple[str, dict[str, str], int]:
    import psutil

    try:
        process = psutil.Process(pid)
        return " ".join(process.cmdline()), process.environ(), process.ppid()
    except psutil.Error as fault:
        raise OSError from fault
