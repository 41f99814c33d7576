"""Runs one guarded session."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from mcplock.admission.known_launches import note_launch
from mcplock.audit import origin, writer
from mcplock.core.result import Report
from mcplock.guard.startup import GuardSetup
from mcplock.guard.upstream import Upstream
from mcplock.guard.watch import Watch

if TYPE_CHECKING:
    from mcplock.guard.recorder import Recorder
    from mcplock.guard.replies import Refusals


class Begun(NamedTuple):
    setup: GuardSetup
    watch: Watch
    observe: bool
    server: Upstream | None


def begin(setup: GuardSetup, *, observe: bool) -> Begun:
    """Starts a local server that is not denied. The rest of the guard is imported while it boots."""
    if setup.audit_log:
        writer.write([], setup.audit_log, setup.project.folder)  # Fail before the server starts, if it is unwritable.
    origin.enter_guard(setup.project.folder)
    watch = Watch(setup)
    now = not (setup.target.url or observe or watch.settings.expectation.bars_start(setup.launch_digest))
    return Begun(setup, watch, observe, Upstream(setup.target, watch) if now else None)


def guard(begun: Begun, refusals: "Refusals", show: Callable[[Report], None]) -> int:
    from mcplock.guard.recorder import Recorder
    from mcplock.guard.relay import Relay

    setup, watch, observe, server = begun
    note_launch(setup.server, watch.launch_keys)
    recorder = Recorder(setup, show)
    if observe and setup.target.url:
        recorder.note("is remote, so --observe can see nothing that it does")
    elif observe:
        return _observed(setup, watch, refusals, recorder)
    return Relay(setup, watch, refusals, recorder, server).run()


def _observed(setup: GuardSetup, watch: Watch, refusals: "Refusals", recorder: "Recorder") -> int:
    from mcplock.guard.relay import Relay
    from mcplock.observe.observer import Observer, chosen_backend
    from mcplock.observe.session import SessionRecord

    observer = Observer(chosen_backend("auto"), setup.target, setup.project.root, in_session=True)
    relay = Relay(setup, watch, refusals, recorder, steps=[observer.watch])
    with SessionRecord(
        observer,
        setup.project.lock_path,
        setup.server,
        lambda: observer.observation(setup.launch_digest, recorder.last_surface, setup.secrets()),
        recorder.note,
    ):
        return relay.run()
