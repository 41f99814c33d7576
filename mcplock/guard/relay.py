"""Drives the gate. A thread reads each side, and one lock keeps events and their actions in order.

Whatever may wait for a disk or for stderr is done by a further thread, outside that lock.
"""

import gc
import os
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, NamedTuple, assert_never

from mcplock.audit import origin
from mcplock.connect.channel import Channel
from mcplock.connect.start import Step
from mcplock.connect.stdio import processes
from mcplock.connect.stdio.pipes import Outbox, chunks, lines
from mcplock.core.errors import MalformedError, McplockError, ServerError, SessionExpiredError
from mcplock.core.escaping import command_line
from mcplock.core.jsontext import Json
from mcplock.core.lock import LOCK_NAME
from mcplock.core.release import ReleaseError
from mcplock.core.verdict import EXIT_CODES
from mcplock.guard.actions import (
    Action,
    AirlockAction,
    EndHold,
    HoldCall,
    LogCall,
    Notify,
    Record,
    Say,
    SpendApproval,
    StartServer,
    StopServer,
    ToClient,
    ToServer,
)
from mcplock.guard.client import AirlockReport
from mcplock.guard.gate import Gate
from mcplock.guard.recorder import Recorder
from mcplock.guard.replies import Refusals
from mcplock.guard.startup import GuardSetup
from mcplock.guard.state import GateState
from mcplock.guard.terms import Terms
from mcplock.guard.upstream import Upstream
from mcplock.system import native
from mcplock.system.threads import start_thread

if TYPE_CHECKING:
    from mcplock.core.grants import Refusal
    from mcplock.guard.sandbox import Confinement

Event = Callable[[float], list[Action]]

_STDIN, _STDOUT = 0, 1
_TICK, _QUICK_TICK = 0.2, 0.08
# Clients commonly wait two seconds after closing our input before they send SIGTERM.
_EXIT_GRACE = 1.0
_LAST_WORK = 5.0
# How long the client is kept waiting for room before its requests are refused. Its next message may be what makes room.
_ROOM_PATIENCE = 2.0
_GLANCE = 0.005
# Beyond these, a stderr or a desktop that takes nothing gets no more.
_MOST_NOTES = 1000
_MOST_NOTIFYING = 8


class _Refused(NamedTuple):
    confinement: "Confinement"
    refusals: Sequence["Refusal"]


def run_session(setup: GuardSetup, terms: Terms, started: Upstream | None, *, observe: bool) -> int:
    """Relays until the client or the server ends, and returns the exit status."""
    refusals = _refusals(setup)
    recorder = Recorder(setup, refusals.review)
    relay = partial(Relay, setup, terms, refusals, recorder)
    if observe and setup.target.url:
        recorder.note("is remote, so --observe can see nothing that it does")
    elif observe and terms.confinement:
        recorder.note("has a sandbox, in which --observe sees nothing")
    if not observe or setup.target.url:
        return relay(started).run()
    from mcplock.observe.observer import Observer, chosen_backend, recording

    observer = Observer(chosen_backend("auto"), setup.target, setup.project.root, in_session=True)
    with recording(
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
    return Refusals(server, command_line("diff", [server], [*flags, "--seen"]), command_line("verify", [server], flags))


class Relay:
    def __init__(
        self,
        setup: GuardSetup,
        terms: Terms,
        refusals: Refusals,
        recorder: Recorder,
        first: Upstream | None = None,
        steps: Sequence[Step] = (),
    ) -> None:
        """`first` is the server, if it has been started already."""
        self._target, self._steps, self._first = setup.target, steps, first
        self._recorder, self._terms, self._watch = recorder, terms, terms.watch
        usable = None
        if self._target.url:
            from mcplock.connect.http.headers import has_valid_headers

            usable = has_valid_headers
        self._gate = Gate(terms.settings, setup.launch_digest, refusals, os.urandom(6).hex(), usable, _cached_text)
        self._client = Outbox(_STDOUT)
        self._lock = threading.RLock()
        self._to_write: SimpleQueue[Record | LogCall | Say | _Refused | None] = SimpleQueue()
        self._upstream: Upstream | None = None
        self._setup, self._origin = setup, origin.of_guard()
        self._to_airlock: SimpleQueue[AirlockAction | None] = SimpleQueue()
        self._airlock_thread: threading.Thread | None = None
        self._stopping: threading.Thread | None = None
        self._notifying = threading.Semaphore(_MOST_NOTIFYING)
        self._crowded_since: float | None = None
        self._over = threading.Event()
        self._client_left = self._abandoned = False
        self._fault: Exception | None = None
        self._server_end: ServerError | None = None

    def run(self) -> int:
        """Relays until either side ends. Returns the server's exit status, unless it was denied or never ran."""
        self._handle(lambda now: self._gate.set_settings(self._terms.settings, now))
        writer = start_thread(self._write)
        start_thread(self._read_client)
        try:
            while not self._over.wait(self._tick):
                self._handle(self._gate.tick, watch=True)
                processes.reap()
                self._terms.note_launch()
        except BaseException:  # A signal must not lose a record that only waits for the client's name.
            self._origin.heard.set()
            self._to_write.put(None)
            writer.join(_TICK)
            raise
        self._origin.heard.set()
        channel = self._upstream.channel if self._upstream else None
        if channel:
            channel.close(_EXIT_GRACE if self._client_left else 0)
        self._handle(lambda now: [])  # For what the sandbox refused last.
        with self._lock:
            self._upstream, self._abandoned = None, True
            self._perform(self._gate.abandon(None if self._client_left or self._fault else self._server_end))
        if self._airlock_thread:
            self._to_airlock.put(None)
            self._airlock_thread.join(_LAST_WORK)
        self._to_write.put(None)
        writer.join(_LAST_WORK)
        self._client.finish(_LAST_WORK)
        if self._fault:
            raise self._fault
        return self._exit_status(channel)

    @property
    def _tick(self) -> float:
        """A download goes on without any message, so a revocation must be seen sooner."""
        confinement = self._terms.confinement
        return _QUICK_TICK if confinement and confinement.has_connections else _TICK

    def _exit_status(self, channel: Channel | None) -> int:
        if self._gate.states.gate is GateState.DENIED:
            expectation = self._terms.settings.expectation
            return EXIT_CODES["block" if expectation.denial or expectation.widens_sandbox else "fail"]
        if channel and channel.exit_status is not None:
            return channel.exit_status
        if self._server_end and not self._client_left:
            opening = "the server could not be started:" if isinstance(self._server_end, ReleaseError) else "the server"
            raise McplockError(f"{opening} {self._server_end.message}", self._server_end.hint_for(self._setup.server))
        return 0

    def _write(self) -> None:
        written = partial(self._handle, self._gate.written, watch=True)
        while (entry := self._to_write.get()) is not None:
            try:
                match entry:
                    case Record():
                        self._recorder.record(entry, written)
                        self._terms.note_launch()
                    case LogCall():
                        self._recorder.log_call(entry)
                        written()
                    case Say():
                        self._recorder.note(entry.note)
                    case _Refused():
                        self._recorder.log_refusals(entry.confinement.record(entry.refusals), entry.refusals)
                    case _:
                        assert_never(entry)
            except Exception as fault:
                self._end_with(fault)
        self._terms.note_launch()  # A session may end before its first verdict and its first tick.

    def _read_client(self) -> None:
        try:
            for line in lines(chunks(_STDIN)):
                if line and not line.isspace():
                    self._handle(partial(self._gate.from_client, line), watch=True)
                    self._origin.note_client(self._gate.client_name)
                    self._wait_for_peers()
                    self._wait_while_crowded()
        except MalformedError as error:
            self._fault = McplockError(f"the client {error.message}")
        # A script may send its requests and close its end at once. What is on its way is still answered.
        deadline = time.monotonic() + _LAST_WORK
        is_remote = bool(self._target.url)
        while self._gate.is_busy(remote=is_remote) and not self._over.is_set() and time.monotonic() < deadline:
            time.sleep(0.01)
        self._client_left = not self._over.is_set()
        self._over.set()

    def _wait_for_peers(self) -> None:
        """Read no more from the client while the server or the client itself is behind, unless the client has gone."""
        while not self._client.wait_for_room(_TICK) or (
            (upstream := self._upstream) and upstream.channel and not upstream.channel.wait_for_room(_TICK)
        ):
            if native.has_hung_up(_STDIN):
                return

    def _wait_while_crowded(self) -> None:
        """Slows a burst down. If no room comes free, the wait is not repeated and refusals are quick."""
        while self._gate.is_crowded:
            self._crowded_since = self._crowded_since or time.monotonic()
            if time.monotonic() - self._crowded_since > _ROOM_PATIENCE:
                return
            time.sleep(_GLANCE)
        self._crowded_since = None

    def _handle(self, event: Event, *, watch: bool = False, source: Upstream | None = None) -> None:
        """Gives the gate an event, and performs its actions. With `watch`, changed files are read first."""
        with self._lock:
            if self._fault or self._abandoned:
                return
            try:
                now = time.monotonic()
                if watch and self._watch.sees_change(now):
                    decided = self._terms.reload()
                    self._perform(self._gate.set_settings(self._terms.settings, now, decided=decided))
                if (confinement := self._terms.confinement) and confinement.refused:
                    self._tell_of_refusals(confinement)
                if source is None or source is self._upstream:
                    self._perform(event(now))
            except Exception as fault:
                self._end_with(fault)

    def _tell_of_refusals(self, confinement: "Confinement") -> None:
        refusals, notice = confinement.take()
        self._to_write.put(_Refused(confinement, refusals))
        if notice:
            self._perform(self._gate.sandbox_refused(notice))

    def _end_with(self, fault: Exception) -> None:
        """Ends the session. Whatever the fault is, nothing more gets through."""
        self._fault = self._fault or fault
        self._over.set()

    def _perform(self, actions: list[Action]) -> None:
        for action in actions:
            match action:
                case ToClient():
                    self._client.write(action.data + b"\n")
                case ToServer():
                    if self._upstream and self._upstream.channel:
                        self._upstream.channel.send(*action)
                case Record() | LogCall():
                    self._to_write.put(action)
                case Say():
                    if self._to_write.qsize() < _MOST_NOTES:
                        self._to_write.put(action)
                case HoldCall() | SpendApproval() | EndHold():
                    self._airlock_thread = self._airlock_thread or start_thread(self._run_airlock)
                    self._to_airlock.put(action)
                case Notify():
                    if self._terms.policy.user.notify and self._notifying.acquire(blocking=False):
                        start_thread(partial(self._notify, action.notice))
                case StartServer():
                    self._start_server()
                case StopServer():
                    self._stop_server()
                case _:
                    assert_never(action)
        if self._client.closed:
            self._client_left = True
            self._over.set()

    def _notify(self, notice: str) -> None:
        from mcplock.system.desktop import notify

        try:
            notify(notice)
        finally:
            self._notifying.release()

    def _run_airlock(self) -> None:
        """Runs in a thread of its own, so that loading `cryptography` holds up no other call."""
        try:
            from mcplock.guard.airlock import AirlockWorker

            AirlockWorker(self._setup, self._airlock_reported, self._tell).run(self._to_airlock)
        except Exception as fault:
            self._end_with(fault)

    def _airlock_reported(self, number: int, report: AirlockReport) -> None:
        self._handle(partial(self._gate.airlock_reported, number, report), watch=True)

    def _tell(self, action: Say | Notify) -> None:
        self._handle(lambda now: [action])

    def say(self, note: str) -> None:
        self._tell(Say(note))

    def _start_server(self) -> None:
        # What a server leaves behind can be ended only while no other runs. A release waits for that by itself.
        if self._stopping and not (self._target.url or self._terms.locked_start):
            self._stopping.join(_LAST_WORK)
        self._upstream, self._first = self._first or Upstream(self._target, self._terms, self._steps), None
        self._upstream.attach(self)

    def _stop_server(self) -> None:
        upstream, self._upstream = self._upstream, None
        if upstream and (channel := upstream.channel):
            self._stopping = start_thread(partial(_stop, channel))

    def server_sent(self, source: Upstream, data: bytes) -> None:
        # A held call may be let through now, so the kill switch is read first.
        self._handle(partial(self._gate.from_server, data), watch=self._gate.is_holding, source=source)
        while not self._client.wait_for_room(_TICK) and source is self._upstream:
            pass

    def may_send(self, source: Upstream) -> bool:
        """Whether this start is still wanted. A call that waited in the channel must not outlive a revocation."""
        self._handle(lambda now: [], watch=True)
        return source is self._upstream and not self._fault

    def is_withdrawn(self, request_id: Json) -> bool:
        """Whether a freeze, or a change in what the airlock holds, has overtaken a call that waited."""
        withdrawn = True

        def leaving(now: float) -> list[Action]:
            nonlocal withdrawn
            withdrawn, actions = self._gate.call_is_leaving(request_id, now)
            return actions

        self._handle(leaving)
        return withdrawn

    def request_failed(self, source: Upstream, request_id: Json, error: ServerError) -> None:
        self._handle(lambda now: self._gate.request_failed(request_id, error, now), source=source)

    def notices_lost(self, source: Upstream) -> None:
        self._handle(self._gate.notices_lost, source=source)

    def server_ended(self, source: Upstream, error: ServerError) -> None:
        def ended(now: float) -> list[Action]:
            if isinstance(error, SessionExpiredError):
                return self._gate.session_expired(error, now)
            self._server_end = error
            self._over.set()
            return []

        self._handle(ended, source=source)


def _stop(channel: Channel) -> None:
    channel.close(0)
    gc.collect()  # A start's objects refer to each other, and the collector seldom runs by itself.


def _cached_text(digest: str) -> bytes | None:
    from mcplock.store.textcache import TextCache

    return TextCache().verified(digest)
