"""Starts the guarded server's locked release, installing it first if need be."""

import contextlib
import json
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from mcplock.connect.channel import Channel, Listener
from mcplock.connect.start import Proceed
from mcplock.core.errors import SERVER_ID, EndedError, SandboxError, ServerError
from mcplock.core.jsontext import Json, JsonObject
from mcplock.core.launch import Target
from mcplock.core.policy import Policy
from mcplock.core.release import Tree
from mcplock.guard.client import MIB, cost_of
from mcplock.guard.startup import GuardSetup
from mcplock.releases import failed_starts
from mcplock.releases.installs import Install, install_for
from mcplock.releases.managers import manager_for
from mcplock.releases.turns import running_from
from mcplock.releases.variables import declared_variables, without_inherited
from mcplock.store.state import ServerState
from mcplock.system.threads import start_thread

_STILL_FINISHES = "if the client gives up first, the install still finishes, and the next start is quick"
# The seconds between two looks at the server's data, and how many times longer than its work a guard then rests.
_SHARING_GAP, _SHARING_REST = 0.5, 10
_LAST_WORK = 5.0
_MOST_UNSENT = 8 * MIB

# The starts of this guard whose servers have not ended.
_unended: list["LockedRun"] = []


class LockedStart:
    def __init__(self, setup: GuardSetup, tree: Tree, *, notify: bool) -> None:
        """Admission has found that the guard's command is this tree."""
        self.setup, self.tree, self.release, self.notify = setup, tree, tree.release, notify
        self.manager = manager_for(setup.target, setup.project.root)

    def run(self, listener: Listener, say: Callable[[str], None], policy: Policy) -> "LockedRun":
        return LockedRun(self, listener, say, policy)


class LockedRun:
    """One start of a release. Until its server has answered, a failure is left for `doctor`."""

    def __init__(self, start: LockedStart, listener: Listener, say: Callable[[str], None], policy: Policy) -> None:
        self._start, self._setup, self._listener, self._say = start, start.setup, listener, say
        self._state = ServerState(start.setup.project.lock_path, start.setup.server)
        self._passed = policy.for_server(start.setup.server).pass_env
        self._install: Install | None = None
        self._left: list[str] = []
        self._is_starting = self._is_closing = False
        self._ended = threading.Event()
        self._leases = contextlib.ExitStack()

    def step(self, target: Target, proceed: Proceed) -> Channel:
        start, setup = self._start, self._setup
        with self._noted():
            self._install = install = install_for(start.manager, start.tree, setup.project.lock_path, setup.server)
            folder = install.folder()
        earlier = list(_unended)
        channel = _LockedChannel(partial(self._open, proceed), self._listener, self._closing)
        if folder and not earlier and install.has_its_data(folder):
            channel.open(self._prepared(install, folder))
        else:
            channel.open_when(partial(self._prepare, install, folder, target, earlier))
        _unended.append(self)
        return channel

    def heard(self, data: bytes) -> None:
        if self._is_starting and _is_result(data):
            self._is_starting = False
            failed_starts.forget(self._state)

    def lost(self, error: ServerError) -> None:
        from mcplock.releases.crashes import scripts_hint

        has_crashed = isinstance(error, EndedError) and not self._is_closing
        if has_crashed and (hint := scripts_hint(self._start.tree)):
            error = EndedError(error.message, hint)
            self._say(error.hint_for(self._setup.server) or "")
        if self._is_starting:
            self._record(error, f"it {error.message}")

    def _prepare(self, install: Install, folder: Path | None, target: Target, earlier: list["LockedRun"]) -> Target:
        if folder is None:
            from mcplock.guard.background import install_detached

            label, failures = self._start.release.label, failed_starts.file_of(self._state)
            self._say(f"installing {label}; {_STILL_FINISHES}")
            with self._noted(install.home.name):
                notify, is_wanted = self._start.notify, self._listener.may_send
                install_detached(install, target, self._setup, failures, notify=notify, is_wanted=is_wanted)
                self._say(f"installed {label}")
                folder = install.installed_folder()
        for run in earlier:  # The last release may save its data as it ends.
            run._ended.wait(_LAST_WORK)
        return self._prepared(install, folder)

    def _prepared(self, install: Install, folder: Path) -> Target:
        project, server, release = self._setup.project, self._setup.server, self._start.release
        # That a file is not the locked one, `doctor` sees for itself.
        with contextlib.nullcontext() if release.partial else self._noted():
            install.require_data_unused(folder)
            locked = install.target(folder)
            install.note_service(folder)
        if install.dataset:
            with contextlib.suppress(OSError):  # Where no lease can be made, nothing can be pruned.
                self._leases.enter_context(running_from(folder))
        self._left = install.left_behind(folder)
        declarations = [each for each in project.configs.declarations if each.id == server]
        declared = declared_variables(declarations, self._passed)
        return without_inherited(locked, release.ecosystem, declared, install.manager.logins())

    def _open(self, proceed: Proceed, target: Target) -> Channel:
        self._is_starting = True
        try:
            channel = proceed(target)
        except ServerError as error:
            self._is_starting = False
            # Its own hint is about the command in the config, which is not what was started.
            is_of_install = self._start.tree.files and not isinstance(error, SandboxError)
            hint = f"run `mcplock install --reinstall {SERVER_ID}`" if is_of_install else error.hint
            self._record(ServerError(error.message, hint), f"it {error.message}")
            raise
        start_thread(self._attend)
        return channel

    @contextlib.contextmanager
    def _closing(self) -> Iterator[None]:
        self._is_starting, self._is_closing = False, True  # From here on, its end is our doing.
        try:
            yield
            self._share_data()
        finally:
            self._leases.close()
            if self in _unended:
                _unended.remove(self)
            self._ended.set()

    def _attend(self) -> None:
        """Keeps the install from being pruned, and its data in step with that of servers which run from elsewhere."""
        assert self._install
        for note in self._left:  # Not during the start, since saying waits for that to end.
            self._say(note)
        rest = _SHARING_GAP
        while not self._ended.wait(rest):
            began = time.monotonic()
            self._install.note_use()
            self._share_data()
            rest = max(_SHARING_GAP, (time.monotonic() - began) * _SHARING_REST)

    def _share_data(self) -> None:
        """What cannot be merged stays where it is, and the next start names it."""
        install = self._install
        if install and install.dataset and install.dataset.has_news_to_share():
            with contextlib.suppress(ServerError):
                install.carry_data(None)

    @contextlib.contextmanager
    def _noted(self, install: str | None = None) -> Iterator[None]:
        try:
            yield
        except ServerError as fault:
            if install is None or self._listener.may_send():  # An install that was denied has not failed.
                self._record(fault, fault.message, install)
            raise

    def _record(self, fault: ServerError, cause: str, install: str | None = None) -> None:
        cause, hint = self._setup.secrets().mask(cause), fault.hint_for(self._setup.server)
        failure = failed_starts.FailedStart(self._start.release.tree, cause, hint, install)
        failed_starts.record(failed_starts.file_of(self._state), failure)


def _is_result(data: bytes) -> bool:
    with contextlib.suppress(ValueError, RecursionError):
        message = json.loads(data)
        return isinstance(message, dict) and "result" in message
    return False


class _LockedChannel:
    """Keeps what is sent until the server has started. No tool has been listed yet, so none of it is a call."""

    def __init__(
        self, proceed: Proceed, listener: Listener, closing: Callable[[], contextlib.AbstractContextManager[None]]
    ) -> None:
        self._proceed, self._listener, self._closing = proceed, listener, closing
        self._lock = threading.Lock()
        self._unsent: list[tuple[bytes, JsonObject, Json]] = []
        self._unsent_cost = 0
        self._channel: Channel | None = None
        self._closed = False
        self.pid: int | None = None
        self.exit_status: int | None = None

    def open(self, target: Target) -> None:
        with self._lock:
            if not self._closed:
                channel = self._proceed(target)
                for message in self._unsent:
                    channel.send(*message)
                self._unsent.clear()
                self._channel, self.pid = channel, channel.pid

    def open_when(self, prepare: Callable[[], Target]) -> None:
        def work() -> None:
            try:
                target = prepare()
                if self._listener.may_send():  # It may have been revoked meanwhile.
                    self.open(target)
            except ServerError as error:
                self._listener.on_close(error)
            except Exception as fault:  # Otherwise the client would wait for ever.
                cause = f"could not be started: {type(fault).__name__}"
                self._listener.on_close(ServerError(cause, "run `mcplock install`"))

        start_thread(work)

    def send(self, data: bytes, message: JsonObject, schema: Json = None) -> None:
        with self._lock:
            if self._channel:
                self._channel.send(data, message, schema)
            else:
                self._unsent.append((data, message, schema))
                self._unsent_cost += cost_of(data)

    def wait_for_room(self, seconds: float) -> bool:
        if self._channel:
            return self._channel.wait_for_room(seconds)
        if is_full := self._unsent_cost > _MOST_UNSENT:
            time.sleep(seconds)
        return not is_full

    def last_words(self) -> list[str]:
        return self._channel.last_words() if self._channel else []

    def close(self, grace: float) -> None:
        with self._lock:
            self._closed = True
        with self._closing():
            if self._channel:
                self._channel.close(grace)
                self.exit_status = self._channel.exit_status
