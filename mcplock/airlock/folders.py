"""The airlock's files: where its own are, and those that the user names. An export replaces and joins nothing."""

import contextlib
import os
import stat
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from pathlib import Path

from mcplock.airlock.payload import MAX_PAYLOAD
from mcplock.core.errors import AirlockError, cause_of
from mcplock.system import native
from mcplock.system.files import flush_names
from mcplock.system.folders import airlock_folder

REQUEST_FILE, PAYLOAD_FILE, GRANT_FILE = "request.json", "payload.json", "grant.json"
# Of any one file of a request or a receipt.
LARGEST_PART = 2 * MAX_PAYLOAD
# An exported request holds its payload and description escaped once more.
_LARGEST = 8 * MAX_PAYLOAD
_MOST_FILES = 200


def requests_folder() -> Path:
    return airlock_folder() / "requests"


def closed_folder() -> Path:
    return airlock_folder() / "closed"


def receipts_folder() -> Path:
    return airlock_folder() / "receipts"


def grants_folder() -> Path:
    return airlock_folder() / "grants"


@contextlib.contextmanager
def using(what: str) -> Iterator[None]:
    """The message has no path, since it may reach a model."""
    try:
        yield
    except OSError as fault:
        hint = f"check the free space and the permissions of {fault.filename or airlock_folder()}"
        raise AirlockError(f"cannot use {what}: {cause_of(fault)}", hint) from None


def read_file(path: Path, largest: int = _LARGEST) -> bytes:
    with _reporting("read", path), open(path, "rb") as file:
        data = file.read(largest + 1)
    if len(data) > largest:
        raise AirlockError(f"{path} is too large", "check that this is the right file")
    return data


def read_part(path: Path) -> bytes:
    """Reads one file of a request or a receipt.

    Empty unless it is a plain file of a size that could be right, so that it fails its check. Raises `OSError`.
    """
    status = path.stat()
    if not stat.S_ISREG(status.st_mode) or status.st_size > LARGEST_PART:
        return b""
    with native.when_free(lambda: open(path, "rb")) as file:
        return file.read(LARGEST_PART)


def read_folder(folder: Path, wanted: Callable[[str], bool]) -> dict[str, bytes]:
    """Reads every name in a folder, and as `read_part` does the content of those that are wanted."""
    with _reporting("read", folder), os.scandir(folder) as entries:
        paths = [folder / entry.name for entry in islice(entries, _MOST_FILES + 1)]
    if len(paths) > _MOST_FILES:
        raise AirlockError(f"{folder} has too many files for a receipt", "check that this is the right folder")
    files, size = {}, 0
    for path in paths:
        with _reporting("read", path):
            files[path.name] = read_part(path) if wanted(path.name) and path.is_file() else b""
        if (size := size + len(files[path.name])) > _LARGEST:
            raise AirlockError(f"{folder} is too large for a receipt", "check that this is the right folder")
    return files


def write_file(path: Path, data: bytes, *, private: bool) -> None:
    with _reporting("write", path):
        if os.path.lexists(path):
            if path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data:
                return
            raise AirlockError(f"{path} exists, and was left as it is", "give --output a new name")
        file = open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if private else 0o666))  # noqa: SIM115
        try:
            with file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        except BaseException:
            path.unlink(missing_ok=True)
            raise
    flush_names(path.parent)


def write_folder(folder: Path, files: Mapping[str, bytes], *, private: str) -> None:
    """Writes an export into a folder.

    It must be new, or hold nothing but some of these very files. Only the user may read the file `private`.
    """
    with _reporting("write", folder):
        folder.mkdir(parents=True, exist_ok=True)
        is_crowded = not files.keys() >= set(os.listdir(folder))
    if is_crowded or any(data != files[name] for name, data in read_folder(folder, files.__contains__).items()):
        raise AirlockError(f"{folder} has other content, and was left as it is", "give --output a new folder")
    for name, data in files.items():
        write_file(folder / name, data, private=name == private)
    flush_names(folder.parent)


@contextlib.contextmanager
def _reporting(verb: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as fault:
        raise AirlockError(f"cannot {verb} {path}: {cause_of(fault)}", "check the path and its permissions") from None
