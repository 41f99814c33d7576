"""The program that a confined server starts as. It confines itself, checks that, and then becomes the server.

It is a program of its own because no Python may run between `fork` and `exec` in a process with threads. It gets the
server's environment only once it is confined, and it imports little, since every confined start waits for it.

Usage: enter.py DESCRIPTOR [ARGUMENT...]. Its orders come over that socket, and any fault goes back over it.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import posix
import sys

assert sys.platform != "win32"

_NO_NEW_PRIVILEGES, _CAPABILITIES_V3, _RESTRICT_SELF = 38, 0x20080522, 446
_SET_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 1, 8, 32
_FAILED = 126


def confine(link: _socket.socket, ruleset: int, seccomp: int, asking: bytes, allowing: bytes) -> None:
    """Give up every privilege, apply the Landlock rules and both filters, and send the guard the listener."""
    import ctypes

    libc, long = ctypes.CDLL(None, use_errno=True), ctypes.c_long

    def checked(what: str, result: int) -> int:
        if result < 0:
            raise RuntimeError(f"{what} was refused: {posix.strerror(ctypes.get_errno()).lower()}")
        return result

    def load(program: bytes, flags: int) -> int:
        code = ctypes.create_string_buffer(program)
        header = (ctypes.c_uint64 * 2)(len(program) // 8, ctypes.addressof(code))
        return checked("a seccomp filter", libc.syscall(long(seccomp), long(_SET_FILTER), long(flags), header))

    checked("no_new_privs", libc.prctl(_NO_NEW_PRIVILEGES, long(1), long(0), long(0), long(0)))
    checked("dropping capabilities", libc.capset((ctypes.c_uint32 * 2)(_CAPABILITIES_V3, 0), bytes(24)))
    checked("Landlock", libc.syscall(long(_RESTRICT_SELF), long(ruleset), long(0)))
    posix.close(ruleset)
    listener = load(asking, _NEW_LISTENER | _WAIT_KILLABLE)
    link.sendmsg([b"\0"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, listener.to_bytes(4, sys.byteorder))])
    posix.close(listener)
    load(allowing, 0)


def probe(canary: str, port: int, allowed: str) -> None:
    """See a read, a write and a connection refused, and a file that the guard must pass allowed."""
    connection = _socket.socket()
    attempts = (
        ("a read", posix.open, (canary, posix.O_RDONLY)),
        ("a write", posix.open, (canary, posix.O_WRONLY)),
        ("a connection", connection.connect, (("127.0.0.1", port),)),
    )
    for what, attempt, arguments in attempts:
        try:
            attempt(*arguments)
        except PermissionError:
            continue
        raise RuntimeError(f"{what} was not refused")
    connection.close()
    try:
        posix.close(posix.open(allowed, posix.O_RDONLY))
    except OSError:
        raise RuntimeError("the guard cannot see what a server asks for, as when ptrace is restricted") from None


def main() -> None:
    link, orders = _socket.socket(fileno=int(sys.argv[1])), b""
    posix.set_inheritable(link.fileno(), False)
    while chunk := link.recv(65536):
        orders += chunk
    on_linux, to_probe, program, environment = marshal.loads(orders)
    try:
        if on_linux:
            confine(link, *on_linux)
        probe(*to_probe)
        link.sendall(b"+")
        for ignored in (_signal.SIGPIPE, _signal.SIGXFSZ):  # By Python.
            _signal.signal(ignored, _signal.SIG_DFL)
        if program:
            posix.execve(program, sys.argv[2:], environment)
    except Exception as fault:
        link.sendall(str(getattr(fault, "strerror", None) or fault).encode(errors="replace"))
        posix._exit(_FAILED)


if __name__ == "__main__":
    main()
