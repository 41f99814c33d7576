"""Reads strace's output. With the options in `OPTIONS`, every string is in hex, so no name can pass for syntax."""

import os
import posixpath
import re
from dataclasses import dataclass

from mcplock.observe.launchers import Launchers
from mcplock.observe.observation import Kind, Note, Touch, address
from mcplock.observe.paths import is_credential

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
OPTIONS = ("-f", "-q", "-y", "-xx", "-s", "0", "-e", "abbrev=!sendmmsg", "-e", f"trace={_TRACED}")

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
