"""Watches the processes behind a channel, with the best back end that works here."""

import contextlib
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal
from urllib.parse import urlsplit

from mcplock.connect.channel import Channel
from mcplock.connect.stdio.processes import end_everything
from mcplock.core.credentials import is_credential
from mcplock.core.errors import StoreError, UsageError
from mcplock.core.launch import Target
from mcplock.core.masking import Secrets
from mcplock.core.privilege import CLOSED_WORLD
from mcplock.core.surface import Surface
from mcplock.observe import store
from mcplock.observe.findings import findings
from mcplock.observe.observation import KINDS, Claims, Observation, Places, Touch, container_client
from mcplock.observe.strace import Tracer, strace_command
from mcplock.system.clock import timestamp
from mcplock.system.folders import home, installs_folder
from mcplock.system.threads import start_thread

if TYPE_CHECKING:
    from mcplock.observe.sampling import Sampler

Backend = Literal["auto", "strace", "psutil"]

# For each kind, and for the launcher apart, so that a flood of one cannot push out another.
MOST_TOUCHES = 50_000
_INTERVAL, _SESSION_INTERVAL = 0.02, 0.2
_SAVE_EVERY = 1.0


def chosen_backend(asked: Backend) -> Backend:
    if asked != "psutil" and not isinstance(strace_command(), str):
        return "strace"
    if asked == "strace":
        raise UsageError(str(strace_command()), "leave out --backend to sample with psutil")
    return "psutil"


class Observer:
    def __init__(self, backend: Backend, target: Target, workspace: Path, *, in_session: bool) -> None:
        self._backend, self._in_session = backend, in_session
        self._places = _places(target, workspace)
        self._began = time.monotonic()
        self._ended: float | None = None
        self._lock = threading.Lock()
        self._touches: dict[tuple[str, bool], set[Touch]] = {}
        self._gaps: set[str] = set()
        self._probes: list[Tracer | Sampler] = []
        self.changes = 0
        if container_client(target.argv[:1]):  # Sampling might miss a client that is quick to leave.
            self._note(Touch("ran", target.argv[0], by_launcher=True))

    @property
    def started(self) -> bool:
        return bool(self._probes)

    def watch(self, target: Target, proceed: Callable[[Target], Channel]) -> Channel:
        """Start the target through `proceed`, with a probe on it unless it is confined."""
        if target.is_confined:  # The guard makes its calls for it, so a probe would miss them and report calm.
            return proceed(target)
        probe = self._probe(target)
        try:
            channel = proceed(probe.target)
        except BaseException:
            probe.finish()
            raise
        assert channel.pid is not None
        probe.attach(channel.pid)
        self._probes.append(probe)
        return channel

    def finish(self) -> None:
        """Stop watching, once the processes have ended."""
        self._ended = time.monotonic()
        for probe in self._probes:
            probe.finish()

    def observation(self, launch: str | None, surface: Surface | None, secrets: Secrets) -> Observation:
        with self._lock:
            touches = {touch for group in self._touches.values() for touch in group}
            gaps = tuple(sorted(self._gaps))
        # Port 0 stands for one that the system chose, until the server asks which.
        listened = (touch.what for touch in touches if touch.kind == "listened")
        known = {where.rpartition(":")[0] + ":0" for where in listened if not where.endswith(":0")}
        kept = {_masked(touch, secrets) for touch in touches if touch.kind != "listened" or touch.what not in known}
        seconds = round((self._ended or time.monotonic()) - self._began, 1)
        ordered = tuple(sorted(kept, key=lambda touch: (KINDS.index(touch.kind), touch.what, touch.by_launcher)))
        claims = None
        if surface:
            closed_world = sum(CLOSED_WORLD in tool.privilege.hints for tool in surface.tools.values())
            claims = Claims(len(surface.tools), surface.tiers["read"], closed_world)
        return Observation(
            self._backend, timestamp(), seconds, self._in_session, launch, self._places, claims, ordered, gaps
        )

    def _probe(self, target: Target) -> "Tracer | Sampler":
        if self._backend == "strace" and not isinstance(command := strace_command(), str):
            return Tracer(command, target, self._note, self._gap)
        from mcplock.observe.sampling import Sampler

        return Sampler(target, _SESSION_INTERVAL if self._in_session else _INTERVAL, self._note, self._gap)

    def _note(self, touch: Touch) -> None:
        with self._lock:
            group = self._touches.setdefault((touch.kind, touch.by_launcher), set())
            if touch in group:
                return
            if len(group) < MOST_TOUCHES * (2 if is_credential(touch.what) else 1):
                group.add(touch)
                self.changes += 1
                return
        self._gap(f"what it {touch.kind} beyond the first {MOST_TOUCHES:,}")

    def _gap(self, what: str) -> None:
        with self._lock:
            self.changes += what not in self._gaps
            self._gaps.add(what)


def _masked(touch: Touch, secrets: Secrets) -> Touch:
    """Mask secrets in a path, unless it would then mean something else: a config could so hide a finding."""
    masked = secrets.mask(touch.what)
    keeps_meaning = touch.kind not in ("listened", "contacted") and is_credential(masked) == is_credential(touch.what)
    return touch._replace(what=masked) if keeps_meaning else touch


def _places(target: Target, workspace: Path) -> Places:
    def real(*folders: str | Path | None) -> tuple[str, ...]:
        return tuple(sorted({Path(os.path.realpath(folder)).as_posix() for folder in folders if folder}))

    env = target.env
    installs = installs_folder()  # In place of the launcher's cache.
    (servers_home,) = real(env.get("HOME") or home())
    return Places(
        servers_home,
        real(workspace, target.cwd or "."),
        real("/tmp", "/var/tmp", "/dev/shm", tempfile.gettempdir(), env.get("TMPDIR"), env.get("XDG_RUNTIME_DIR")),
        real("/var/cache", f"{servers_home}/.npm", env.get("XDG_CACHE_HOME"), env.get("UV_CACHE_DIR"), installs),
        _proxy_ports(env),
    )


def _proxy_ports(env: Mapping[str, str]) -> tuple[int, ...]:
    ports = set()
    for name, url in env.items():
        if name.lower() in ("http_proxy", "https_proxy", "all_proxy") and url:
            with contextlib.suppress(ValueError):
                ports.add(urlsplit(url if "//" in url else f"//{url}").port or 80)
    return tuple(sorted(ports))


@contextlib.contextmanager
def recording(
    observer: Observer, lock_path: Path, server: str, observation: Callable[[], Observation], say: Callable[[str], None]
) -> Iterator[None]:
    """Keeps the record of a live session up to date, so that a killed guard loses little."""
    over = threading.Event()

    def save() -> None:
        if not observer.started:
            return
        seen = observation()
        for finding in findings(seen):
            say(f"{finding.message}; see `mcplock observe --seen`")
        try:
            store.save(lock_path, server, [seen])
        except StoreError as error:
            say(error.message)

    def keep_saving() -> None:
        saved = 0
        while not over.wait(_SAVE_EVERY):
            if saved != observer.changes:
                saved = observer.changes
                save()

    thread = start_thread(keep_saving)
    try:
        yield
    finally:
        over.set()
        end_everything()
        observer.finish()
        thread.join()
        save()
