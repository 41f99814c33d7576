"""Installs in a process that outlives the guard, since a client may give up on a first start that takes long.

The request comes on stdin, and the outcome goes to stdout. If nobody is there to read it, the desktop is told.
"""

import contextlib
import json
import os
import sys
from functools import partial
from pathlib import Path

from mcplock.audit import origin, writer
from mcplock.connect.stdio.processes import spared
from mcplock.core.errors import McplockError, ServerError, cause_of
from mcplock.core.escaping import visible
from mcplock.core.jsontext import JsonObject
from mcplock.core.launch import Target
from mcplock.core.release import Release, ReleaseError
from mcplock.releases.installs import Install
from mcplock.releases.managers import manager_for, tree_of
from mcplock.store import audit, failed_starts
from mcplock.system import native
from mcplock.system.folders import GuardView, guard_view, look_as_guard


def install_event(server: str, release: Release, command: str) -> JsonObject:
    return {"event": "mcp_release_install", "server": server, "release": release.as_json(), "command": command}


def install_detached(
    install: Install, target: Target, root: Path, server: str, log: Path | None, failures: Path, *, notify: bool
) -> None:
    """Waits for it. Raises `ServerError`."""
    guard = origin.of_guard()
    request = {
        "target": {"argv": target.argv, "cwd": target.cwd, "env": dict(target.env)},
        "release": install.tree.release.as_json(),
        "files": dict(install.tree.files),
        "root": str(root),
        "installs": str(install.home.parent),
        "server": server,
        "log": str((log or audit.default_log()).absolute()),
        "project": guard.project and str(guard.project),
        "client": guard.client(),
        "folders": guard_view(),
        "notify": notify,
        "failures": str(failures),
        "name": install.home.name,
    }
    try:
        with spared(partial(native.spawn_detached, [sys.executable, "-P", "-m", __name__])) as process:
            said, _ = process.communicate(json.dumps(request).encode())
        fault = json.loads(said.rpartition(b"\n")[2])  # Python's start-up files may have printed something.
    except OSError as error:
        raise ReleaseError(f"its install could not be started: {cause_of(error)}", "run `mcplock install`") from None
    except ValueError:
        raise ReleaseError("its install was interrupted", "run `mcplock install`") from None
    if fault:
        raise ReleaseError(*fault)


def _install(request: JsonObject) -> McplockError | None:
    given, named = request["target"], request["release"]
    target = Target(argv=tuple(given["argv"]), cwd=given["cwd"], env=given["env"])
    release = Release(named["package"], named["version"], named["tree"], frozenset(named["scripts"]))
    manager = manager_for(target, Path(request["root"]))
    try:
        installed = Install(manager, tree_of(release, request["files"]), Path(request["installs"])).ensure()
    except McplockError as fault:
        return fault
    request["notify"] &= installed
    if installed:
        _log(request, release)
    return None


def _log(request: JsonObject, release: Release) -> None:
    """As the guard would, with the settings that it found."""
    origin.enter_guard(request["project"] and Path(request["project"])).note_client(request["client"])
    with contextlib.suppress(McplockError):
        look_as_guard(GuardView(*request["folders"]))
    with contextlib.suppress(McplockError):
        writer.write([install_event(request["server"], release, "guard")], Path(request["log"]))


def _main() -> None:
    native.leave_parent()
    request = json.load(sys.stdin.buffer)
    fault, server = _install(request), request["server"]
    quoted = fault.quoted if isinstance(fault, ServerError) else ()
    try:
        os.write(1, b"\n" + json.dumps(fault and [fault.message, fault.hint_for(server), quoted]).encode())
    except OSError:
        from mcplock.system.desktop import notify

        if fault:
            failure = (request["release"]["tree"], fault.message, fault.hint_for(server), request["name"])
            failed_starts.record(Path(request["failures"]), failed_starts.FailedStart(*failure))
        news = "could not be installed; run `mcplock install`" if fault else "is installed now; connect to it again"
        if request["notify"]:
            notify(visible(f"mcplock: the server `{server}` {news}."))


if __name__ == "__main__":
    _main()
