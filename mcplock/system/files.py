"""Reading files as people save them, and writing them so that a crash leaves the old or the new."""

import codecs
import contextlib
import errno
import io
import json
import os
import stat
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mcplock.core.errors import McplockError, Place, cause_of
from mcplock.core.limits import MAX_BYTES, MAX_BYTES_TEXT
from mcplock.system import native

_LOCK_WAIT = 30.0


class TextFile(NamedTuple):
    text: str
    # The first bytes, which tell its encoding.
    head: bytes

    def encoded(self, text: str) -> bytes:
        """Encode other text as this file is encoded."""
        encoding = json.detect_encoding(self.head)
        if self.head.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):  # Python would turn the byte order round.
            return f"\ufeff{text}".encode(f"{encoding}-be")
        return text.encode(encoding)


def for_system(text: str) -> str:
    """Prepare text for a system call. What the locale cannot encode goes as UTF-8, as it does from the clients."""
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        return os.fsdecode(text.encode(errors="surrogateescape"))
    return text


def read_text(path: Path, shown: str, error: type[McplockError]) -> TextFile:
    """Read a file in whichever Unicode encoding it was saved. Every fault is raised as `error`."""
    try:
        data = _read_up_to_limit(path)
    except OSError as fault:
        raise error(f"cannot read {shown}: {cause_of(fault)}", "check the path and its permissions") from None
    return decode_text(data, shown, error)


def decode_text(data: bytes, shown: str, error: type[McplockError]) -> TextFile:
    _check_size(data, shown, error)
    try:
        return TextFile(data.decode(json.detect_encoding(data)), data[:4])
    except UnicodeDecodeError as fault:
        place = Place(shown, fault.object.count(b"\n", 0, fault.start) + 1)
        raise error(f"not valid {fault.encoding.upper()}", "save the file as UTF-8", at=place) from None


def read_tool_file(path: Path, error: type[McplockError], *, errors: str = "replace") -> str:
    """Read a file of git's or a package manager's as they do, as UTF-8. A checkout can put anything at such a path.

    An absent file, a pipe and a device are empty. Raises `error` past the limit, and `OSError` if it cannot be read.
    """
    try:
        mode = path.stat().st_mode
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return ""
    if not stat.S_ISREG(mode) and not stat.S_ISDIR(mode):
        return ""
    data = _read_up_to_limit(path)
    _check_size(data, str(path), error)
    return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", errors).read()


def _read_up_to_limit(path: Path) -> bytes:
    with native.when_free(lambda: open(for_system(str(path)), "rb")) as file:
        size = os.fstat(file.fileno()).st_size or MAX_BYTES  # A pipe tells none.
        return file.read(min(size, MAX_BYTES) + 1)


def _check_size(data: bytes, shown: str, error: type[McplockError]) -> None:
    if len(data) > MAX_BYTES:
        raise error(f"{shown} is over the limit of {MAX_BYTES_TEXT}", "check that this is the right file")


def replace_file(path: Path, data: bytes, *, private: bool = False, durable: bool = True) -> None:
    """Write beside the file, then rename over it. A link is followed and the file's mode is kept.

    If this raises, the file is as it was. A `durable` one is on the disk when this returns.
    """
    path = Path(os.path.realpath(path))
    temporary = path.with_name(f".{path.name}.{os.urandom(6).hex()}.tmp")
    _replace_through(temporary, path, data, private=private, durable=durable)


def replace_without_copy(path: Path, data: bytes, scratch_folders: Sequence[Path]) -> None:
    """Replace a file whose lock is held, as `replace_file` does, so that a killed process leaves no copy beside it.

    The new file gets its first name in a scratch folder. If none is on the same file system, it gets one beside the
    file, on Linux only for the moment before the rename. The next call removes whatever was left.
    """
    import hashlib

    path = Path(os.path.realpath(path))
    device = path.stat().st_dev
    name = f".mcplock-{hashlib.sha256(os.fsencode(path)).hexdigest()[:16]}.tmp"
    *elsewhere, beside = (folder / name for folder in (*scratch_folders, path.parent))
    for temporary in (*elsewhere, beside):
        with contextlib.suppress(OSError):
            temporary.unlink()
    for temporary in elsewhere:
        with contextlib.suppress(OSError):
            if temporary.parent.stat().st_dev == device:
                return _replace_through(temporary, path, data, nameless=True)
    return _replace_through(beside, path, data, nameless=True)


def _replace_through(
    temporary: Path, path: Path, data: bytes, *, private: bool = True, durable: bool = True, nameless: bool = False
) -> None:
    """Write `temporary` and rename it. If `nameless`, it gets that name only once it is whole, where Linux allows."""
    try:
        old = path.stat()
    except FileNotFoundError:
        old = None
    first_mode = 0o600 if private or old else 0o666
    unnamed = _open_nameless(path.parent) if nameless else None
    try:
        with open(temporary, "xb", opener=lambda name, flags: unnamed or os.open(name, flags, first_mode)) as file:
            file.write(data)
            file.flush()
            if old:
                native.copy_access(old, file.fileno(), temporary)
            if durable:
                os.fsync(file.fileno())
            if unnamed:  # The path is absolute, but only with a `dir_fd` does Python follow the link.
                os.link(f"/proc/self/fd/{unnamed}", temporary, src_dir_fd=unnamed)
        native.replace(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            temporary.unlink()
        raise
    if durable:
        flush_names(path.parent)


def _open_nameless(folder: Path) -> int | None:
    if sys.platform == "linux" and os.path.isdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o600)
    return None


def flush_names(folder: Path) -> None:
    """Make the renames in a folder survive a power cut. They have happened, so a system that cannot is no error."""
    with contextlib.suppress(OSError):
        native.flush_folder(folder)


def write_output(path: Path, data: bytes) -> None:
    """Write a file that the user named. A device or a pipe, such as /dev/stdout, is written to and not replaced."""
    if (path.exists() and not path.is_file()) or path.parts[1:2] in (("dev",), ("proc",)):
        with path.open("ab") as file:
            file.write(data)
    else:
        replace_file(path, data)


def make_private_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_private_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        flush_names(folder.parent)


@contextlib.contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Hold the cross-process lock for a file. The system releases it if the process dies. Never nest two."""
    descriptor = native.open_lock(Path(os.path.realpath(path)))
    try:
        deadline = time.monotonic() + _LOCK_WAIT
        while not native.try_lock(descriptor):
            if time.monotonic() > deadline:
                holder = native.lock_holder(descriptor)
                who = f"Process {holder}" if holder else "Another process"
                raise OSError(errno.EBUSY, f"{who} has held it for {_LOCK_WAIT:.0f} seconds")
            time.sleep(0.002)
        yield
    finally:
        native.close_lock(descriptor)


def is_present(path: str | Path) -> bool:
    """Whether something may be at the path. Where one cannot look it is true, and reading the file tells why."""
    try:
        os.lstat(path)
    except FileNotFoundError:
        folder = os.path.dirname(path)
        while not os.path.lexists(folder) and folder != os.path.dirname(folder):
            folder = os.path.dirname(folder)
        return bool(folder) and not os.path.isdir(folder)  # It is behind a dangling link.
    except OSError:
        pass
    return True


def stamp(path: str | Path) -> tuple[int, ...] | None:
    """A value that changes whenever the file does, or whether it can be looked at. None if it is absent."""
    try:
        status = os.stat(path)
    except OSError as fault:
        return (fault.errno or 0,) if is_present(path) else None
    return status.st_mtime_ns, status.st_size, status.st_ino, status.st_mode, status.st_uid
