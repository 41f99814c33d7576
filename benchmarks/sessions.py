"""The guard in a session, and the audit log that it writes to."""

import statistics
import sys
import time
from functools import partial

import psutil
from bare import Session
from harness import HERE, MCPLOCK, Project, in_turn, report

from mcplock.audit import log as audit

CALL = b'{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{"name":"s_tool_0","arguments":{}}}\n'


def _sessions(scratch, tools, parameters, recheck, entry=None):
    project = Project(scratch)
    entry = entry or project.server("s", tools, parameters)
    project.configure({"s": entry})
    (project.root / "mcplock.toml").write_text(f"[servers.s]\nrecheck = {recheck}\n")
    project.run(MCPLOCK, "pin")
    server = [entry["command"], *entry["args"]]
    return (
        Session(argv, cwd=project.root, env=project.env) for argv in (server, [MCPLOCK, "guard", "s", "--", *server])
    )


def round_trip(session, line, times):
    """The median, in milliseconds."""
    taken = []
    for _ in range(times):
        began = time.perf_counter()
        session.send(line)
        reply = session.process.stdout.readline()
        taken.append(time.perf_counter() - began)
        assert b'"result"' in reply[:40], reply[:300]
    return statistics.median(taken) * 1000


def close(*sessions):
    for session in sessions:
        session.process.communicate()


def guarded_call(scratch):
    on_sdk = {"command": sys.executable, "args": [str(HERE / "sdk_server.py")]}
    _compare_calls("the least possible server", *_sessions(scratch, 20, 1, 3600))
    _compare_calls("a server on the SDK", *_sessions(scratch, 1, 1, 3600, on_sdk))


def _compare_calls(server, direct, guarded):
    without, through = in_turn(
        9, direct=partial(round_trip, direct, CALL, 1000), guarded=partial(round_trip, guarded, CALL, 1000)
    ).values()
    figures = f"{through:.3f} ms against {without:.3f} ms direct; ratio {through / without:.1f}"
    report(
        f"a no-op call through the guard, to {server}",
        figures,
        "at most 3 times the direct call",
        met=through <= 3 * without,
    )
    report("the same", f"{through - without:.3f} ms added", "under 0.3 ms added", met=through - without < 0.3)
    close(direct, guarded)


def recheck(scratch):
    direct, guarded = _sessions(scratch, 350, 40, 0)
    guard = psutil.Process(guarded.process.pid)

    def own_time(times=200):
        before = sum(guard.cpu_times()[:2])
        round_trip(guarded, CALL, times)
        return (sum(guard.cpu_times()[:2]) - before) * 1000 / times

    own, whole = in_turn(5, own=own_time, whole=partial(round_trip, guarded, CALL, 50)).values()
    figures = f"{own:.1f} ms of the guard's processor time; {whole:.1f} ms for the call, the server's share included"
    report("the guard's re-check of an unchanged 2 MB list", figures, "under 10 ms of our own time", met=own < 10)
    close(direct, guarded)


def guard_memory(scratch):
    direct, guarded = _sessions(scratch, 20, 1, 1)
    sizes = []
    for calls in (1000, 99_000):
        round_trip(guarded, CALL, calls)
        sizes.append(psutil.Process(guarded.process.pid).memory_info().rss / 1e6)
    figures = f"{sizes[0]:.1f} MB after 1,000 calls, {sizes[1]:.1f} MB after 100,000"
    met = sizes[1] < 40 and sizes[1] - sizes[0] < 1
    report("the guard's memory on stdio", figures, "under 40 MB, and grows by less than 1 MB", met=met)
    close(direct, guarded)


def audit_append(scratch):
    folder, event = Project(scratch).folder, {"event": "mcp_tool_call", "server": "s", "tool": "s_tool_0"}
    for _ in range(2000):
        audit.append(folder / "long.jsonl", [event] * 500, max_size=2**40)

    def append(name):
        if name == "empty.jsonl":
            for path in folder.glob("empty.*"):
                path.unlink()
            audit.append(folder / name, [])
        began = time.perf_counter()
        audit.append(folder / name, [event], max_size=2**40)
        return (time.perf_counter() - began) * 1000

    empty, long = in_turn(501, empty=partial(append, "empty.jsonl"), long=partial(append, "long.jsonl")).values()
    figures = f"{long:.3f} ms against {empty:.3f} ms for an empty log; ratio {long / empty:.2f}"
    report("appending to an audit log of a million records", figures, "no slower, within 10%", met=long <= 1.1 * empty)
