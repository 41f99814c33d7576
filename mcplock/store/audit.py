"""The audit log: JSON Lines in a hash chain, with the head kept in a file of its own.

A record is appended before the head moves, so after a crash the log may be ahead of the head but never behind it.
A writer that finds the log behind the head goes on from the head, which leaves the gap there to be found.
A full log is renamed after its last record, and the chain goes on in a new file. No file is ever removed.
"""

import contextlib
import os
import re
import stat
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from mcplock.core.digests import DIGEST, digest, digest_bytes
from mcplock.core.errors import MalformedError, StoreError, cause_of
from mcplock.core.escaping import json_text
from mcplock.core.jsontext import Json, JsonObject, as_object, parse
from mcplock.system.files import exclusive, make_private_folder, replace_file
from mcplock.system.folders import state_folder

TORN_EVENT = "audit_torn_record"
HEAD_LOST_EVENT = "audit_head_lost"
ROTATED_EVENT = "audit_rotated"
DEFAULT_MAX_SIZE = 50 * 1024**2

_TAIL_BLOCK = 8192


class Link(NamedTuple):
    seq: int
    hash: str


START = Link(0, "sha256:" + "0" * 64)


class Appended(NamedTuple):
    head: Link
    # With those that the log wrote about itself.
    records: list[JsonObject]


def default_log() -> Path:
    return state_folder() / "audit.jsonl"


def head_file(log: Path) -> Path:
    return log.with_name(log.name + ".head")


def timestamp() -> str:
    now = time.time()
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(now)) + f".{int(now % 1 * 1000):03d}Z"


def rotated_file(log: Path, last_seq: int) -> Path:
    """Beside the file itself, if the log is a link."""
    return Path(f"{os.path.realpath(log)}.{last_seq:012d}")


def rotated_files(log: Path) -> list[Path]:
    """Oldest first."""
    folder, name = os.path.split(os.path.realpath(log))
    pattern = re.compile(re.escape(name) + r"\.[0-9]{12}")
    return [Path(folder, each) for each in sorted(filter(pattern.fullmatch, os.listdir(folder)))]


def append(
    log: Path, events: Sequence[JsonObject], origin: JsonObject | None = None, max_size: int = DEFAULT_MAX_SIZE
) -> Appended:
    """`origin` holds the keys that every record gets."""
    try:
        make_private_folder(log.parent)
        with exclusive(log):
            before = _rotate(log, max_size) if events else None
            with open(log, "a+b", 0, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                if before:
                    _keep_access(file, before)
                return _append(log, file, events, origin or {})
    except OSError as fault:
        hint = "make it writable, or name another file with --audit-log"
        raise StoreError(f"cannot write the audit log {log}: {cause_of(fault)}", hint) from None


def _rotate(log: Path, max_size: int) -> os.stat_result | None:
    """Renames a full log, and returns its status. If that cannot be done now, the next writer tries.

    It must end at its head, so that the head alone carries the chain over if this process is killed after the rename.
    """
    with contextlib.suppress(OSError):  # As on Windows, while another program has it open.
        if (status := log.stat()).st_size < max_size:
            return None
        with log.open("rb") as file:
            last_line, torn = _tail(file, status.st_size)
        last = link_of(record_in(last_line))
        if last and not torn and last == read_head(log) and not os.path.lexists(name := rotated_file(log, last.seq)):
            os.rename(os.path.realpath(log), name)
            return status
    return None


def _keep_access(file: BinaryIO, before: os.stat_result) -> None:
    """A collector that could read the last file can read this one."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.fchown(file.fileno(), before.st_uid, before.st_gid)
            os.fchmod(file.fileno(), stat.S_IMODE(before.st_mode))


def _append(log: Path, file: BinaryIO, events: Sequence[JsonObject], origin: JsonObject) -> Appended:
    size = file.seek(0, os.SEEK_END)
    last_line, torn = _tail(file, size)
    data = b"\n" if torn else b""
    if link_of(record_in(torn)):  # Whole but for its newline.
        last_line, torn = torn, b""
    head, tail = read_head(log), link_of(record_in(last_line))
    if head is None and tail is None:
        tail = _last_rotated(log)
    link = head or START
    if tail and tail.seq > link.seq:
        link = tail
    repairs: list[JsonObject] = [{"event": TORN_EVENT, "torn": digest_bytes(torn)}] if torn else []
    if link.seq and not last_line and (before := rotated_file(log, link.seq)).exists():
        repairs.append({"event": ROTATED_EVENT, "file": before.name})
    if head is None and (size or tail):
        repairs.append({"event": HEAD_LOST_EVENT})
    elif head is None:
        _write_head(log, START)
    records = []
    for event in (*repairs, *events):
        records.append(_hashed({"seq": link.seq + 1, "time": timestamp(), **event, **origin, "prev": link.hash}))
        link = Link(link.seq + 1, records[-1]["hash"])
    data += "".join(json_text(record) + "\n" for record in records).encode()
    try:
        while data:
            data = data[file.write(data) :]
    except OSError:
        with contextlib.suppress(OSError):
            file.truncate(size)
        raise
    _write_head(log, link)
    return Appended(link, records)


def _hashed(record: JsonObject) -> JsonObject:
    try:
        return {**record, "hash": digest(record)}
    except MalformedError:
        record = _encodable(record)
        return {**record, "hash": digest(record)}


def _encodable(value: Json) -> Json:
    """Bytes of a name that are not UTF-8 reach us as lone surrogates, which have no digest."""
    if isinstance(value, dict):
        return {key: _encodable(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_encodable(each) for each in value]
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def _last_rotated(log: Path) -> Link | None:
    for path in rotated_files(log)[-1:]:
        with path.open("rb") as file:
            return link_of(record_in(_tail(file, file.seek(0, os.SEEK_END))[0]))
    return None


def _tail(file: BinaryIO, size: int) -> tuple[bytes, bytes]:
    """The last whole line, and whatever follows it."""
    length = _TAIL_BLOCK
    while True:
        file.seek(max(0, size - length))
        lines = file.read(length).rsplit(b"\n", 2)
        if len(lines) == 3 or length >= size:
            return lines[-2] if len(lines) > 1 else b"", lines[-1]
        length *= 8


def record_in(line: bytes) -> JsonObject:
    try:
        return as_object(parse(line)) if line else {}
    except MalformedError:
        return {}


def link_of(record: JsonObject) -> Link | None:
    seq, value = record.get("seq"), record.get("hash")
    return Link(seq, value) if type(seq) is int and isinstance(value, str) and DIGEST.fullmatch(value) else None


def read_head(log: Path) -> Link | None:
    try:
        return link_of(record_in(head_file(log).read_bytes()))
    except FileNotFoundError:
        return None


def _write_head(log: Path, link: Link) -> None:
    data = json_text({"version": 1, **link._asdict()}).encode() + b"\n"
    replace_file(head_file(log), data, private=True, durable=False)
