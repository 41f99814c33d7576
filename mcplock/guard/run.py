"""Runs one guarded session."""

from functools import partial

from mcplock.admission.known_launches import note_launch
from mcplock.guard.recorder import Recorder
from mcplock.guard.relay import Relay
from mcplock.guard.replies import Refusals
from mcplock.guard.startup import GuardSetup
from mcplock.guard.terms import Terms
from mcplock.guard.upstream import Upstream
from mcplock.report.wording import Invocation
from mcplock.store.lockfile import LOCK_NAME


def run_session(setup: GuardSetup, terms: Terms, started: Upstream | None, *, observe: bool) -> int:
    """Relays until the client or the server ends, and returns the exit status."""
    note_launch(setup.server, terms.launch_keys)
    refusals = _refusals(setup)
    recorder = Recorder(setup, refusals.review)
    relay = partial(Relay, setup, terms, refusals, recorder)
    if observe and setup.target.url:
        recorder.note("is remote, so --observe can see nothing that it does")
    if not observe or setup.target.url:
        return relay(started).run()
    from mcplock.observe.observer import Observer, chosen_backend
    from mcplock.observe.session import SessionRecord

    observer = Observer(chosen_backend("auto"), setup.target, setup.project.root, in_session=True)
    with SessionRecord(
        observer,
        setup.project.lock_path,
        setup.server,
        lambda: observer.observation(setup.launch_digest, recorder.last_surface, setup.secrets()),
        recorder.note,
    ):
        return relay(steps=[observer.watch]).run()


def _refusals(setup: GuardSetup) -> Refusals:
    project, server = setup.project, setup.server
    flags = ["--user"] if project.user else []
    if project.lock_path != project.root / LOCK_NAME:
        flags += ["--lock", project.lock_name]
    invocation = Invocation(project.lock_name, flags)
    return Refusals(server, invocation.command("diff", [server], "--seen"), invocation.command("verify", [server]))
