"""The strace back end: every traced system call, however brief."""

import contextlib
import functools
import os
import posixpath
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

from mcplock.connect.stdio.pipes import chunks, lines
from mcplock.core.credentials import is_credential
from mcplock.core.errors import MalformedError
from mcplock.core.launch import Target
from mcplock.observe.observation import Kind, Launchers, Note, Touch, address
from mcplock.system.threads import start_thread

_PATIENCE = 5.0
_SETTLE = 0.3
_OPENS = ("open", "openat", "openat2", "creat")
_EXECS = ("execve", "execveat")
_FORKS = ("clone", "clone3", "fork", "vfork")
_SENDS = ("connect", "sendto", "sendmsg", "sendmmsg")
_CHANGES = (
    *("mkdir", "mkdirat", "rmdir", "unlink", "unlinkat", "rename", "renameat", "renameat2", "truncate"),
    *("mknod", "mknodat", "chmod", "fchmodat", "chown", "lchown", "fchownat"),
)
_LINKS = ("link", "linkat", "symlink", "symlinkat")
_OTHERS = ("chdir", "fchdir", "socket", "bind", "listen", "getsockname")
_TRACED = ",".join(f"?{name}" for name in (*_OPENS, *_EXECS, *_FORKS, *_SENDS, *_CHANGES, *_LINKS, *_OTHERS))
# `-s 0` keeps arguments and contents from ever being printed. Paths and addresses are not cut by it.
_OPTIONS = ("-f", "-q", "-y", "-xx", "-s", "0", "-e", "abbrev=!sendmmsg", "-e", f"trace={_TRACED}")

_HEX = r"((?:\\x[0-9a-f]{2})*)"
_LINE = re.compile(r"(\d{1,10}) +(?:<\.\.\. \w+ resumed>(.*)|(.*))")
_UNFINISHED = re.compile(r" <(?:unfinished|pid changed to \d+) \.\.\.>$")
_PATH = re.compile(rf'(?:<{_HEX}>, )?"{_HEX}"')
_DESCRIPTOR = re.compile(r"\d+<([^>]*)>")
_WORKING_FOLDER = re.compile(rf"AT_FDCWD<{_HEX}>")
_ADDRESS = re.compile(
    rf'sin6?_port=htons\((\d{{1,5}})\), (?:sin6_flowinfo=\w+\(\d+\), )?[^"{{}}]{{0,30}}"{_HEX}"|sun_path=(@?)"{_HEX}"'
)
_WRITING = re.compile(r"O_(WRONLY|RDWR|TRUNC|CREAT)\b")
_PROTOCOLS = {"SOCK_STREAM": "tcp", "SOCK_DGRAM": "udp"}
_MOST_WAITING = 1000
_MOST_SOCKETS = 10_000


@functools.cache
def strace_command() -> tuple[str, ...] | str:
    """The command that traces here, or why none does."""
    if not sys.platform.startswith("linux"):
        return "strace exists only on Linux"
    if (program := shutil.which("strace")) is None:
        return "strace is not installed"
    for faster in (["--seccomp-bpf"], []):
        command = (os.path.abspath(program), *faster, *_OPTIONS)
        try:
            tried = subprocess.run(
                [*command, "--", program, "-V"], stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE
            )
        except (OSError, subprocess.TimeoutExpired):
            continue
        if tried.returncode == 0 and b"execve(" in tried.stderr and b"strace: " not in tried.stderr:
            return command
    return "strace is not allowed to trace here"


class Tracer:
    """Traces one start of a server. With `-D` the server stays our child, so its status and signals are as usual."""

    def __init__(self, command: tuple[str, ...], target: Target, note: Note, gap: Callable[[str], None]) -> None:
        self._gap = gap
        self._trace = Trace(os.path.abspath(target.cwd or "."), Launchers.named_in(target.argv), note)
        self._output, own_end = os.pipe()
        # strace opens the pipe by name, so the server inherits no end of it and nothing is left on disk.
        output = f"/proc/{os.getpid()}/fd/{own_end}"
        traced = target._replace(argv=(*command, "-D", "-o", output, "--", *target.argv))
        self.target = traced if _is_startable(target) else target
        self._own_ends = [own_end]  # A list, so that of two threads only one gets to close it.
        self._reader = start_thread(self._read)

    def attach(self, pid: int) -> None:
        """strace has no need of the id."""

    def finish(self) -> None:
        self._close_own_end()
        self._reader.join(_PATIENCE)
        if self._reader.is_alive():
            self._gap("the end of the trace, which a process held open")

    def _read(self) -> None:
        try:
            for line in lines(chunks(self._output)):
                self._close_own_end()
                self._trace.feed(line.decode("latin-1"))
        except MalformedError:
            self._gap("the rest of the run: the trace was damaged")
        finally:
            os.close(self._output)
        self._trace.finish()
        if self._trace.root is not None and _outlives_trace(self._trace.root):
            self._gap("the rest of the run: strace ended before the server did")

    def _close_own_end(self) -> None:
        with contextlib.suppress(IndexError):
            os.close(self._own_ends.pop())


def _is_startable(target: Target) -> bool:
    """Whether its program is found. If not, it is started without strace, which gives the usual message."""
    program = target.argv[0]
    program = os.path.join(target.cwd or "", program) if "/" in program else program
    return shutil.which(program, path=target.env.get("PATH", os.defpath)) is not None


def _outlives_trace(pid: int) -> bool:
    deadline = time.monotonic() + _SETTLE
    while os.path.exists(f"/proc/{pid}"):
        if time.monotonic() > deadline:
            return True
        time.sleep(0.01)
    return False


@dataclass
class _Process:
    """Shared by a process's threads."""

    folder: str
    launcher: str | None = None


@dataclass
class _Socket:
    protocol: str
    bound: str | None = None
    listening: bool = False


class Trace:
    """Reads strace's output. With `_OPTIONS`, every string is in hex, so no name can pass for syntax."""

    def __init__(self, folder: str, launchers: Launchers, note: Note) -> None:
        self._folder, self._launchers, self._note = folder, launchers, note
        self._processes: dict[int, _Process] = {}
        self._unfinished: dict[int, str] = {}
        # A child often speaks before its parent's fork has returned and said whose it is.
        self._waiting: dict[int, list[str]] = {}
        self._sockets: dict[str, _Socket] = {}
        self.root: int | None = None

    def feed(self, line: str) -> None:
        if not (parts := _LINE.fullmatch(line)):
            return
        pid = int(parts[1])
        if self.root is None:
            self.root, self._processes[pid] = pid, _Process(self._folder)
        call = parts[3] if parts[2] is None else self._unfinished.pop(pid, "") + parts[2]
        if moved := re.search(r"(?:pid changed to|superseded by execve in pid) (\d{1,10})", call):
            self._change_pid(pid, int(moved[1]), call)
        elif _UNFINISHED.search(call):
            self._unfinished[pid] = _UNFINISHED.sub("", call)
            if call.startswith("connect("):  # It may never return.
                self._dispatch(pid, self._unfinished[pid])
        else:
            self._dispatch(pid, call, resumed=parts[2] is not None)

    def finish(self) -> None:
        while self._waiting:
            self._adopt(next(iter(self._waiting)), _Process(self._folder))

    def _change_pid(self, pid: int, other: int, call: str) -> None:
        """Follow a thread that calls exec, which goes on under its process's id."""
        if not call.startswith("+++"):
            self._unfinished[other] = _UNFINISHED.sub("", call)
        elif other in self._unfinished:
            self._unfinished[pid] = self._unfinished.pop(other)

    def _dispatch(self, pid: int, call: str, *, resumed: bool = False) -> None:
        process = self._processes.get(pid)
        if process is None:
            waiting = self._waiting.setdefault(pid, [])
            waiting.append(call)
            if max(len(waiting), len(self._waiting)) > _MOST_WAITING:
                self._adopt(pid, _Process(self._folder))
        elif call.startswith("+++"):
            del self._processes[pid]
            self._unfinished.pop(pid, None)
        else:
            name, _, rest = call.partition("(")
            arguments, _, result = rest.rpartition(" = ") if " = " in rest else (rest, "", "")
            # A resumed call names the folder in which it began. Another thread may have left that since.
            if not resumed and (folder := _WORKING_FOLDER.search(arguments)):
                process.folder = _decoded(folder[1])
            self._take(process, name, arguments, result)

    def _adopt(self, pid: int, process: _Process) -> None:
        self._processes[pid] = process
        for call in self._waiting.pop(pid, ()):
            self._dispatch(pid, call)

    def _take(self, process: _Process, name: str, arguments: str, result: str) -> None:
        succeeded = result[:1].isdecimal()
        if name in _FORKS:
            if re.fullmatch(r"\d{1,10}", result):
                self._adopt(int(result), process if "CLONE_THREAD" in arguments else _Process(process.folder))
        elif name in _SENDS:
            self._contact(process, arguments, succeeded=succeeded)
        elif name in ("socket", "bind", "listen", "getsockname"):
            if succeeded:
                self._socket_call(process, name, arguments, result)
        elif name == "fchdir":
            if succeeded and (folder := _DESCRIPTOR.match(arguments)):
                process.folder = _decoded(folder[1])
        elif name in _OPENS:
            if named := _paths(process, arguments):
                self._open(process, named[0], "O_CREAT" if name == "creat" else arguments, result)
        elif succeeded and (named := _paths(process, arguments)):
            self._path_call(process, name, named)

    def _path_call(self, process: _Process, name: str, named: list[str]) -> None:
        if name == "chdir":
            process.folder = named[0]
        elif name in _EXECS:
            process.launcher = self._launchers.after_exec(process.launcher, named[0])
            self._touch(process, "ran", named[0])
        elif name in _CHANGES:
            for path in named:
                self._touch(process, "wrote", path)
        elif name in _LINKS:
            self._touch(process, "wrote", named[-1])
            if name.startswith("link") and is_credential(named[0]):  # Its second name would hide the read.
                self._touch(process, "read", named[0])

    def _open(self, process: _Process, asked: str, flags: str, result: str) -> None:
        if "O_PATH" in flags:
            return
        slash = "/" if "O_DIRECTORY" in flags and "O_TMPFILE" not in flags else ""
        if not result[:1].isdecimal():
            if result.startswith("-1") and is_credential(asked + slash):
                self._touch(process, "sought", asked + slash)
            return
        opened = _DESCRIPTOR.match(result)
        real = _decoded(opened[1]) if opened else asked
        # A link may lead to a credential, and a credential's usual name may be a link.
        for path in {real, asked} if is_credential(asked + slash) else {real}:
            if path.startswith("/"):
                if _WRITING.search(flags):
                    self._touch(process, "wrote", path)
                if not re.search("O_(WRONLY|TRUNC|EXCL|TMPFILE)", flags) and flags != "O_CREAT":
                    self._touch(process, "read", path.rstrip("/") + slash or "/")

    def _socket_call(self, process: _Process, name: str, arguments: str, result: str) -> None:
        if not (descriptor := _DESCRIPTOR.match(result if name == "socket" else arguments)):
            return
        if name == "socket":
            protocol = next((word for flag, word in _PROTOCOLS.items() if flag in arguments), "ip")
            self._sockets[descriptor[1]] = _Socket(protocol)
            if len(self._sockets) > _MOST_SOCKETS:
                del self._sockets[next(iter(self._sockets))]
            return
        socket = self._sockets.setdefault(descriptor[1], _Socket("tcp"))
        if name == "listen":
            socket.listening = True
            socket.bound = socket.bound or address("tcp", "0.0.0.0", 0)  # The system binds it everywhere.
        elif found := _addresses(process, socket.protocol, arguments):
            socket.bound = found[0]
            # A resolver binds to port 0 only to be answered.
            socket.listening |= name == "bind" and found[0].startswith("udp ") and not found[0].endswith(":0")
        if socket.listening and socket.bound:
            self._touch(process, "listened", socket.bound)

    def _contact(self, process: _Process, arguments: str, *, succeeded: bool) -> None:
        descriptor = _DESCRIPTOR.match(arguments)
        socket = self._sockets.get(descriptor[1]) if descriptor else None
        for where in _addresses(process, socket.protocol if socket else "ip", arguments):
            # An attempt on the network counts. The C library tries local sockets that are not there, and port 0.
            is_absent = where.startswith("unix ") and not succeeded
            is_port_zero = where.startswith("udp ") and where.endswith(":0")
            if not is_absent and not is_port_zero:
                self._touch(process, "contacted", where)

    def _touch(self, process: _Process, kind: Kind, what: str) -> None:
        self._note(Touch(kind, what, process.launcher is not None))


def _paths(process: _Process, arguments: str) -> list[str]:
    return [_joined(_decoded(at) or process.folder, _decoded(path)) for at, path in _PATH.findall(arguments)]


def _addresses(process: _Process, protocol: str, arguments: str) -> list[str]:
    found = []
    for port, host, abstract, path in _ADDRESS.findall(arguments):
        if port:
            found.append(address(protocol, _decoded(host), int(port)))
        elif abstract:
            found.append(f"unix @{_decoded(path)}")
        else:
            found.append(f"unix {_joined(process.folder, _decoded(path))}")
    return found


def _joined(folder: str, path: str) -> str:
    return "/" + posixpath.normpath(posixpath.join(folder, path)).lstrip("/")


def _decoded(text: str) -> str:
    return os.fsdecode(bytes.fromhex(text.replace("\\x", ""))) if re.fullmatch(_HEX, text) else text
