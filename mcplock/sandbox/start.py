"""Starts a command confined. Nothing of it runs before a probe has seen the sandbox refuse."""

import contextlib
import marshal
import os
import re
import socket
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from mcplock.core.errors import NoSandboxError, SandboxError, ServerError, cause_of
from mcplock.core.grants import Host, Refusal
from mcplock.core.launch import Target
from mcplock.sandbox.access import Access, is_within
from mcplock.sandbox.gateway import PROXY_VARIABLES, Gateway
from mcplock.sandbox.home import furnish
from mcplock.sandbox.reach import Reach, in_home
from mcplock.sandbox.refusals import Refusals
from mcplock.sandbox.runtime import CERTIFICATES, around, program_path, runtime_paths, searched_folders, system_paths
from mcplock.system.files import for_system
from mcplock.system.temporary import temporary

if sys.platform == "linux":
    from mcplock.sandbox.linux.engine import Engine
else:
    from mcplock.sandbox.macos import Engine

Report = Callable[[Refusal], None]

_ENTER = str(Path(__file__).with_name("enter.py"))
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
# What any program needs, and what says which runtime it is. None of it is a secret.
_EVERY_PROGRAMS = (
    r"PATH|USER|LOGNAME|SHELL|TERM|LANG|LANGUAGE|LC_[A-Z]+|TZ|PYTHONHASHSEED|DO_NOT_TRACK|NO_UPDATE_NOTIFIER|PWD"
    r"|INIT_CWD|CLAUDE_(PROJECT_DIR|PLUGIN_ROOT)|NODE_USE_SYSTEM_CA|JAVA_HOME|VIRTUAL_ENV|(PYENV|NODENV)_(ROOT|VERSION)"
    r"|(ASDF|MISE)_(DATA_DIR|[A-Z]+_VERSION)|VOLTA_HOME"
)
_ENTRY_PATIENCE = 60.0
_LONGEST_TMPDIR = 32


class Sandbox:
    """The surroundings of one confined start. Start its `target` in place of the given one. Raises `ServerError`."""

    target: Target
    _program: str | None
    _environment: dict[str, str]
    _canary: Path
    _gateway: Gateway
    _engine: Engine
    _link: socket.socket
    # Ours to close, once the child has them.
    _for_child: tuple[int, ...]

    def __init__(self, target: Target, reach: Reach, report: Report) -> None:
        self._undo = contextlib.ExitStack()
        with contextlib.ExitStack() as on_fault:
            on_fault.enter_context(self)
            try:
                self._prepare(target, reach, report)
            except OSError as fault:
                hint = "check the free space and the permissions of the temporary folder and of mcplock's own"
                raise SandboxError(f"was not started: its sandbox could not be made: {cause_of(fault)}", hint) from None
            on_fault.pop_all()

    def __enter__(self) -> "Sandbox":
        return self

    def __exit__(self, *fault: object) -> None:
        self.close()

    def _prepare(self, target: Target, reach: Reach, report: Report) -> None:
        if sys.platform == "win32":
            raise NoSandboxError("Windows has none")
        self._program = program_path(target.argv[0], target) if target.argv else None
        if target.argv and self._program is None:
            from mcplock.core.masking import masked_words

            missing = masked_words(target.argv[:1])[0]
            raise ServerError(f"could not start: `{missing}` was not found", "install it, or correct the command")
        scratch = self._undo.enter_context(temporary(_scratch_folder()))
        home, own_temporary, self._canary = Path(reach.home or scratch / "home"), scratch / "t", scratch / "canary"
        own_temporary.mkdir()
        self._canary.touch()
        reach = reach._replace(bounds=reach.bounds._replace(hidden=(*reach.bounds.hidden, str(scratch))))
        runtime = list(runtime_paths(target, reach.bounds, reach.programs))
        # A version manager looks for itself in the home.
        managers = (each for each in runtime if os.path.isdir(f"{each}/shims") or each.endswith("/.volta"))
        furnish(home, reach.bounds.home, [*reach.in_home, *in_home(managers, reach.bounds)])
        own = tuple(map(os.path.realpath, (str(home), str(own_temporary), *reach.own)))
        access, code = _access(target, reach, runtime, own)
        cwd = os.path.realpath(target.cwd or ".")
        refusals = Refusals(access, own[0], searched_folders(target, runtime), report)
        self._gateway = Gateway(reach, target.env if reach.hosts else {}, refusals.add)
        self._undo.callback(self._gateway.cut)
        self._engine = engine = Engine(access, refusals, self._gateway, cwd, code)
        self._undo.callback(engine.close)
        self._environment = environment(target.env, reach, own[0], own[1], engine.proxy)
        self._link, theirs = socket.socketpair()
        self._undo.enter_context(self._link)
        self._for_child = (theirs.detach(), *engine.descriptors)
        self._undo.callback(self._close_those_for_child)
        argv = (*engine.command, sys.executable, "-I", "-S", _ENTER, str(self._for_child[0]), *target.argv)
        # The server's own variables could load code into a program that is not yet confined.
        ours = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
        self.target = target._replace(argv=argv, env=ours, descriptors=self._for_child, on_start=self.enter)

    @property
    def used(self) -> set[str]:
        """What a trial has read of the repository and of its arguments' folders."""
        return self._engine.used

    def enter(self) -> None:
        """Have the started program confine itself, and wait until it has become the command."""
        self._close_those_for_child()
        self._link.settimeout(_ENTRY_PATIENCE)
        env = {os.fsencode(for_system(name)): os.fsencode(for_system(text)) for name, text in self._environment.items()}
        try:
            with socket.create_server(("127.0.0.1", 0)) as door:
                to_probe = str(self._canary), door.getsockname()[1], self._engine.readable
                self._link.sendall(marshal.dumps((self._engine.orders(), to_probe, self._program, env)))
                self._link.shutdown(socket.SHUT_WR)
                said = self._engine.attend(self._link)
                said += b"".join(iter(lambda: self._link.recv(4096), b""))
        except OSError as fault:
            raise NoSandboxError(f"its start failed: {cause_of(fault)}") from None
        if not said.startswith(b"+"):
            raise NoSandboxError(said.decode() or "its start ended without a word")
        if cause := said[1:].decode().lower():
            raise SandboxError(f"could not start in its sandbox: {cause}", "check the command, and its `read` grants")

    def _close_those_for_child(self) -> None:
        childs, self._for_child = self._for_child, ()
        for descriptor in childs:
            os.close(descriptor)

    def cut(self) -> None:
        """End its connections at once."""
        self._gateway.cut()

    def close(self) -> None:
        self._undo.close()


def _scratch_folder() -> Path:
    """Make one whose path is short, since that of a socket in it must be."""
    usual = os.environ.get("TMPDIR", "")
    base = usual if os.path.isabs(usual) and len(usual) <= _LONGEST_TMPDIR else "/tmp"
    folder = Path(os.path.realpath(base), f"mcplock-{os.urandom(5).hex()}")
    folder.mkdir(0o700)
    return folder


def _access(target: Target, reach: Reach, runtime: list[str], own: tuple[str, ...]) -> tuple[Access, list[str]]:
    """Work out all that it may reach. Also returns the folders that hold its code."""
    bounds, install = reach.bounds, target.install
    screen = Access(bounds, is_trial=reach.is_trial)
    system = system_paths(bounds)
    # A config could name any file as its program, and a link in a checkout could lead anywhere.
    needed = (os.path.realpath(each) for each in runtime if _leads_to_code(each, screen))
    code = around((each for each in needed if not is_within(each, system)), bounds)
    code += list(map(os.path.realpath, install.folders)) if install else []
    folders = [each for each in reach.read if os.path.isdir(each)]
    files = tuple(each for each in reach.read if os.path.isfile(each))
    devices = [each for each in reach.write if each not in (*folders, *files)]
    is_screened = {each: reach.is_trial or around([each], bounds) != [each] or each == "/dev" for each in folders}
    access = screen._replace(
        whole=(*system, *code, *(each for each in reach.read if not is_screened.get(each))),
        screened=tuple(filter(is_screened.get, folders)),
        files=files,
        writable=reach.write,
        own=(*own, *_DEVICES, *devices),
        sockets=reach.sockets,
    )
    return access._replace(is_data=install.is_data) if install else access, code


def _leads_to_code(path: str, screen: Access) -> bool:
    real, root = os.path.realpath(path), screen.bounds.root
    leaves_checkout = root != screen.bounds.home and is_within(path, [root]) and not is_within(real, [root])
    if leaves_checkout and not (os.path.isfile(real) and os.access(real, os.X_OK)):
        return False
    return not screen.is_secret(real)


def environment(
    given: Mapping[str, str], reach: Reach, home: str, temporary: str, proxy: Host | None
) -> dict[str, str]:
    """Keep the variables that are declared or that any program needs, and name its own folders and proxy."""
    kept = {
        name: value
        for name, value in given.items()
        if name in reach.variables or name in CERTIFICATES or re.fullmatch(_EVERY_PROGRAMS, name)
    }
    env = {name: value for name, value in kept.items() if name.upper() not in (*PROXY_VARIABLES, "NO_PROXY")}
    if "HOME" not in env or os.path.realpath(env["HOME"]) == reach.bounds.home:
        env["HOME"] = home
    if env.get("TMPDIR") in (None, os.environ.get("TMPDIR")):
        env["TMPDIR"] = temporary
    if proxy:
        names = ("HTTPS_PROXY", "HTTP_PROXY", "https_proxy", "http_proxy")
        env |= dict.fromkeys(names, f"http://{proxy.authority}")
    if sys.platform == "darwin":  # The proxy is its only way out there.
        env["NODE_USE_ENV_PROXY"] = "1"
    return env
