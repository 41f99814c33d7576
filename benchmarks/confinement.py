"""What the sandbox costs a start and a call, and how soon it cuts a download."""

import contextlib
import json
import os
import socket
import statistics
import sys
import threading
import time
from functools import partial

from bare import Session
from harness import HERE, MCPLOCK, Project, in_turn, report
from releases import ENTRIES, PREPARED, PYTHON, PYTHON_ENTRIES, first_list, projects
from sessions import close, round_trip


def _wrapped(root):
    entries = json.loads((root / ".mcp.json").read_text())["mcpServers"]
    return {name: [MCPLOCK, *entry["args"]] for name, entry in entries.items()}


def _confined(scratch):
    plain, project = projects(scratch)
    project.run(MCPLOCK, "sandbox", "--yes")
    project.run(MCPLOCK, "pin")
    return plain, project


def _compare_starts(name, launcher, most, theirs, ours):
    theirs, ours = in_turn(9, theirs=theirs, ours=ours).values()
    figures = f"{ours:.2f} s against {theirs:.2f} s; ratio {ours / theirs:.2f}"
    work = f"the first tool list of {name}, guarded, locked and confined"
    report(work, figures, f"at most {most} of a warm, unguarded {launcher}", met=ours <= most * theirs)


def confined_start(scratch):
    plain, project = _confined(scratch)
    for name, argv in _wrapped(project.root).items():
        npx = partial(first_list, ["npx", *ENTRIES[name]["args"]], cwd=plain.root, env=plain.env)
        _compare_starts(name, "npx", 0.6, npx, partial(first_list, argv, cwd=project.root, env=project.env))
    options = {"cwd": PREPARED / "python", "env": os.environ | PYTHON | {"UV_OFFLINE": "1"}}
    options["env"].pop("PYTHONDONTWRITEBYTECODE", None)
    for name, argv in _wrapped(PREPARED / "python").items():
        uvx = partial(first_list, ["uvx", *PYTHON_ENTRIES[name]["args"]], **options)
        _compare_starts(name, "uvx", 1.1, uvx, partial(first_list, argv, **options))


def confined_call(scratch):
    """The file is in the granted project, where the guard opens it for the server: the slower of the two ways."""
    contenders, sessions = {}, []
    for name, project in (("free", projects(scratch)[1]), ("confined", _confined(scratch)[1])):
        (page := project.root / "page.txt").write_text("A line of text.\n" * 256)
        params = {"name": "read_text_file", "arguments": {"path": str(page)}}
        call = json.dumps({"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": params}).encode() + b"\n"
        sessions.append(Session(_wrapped(project.root)["filesystem"], cwd=project.root, env=project.env))
        contenders[name] = partial(round_trip, sessions[-1], call, 300)
    free, confined = in_turn(15, **contenders).values()
    figures = f"{confined:.3f} ms against {free:.3f} ms guarded alone; ratio {confined / free:.2f}"
    report(
        "server-filesystem reading a file of 4 kB, confined", figures, "at most 10% more", met=confined <= 1.1 * free
    )
    close(*sessions)


def revoked_download(scratch):
    def once():
        project, began, ended = Project(scratch), threading.Event(), []
        with socket.create_server(("127.0.0.1", 0)) as door:

            def send():
                with door.accept()[0] as connection, contextlib.suppress(OSError):
                    while connection.send(bytes(65536)):
                        began.set()
                        time.sleep(0.001)
                ended.append(time.time())

            (sender := threading.Thread(target=send)).start()
            server = [sys.executable, "-S", str(HERE.parent / "tests/support/trying.py")]
            project.configure({"s": {"command": server[0], "args": server[1:]}})
            (project.root / "mcplock.toml").write_text(
                f"servers.s.sandbox.hosts = ['127.0.0.1:{door.getsockname()[1]}']"
            )
            project.run(MCPLOCK, "pin")
            session = Session([MCPLOCK, "guard", "s", "--", *server], cwd=project.root, env=project.env)
            code = (
                f"signal.signal(signal.SIGTERM, signal.SIG_IGN); s = socket.create_connection({door.getsockname()})\n"
                "threading.Thread(target=lambda: all(iter(lambda: s.recv(65536), b'')), daemon=True).start()"
            )
            session.ask("tools/call", {"name": "try", "arguments": {"code": code}})
            assert began.wait(10)
            project.run(MCPLOCK, "revoke", "s")
            sender.join()
            close(session)
        return (ended[0] - (project.folder / "home/.mcplock/revoked.json").stat().st_mtime) * 1000

    times = [once() for _ in range(11)]
    figures = f"{statistics.median(times):.0f} ms; at most {max(times):.0f} ms"
    report("from a written revocation to the end of a download", figures, "within 250 ms", met=max(times) <= 250)
