"""The guard in front of a remote server, which here is on loopback."""

import contextlib
import http.client
import statistics
import subprocess
import sys
import time
from functools import partial

from bare import Session
from harness import HERE, MCPLOCK, Project, in_turn, report
from sessions import CALL

HEADERS = {"content-type": "application/json", "accept": "application/json, text/event-stream"}


@contextlib.contextmanager
def _remote(scratch):
    """The project, the server's port, and what opens a guarded session."""
    project = Project(scratch)
    listing = project.server("s", 20)["args"][2]
    with subprocess.Popen([sys.executable, str(HERE / "http_server.py"), listing], stdout=subprocess.PIPE) as server:
        try:
            port = int(server.stdout.readline())
            url = f"http://127.0.0.1:{port}/mcp"
            project.configure({"s": {"type": "http", "url": url}})
            (project.root / "mcplock.toml").write_text("[servers.s]\nrecheck = 3600\n")
            project.run(MCPLOCK, "pin")
            yield (
                project,
                port,
                partial(Session, [MCPLOCK, "guard", "s", "--url", url], cwd=project.root, env=project.env),
            )
        finally:
            server.kill()


def remote_first_list(scratch):
    with _remote(scratch) as (project, _, open_session):

        def first_list():
            began = time.perf_counter()
            session = open_session()
            assert len(session.ask("tools/list", {})["tools"]) == 20
            seconds = time.perf_counter() - began
            session.process.communicate()
            return seconds

        def unit():
            return project.run(sys.executable, "-c", "import json, ssl, subprocess").seconds

        one, listed = in_turn(21, unit=unit, listed=first_list).values()
    figures = f"{listed * 1000:.0f} ms, where the unit is {one * 1000:.0f} ms; {listed / one:.1f} units"
    report("a remote server's first list through the guard", figures, "at most 7 units", met=listed <= 7 * one)


def remote_call(scratch):
    with _remote(scratch) as (_, port, open_session):
        session, connection = open_session(), http.client.HTTPConnection("127.0.0.1", port)

        def direct():
            connection.request("POST", "/mcp", CALL, HEADERS)
            return connection.getresponse().read()

        def guarded():
            session.send(CALL)
            return session.process.stdout.readline()

        without, through = in_turn(9, direct=partial(_median_ms, direct), guarded=partial(_median_ms, guarded)).values()
        session.process.communicate()
    figures = f"{through:.3f} ms against {without:.3f} ms direct; ratio {through / without:.1f}"
    target = "at most 3.5 times the direct call"
    report("a no-op call through the guard, over HTTP", figures, target, met=through <= 3.5 * without)


def _median_ms(call):
    taken = []
    for _ in range(500):
        began = time.perf_counter()
        reply = call()
        taken.append(time.perf_counter() - began)
        assert b'"result"' in reply[:40], reply[:300]
    return statistics.median(taken) * 1000
