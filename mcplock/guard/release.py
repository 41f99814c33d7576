"""Starts the guarded server's locked release, installing it first if need be."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial

from mcplock.connect.channel import Channel, Listener
from mcplock.core.errors import ServerError
from mcplock.core.jsontext import Json, JsonObject
from mcplock.core.launch import Target
from mcplock.core.release import Release
from mcplock.guard.startup import GuardSetup
from mcplock.launch.start import Proceed
from mcplock.releases.installs import DAY, Install
from mcplock.releases.locked import admitting_manager, locked_tree
from mcplock.store import failed_starts
from mcplock.store.state import ServerState
from mcplock.system.threads import start_thread

_STILL_FINISHES = "if the client gives up first, the install still finishes, and the next start is quick"


class LockedStart:
    def __init__(self, setup: GuardSetup, release: Release, *, notify: bool) -> None:
        """Raises `LockError` if the native files cannot be relied on."""
        project = setup.project
        self._setup, self.release, self._notify = setup, release, notify
        self._state = ServerState(project.lock_path, setup.server)
        self.tree = locked_tree(project.lock_path, project.lock_name, setup.server, release)
        self._manager = admitting_manager(setup.target, project.root, self.tree)

    @property
    def is_admitted(self) -> bool:
        return self._manager is not None

    def step(self, listener: Listener, say: Callable[[str], None], target: Target, proceed: Proceed) -> Channel:
        assert self._manager
        with self._noted():
            install = Install(self._manager, self.tree)
            locked = install.target()
        start_thread(partial(_keep_in_use, install), shallow=True)
        if locked:
            return proceed(locked)
        from mcplock.releases.background import install_detached

        def installed() -> Target:
            setup = self._setup
            say(f"installing {self.release.label}; {_STILL_FINISHES}")
            root, failures = setup.project.root, failed_starts.file_of(self._state)
            with self._noted(install.home.name):
                install_detached(install, target, root, setup.server, setup.audit_log, failures, notify=self._notify)
                say(f"installed {self.release.label}")
                return install.started_target()

        return _WaitingChannel(installed, proceed, listener)

    @contextlib.contextmanager
    def _noted(self, install: str | None = None) -> Iterator[None]:
        """Leaves the cause of a failure for `doctor`."""
        try:
            yield
        except ServerError as fault:
            cause, hint = self._setup.secrets().mask(fault.message), fault.hint_for(self._setup.server)
            failure = failed_starts.FailedStart(self.release.tree, cause, hint, install)
            failed_starts.record(failed_starts.file_of(self._state), failure)
            raise
        failed_starts.forget(self._state)


def _keep_in_use(install: Install) -> None:
    """A session may outlast the time after which an install is pruned."""
    while True:
        time.sleep(DAY)
        install.note_use()


class _WaitingChannel:
    """Keeps what is sent until the server has started. No tool has been listed yet, so none of it is a call."""

    def __init__(self, prepare: Callable[[], Target], proceed: Proceed, listener: Listener) -> None:
        self._lock = threading.Lock()
        self._unsent: list[tuple[bytes, JsonObject, Json]] = []
        self._channel: Channel | None = None
        self._closed = False
        self.pid: int | None = None
        self.exit_status: int | None = None
        start_thread(partial(self._open, prepare, proceed, listener))

    def _open(self, prepare: Callable[[], Target], proceed: Proceed, listener: Listener) -> None:
        try:
            target = prepare()
            if not listener.may_send():  # It may have been revoked meanwhile.
                return
            with self._lock:
                if not self._closed:
                    channel = proceed(target)
                    for message in self._unsent:
                        channel.send(*message)
                    self._channel, self.pid = channel, channel.pid
        except ServerError as error:
            listener.on_close(error)
        except Exception as fault:  # Otherwise the client would wait for ever.
            listener.on_close(ServerError(f"could not be started: {type(fault).__name__}", "run `mcplock install`"))

    def send(self, data: bytes, message: JsonObject, schema: Json = None) -> None:
        with self._lock:
            if self._channel:
                self._channel.send(data, message, schema)
            else:
                self._unsent.append((data, message, schema))

    def wait_for_room(self, seconds: float) -> bool:
        return self._channel is None or self._channel.wait_for_room(seconds)

    def last_words(self) -> list[str]:
        return self._channel.last_words() if self._channel else []

    def close(self, grace: float) -> None:
        with self._lock:
            self._closed = True
        if self._channel:
            self._channel.close(grace)
            self.exit_status = self._channel.exit_status
