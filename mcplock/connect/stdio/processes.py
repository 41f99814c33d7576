"""Starts servers, and sees to it that no process of theirs outlives us."""

import contextlib
import os
import subprocess
import threading
import time
from collections.abc import Callable, Iterator

from mcplock.core.errors import ServerError, cause_of
from mcplock.core.launch import Target
from mcplock.core.masking import masked_words
from mcplock.system import native
from mcplock.system.files import for_system
from mcplock.system.threads import start_thread

_TERM_GRACE = 1.0

_registry_lock = threading.Lock()
_running: set["ProcessTree"] = set()
_spared: set[int] = set()
_shutting_down = threading.Event()


class ProcessTree:
    def __init__(self, target: Target, *, share_stderr: bool) -> None:
        with _registry_lock:
            if _shutting_down.is_set():
                raise ServerError("was not started: mcplock is stopping")
            native.adopt_orphans()
            self.process = spawn(target, None if share_stderr else subprocess.PIPE)
            self.exited = threading.Event()
            self.strays: set[int] = set()
            _running.add(self)
            start_thread(self._wait, shallow=True)
        try:
            if target.on_start:
                target.on_start()
        except BaseException:
            with self.process:  # Closes its pipes.
                self.end()
            raise

    def note_strays(self) -> None:
        """Notes the server's children, before it is asked to leave: afterwards they cannot be traced to it."""
        self.strays.update(native.strays_of(self.process.pid))

    def stop(self, *, force: bool) -> None:
        native.stop_tree(self.process.pid, self.strays, force=force)

    def end(self) -> None:
        if not self.exited.is_set():
            self.stop(force=False)
            self.exited.wait(_TERM_GRACE)
        self.stop(force=True)
        self.exited.wait(_TERM_GRACE)
        with _registry_lock:
            _running.discard(self)
            if not _running:
                native.end_orphans(_spared)

    def _wait(self) -> None:
        self.process.wait()
        self.exited.set()


@contextlib.contextmanager
def spared(start: Callable[[], subprocess.Popen[bytes]]) -> Iterator[subprocess.Popen[bytes]]:
    """Starts a process in a session of its own, which is not taken for something that a server left behind."""
    with _registry_lock:
        process = start()
        _spared.add(process.pid)
    try:
        yield process
    finally:
        with _registry_lock:
            _spared.discard(process.pid)


def reap() -> None:
    with _registry_lock:
        native.reap_orphans({*_spared, *(tree.process.pid for tree in _running)})


def end_everything() -> None:
    """Ends every server, as the last step on every way out. None can be started afterwards."""
    with _registry_lock:
        _shutting_down.set()
        if not _running:
            return
        for tree in _running:
            tree.note_strays()
            tree.stop(force=False)
        deadline = time.monotonic() + _TERM_GRACE / 2
        for tree in _running:
            tree.exited.wait(max(0.0, deadline - time.monotonic()))
            tree.stop(force=True)
        native.end_orphans(_spared)


def spawn(target: Target, stderr: int | None) -> subprocess.Popen[bytes]:
    cwd = target.cwd and for_system(target.cwd)
    if cwd and not os.path.isdir(cwd):
        raise ServerError("could not start: its working folder does not exist", "correct `cwd` in the config")
    try:
        env = {for_system(name): for_system(value) for name, value in target.env.items()}
        process = native.spawn(tuple(map(for_system, target.argv)), cwd, env, stderr, target.descriptors)
    except OSError as fault:
        program = masked_words(target.argv[:1])[0]  # Only now, since masking loads the launchers' tables.
        if isinstance(fault, FileNotFoundError):
            raise ServerError(
                f"could not start: `{program}` was not found", "install it, or correct the command"
            ) from None
        raise ServerError(
            f"could not start `{program}`: {cause_of(fault)}", "check the command in the config"
        ) from None
    except ValueError:
        raise ServerError("could not start: an argument or variable holds a NUL", "correct the config") from None
    with contextlib.suppress(OSError):
        assert process.stdout
        native.widen_pipe(process.stdout.fileno())
    return process
