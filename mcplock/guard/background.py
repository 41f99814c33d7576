"""Installs in a process that outlives the guard, since a client may give up on a first start that takes long.

The request comes on stdin, and the outcome goes to stdout. If nobody is there to read it, the desktop is told.
"""

import contextlib
import json
import os
import sys
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path

from mcplock.admission.candidate import Candidate
from mcplock.admission.decision import expectation_for
from mcplock.admission.recording import code_keys
from mcplock.admission.revocations import running_keys, target_keys
from mcplock.audit import log as audit
from mcplock.audit import origin, warnings, writer
from mcplock.connect.stdio.processes import end_everything, spared
from mcplock.core.errors import McplockError, ServerError, cause_of
from mcplock.core.escaping import visible
from mcplock.core.jsontext import JsonObject
from mcplock.core.launch import Target
from mcplock.core.release import Release, ReleaseError, ReleaseUse
from mcplock.guard.startup import GuardSetup
from mcplock.project import Project
from mcplock.releases import failed_starts
from mcplock.releases.data.dataset import Dataset
from mcplock.releases.installs import Install, install_event
from mcplock.releases.managers import manager_for, tree_of
from mcplock.system import native
from mcplock.system.folders import GuardView, guard_view, look_as_guard
from mcplock.system.threads import start_thread

# The seconds between two looks at the kill switch and the settings.
_GAP = 0.1

# By install, so that switching to a branch again and again starts one process for it and not one each time.
_turns: dict[Path, threading.Lock] = {}


def install_detached(
    install: Install, target: Target, setup: GuardSetup, failures: Path, *, notify: bool, is_wanted: Callable[[], bool]
) -> None:
    """Installs, and waits for it: behind an earlier start of the same install, only while it `is_wanted`."""
    turn = _turns.setdefault(install.home, threading.Lock())
    while not turn.acquire(timeout=_GAP):
        if not is_wanted():
            raise ReleaseError("its install is no longer waited for")
    try:
        _run_installer(install, target, setup, failures, notify=notify)
    finally:
        turn.release()


def _run_installer(install: Install, target: Target, setup: GuardSetup, failures: Path, *, notify: bool) -> None:
    guard, project = origin.of_guard(), setup.project
    request = {
        "target": {"argv": target.argv, "cwd": target.cwd, "env": dict(target.env)},
        "release": install.tree.release.as_json(),
        "files": dict(install.tree.files),
        "root": str(project.root),
        "lock": str(project.lock_path),
        "configs": [str(path) for path in project.named_configs],
        "user": project.user,
        "installs": str(install.home.parent),
        "dataset": install.dataset and str(install.dataset.folder),
        "server": setup.server,
        "log": str((setup.audit_log or audit.default_log()).absolute()),
        "project": guard.project and str(guard.project),
        "client": guard.client(),
        "folders": guard_view(),
        "notify": notify,
        "failures": str(failures),
        "name": install.home.name,
    }
    try:
        with spared(partial(native.spawn_detached, [sys.executable, "-P", "-m", __name__])) as process:
            # It forks and ends at once. As a zombie, it would keep those of the server from being collected.
            start_thread(process.wait, shallow=True)
            said, _ = process.communicate(json.dumps(request).encode())
        notes, fault = json.loads(said.rpartition(b"\n")[2])  # Python's start-up files may have printed something.
    except OSError as error:
        raise ReleaseError(f"its install could not be started: {cause_of(error)}", "run `mcplock install`") from None
    except ValueError:
        raise ReleaseError("its install was interrupted", "run `mcplock install`") from None
    for note in notes:
        warnings.warn_once(note, note)
    if fault:
        raise ReleaseError(*fault)


class _Job:
    def __init__(self, request: JsonObject) -> None:
        given, named = request["target"], request["release"]
        self._request, self._server = request, request["server"]
        self._target = Target(argv=tuple(given["argv"]), cwd=given["cwd"], env=given["env"])
        release = Release(named["package"], named["version"], named["tree"], frozenset(named["scripts"]))
        self._tree = tree_of(release, request["files"])
        configs = tuple(map(Path, request["configs"]))
        self._project = Project(Path(request["root"]), Path(request["lock"]), configs, request["user"])
        self._over = threading.Event()
        self.is_denied = self.has_installed = False

    def run(self) -> McplockError | None:
        request, stopped = self._request, []
        origin.enter_guard(request["project"] and Path(request["project"])).note_client(request["client"])

        def watch() -> None:
            while not self._over.wait(_GAP):
                try:
                    self._require_admission()
                except McplockError as fault:
                    stopped.append(fault)
                    end_everything()
                    return

        try:
            self._require_admission()
            start_thread(watch)
            self._install()
        except McplockError as fault:
            return stopped[0] if stopped else fault
        finally:
            self._over.set()
        return None

    def _require_admission(self) -> None:
        look_as_guard(GuardView(*self._request["folders"]))
        project, server, target = self._project._replace(), self._server, self._target  # A copy has read nothing yet.
        keys = partial(running_keys, project, server, target, target_keys(target))
        candidate = Candidate(target=target, keys=keys, resolved=ReleaseUse(self._tree, self._tree))
        if denial := expectation_for(project, server, candidate).denial:
            self.is_denied = True
            raise ReleaseError(f"its install was stopped: {denial.message}")

    def _install(self) -> None:
        request = self._request
        dataset = Dataset(Path(request["dataset"])) if request["dataset"] else None
        manager = manager_for(self._target, self._project.root)
        self.has_installed = Install(manager, self._tree, dataset, Path(request["installs"])).ensure()
        if self.has_installed:
            with contextlib.suppress(McplockError):
                release = self._tree.release
                event = install_event(self._server, release, "guard") | code_keys(self._target, release)
                writer.write([event], Path(request["log"]))


def _main() -> None:
    native.leave_parent()
    request = json.load(sys.stdin.buffer)
    job, server = _Job(request), request["server"]
    notes: list[str] = []
    warnings.show_with(notes.append)
    fault = job.run()
    quoted = fault.quoted if isinstance(fault, ServerError) else ()
    try:
        os.write(1, b"\n" + json.dumps([notes, fault and [fault.message, fault.hint_for(server), quoted]]).encode())
    except OSError:
        from mcplock.system.desktop import notify

        if job.is_denied:  # Whoever denied it knows.
            return
        if fault:
            failure = (request["release"]["tree"], fault.message, fault.hint_for(server), request["name"])
            failed_starts.record(Path(request["failures"]), failed_starts.FailedStart(*failure))
        news = "could not be installed; run `mcplock install`" if fault else "is installed now; connect to it again"
        if request["notify"] and (fault or job.has_installed):
            notify(
                visible(" ".join([f"mcplock: the server `{server}` {news}.", *(f"Note: {each}." for each in notes)]))
            )


if __name__ == "__main__":
    _main()
