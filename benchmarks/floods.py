"""The guard's peak memory under input that is far over its limits."""

import json
import os
import sys
import threading
import time
from pathlib import Path

from airlock import _Airlock
from harness import report

_MEGABYTE = 1_000_000


def held_repeats(scratch):
    _flood(scratch, "400 repeats of a held call of 1 MB", json.dumps("x" * _MEGABYTE), 400, under=100)


def oversized_payload(scratch):
    for name, unit, under in (("numbers", "0,", 100), ("empty objects", "{},", 250)):
        values = "[" + unit * (7 * _MEGABYTE // len(unit)) + "0]"
        _flood(scratch, f"refusing a payload of 7 MB, of {name}", values, 1, under=under)


def _flood(scratch, work, value, calls, *, under):
    """Sends calls that the airlock would hold for 3 s, without waiting, and reads every answer."""
    airlock = _Airlock(scratch)
    (airlock.project.root / "mcplock.toml").write_text("hold = 3\n")
    session = airlock.guard("--airlock")
    params = f'{{"name":"s_tool_1","arguments":{{"field_0":{value}}}}}'

    def send():
        for number in range(calls):
            session.send(f'{{"jsonrpc":"2.0","id":{number},"method":"tools/call","params":{params}}}\n'.encode())

    began = time.perf_counter()
    threading.Thread(target=send).start()
    for _ in range(calls):
        assert b"did not run" in (reply := session.process.stdout.readline()), reply[:300]
    seconds = time.perf_counter() - began
    peak = _peak_at_end(session.process) / _MEGABYTE
    report(work, f"{peak:.0f} MB at the peak; all answered in {seconds:.1f} s", f"under {under} MB", met=peak < under)


def _peak_at_end(process):
    """Ends the process and returns its peak size. On Linux, `ru_maxrss` would be no less than this program's own."""
    if sys.platform != "linux":
        process.stdin.close()
        return os.wait4(process.pid, 0)[2].ru_maxrss
    status = Path(f"/proc/{process.pid}/status").read_text()
    process.stdin.close()
    process.wait()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024
