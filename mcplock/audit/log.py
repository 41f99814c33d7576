"""The audit log: JSON Lines in a hash chain, with the head kept in a file of its own.

A record is flushed before the head moves, so after a crash or a loss of power the log may be ahead of the head but
never behind it. That is the one flush that a record costs: the head may lag, as long as it stays whole.
A writer that finds the log behind the head goes on from the head, which leaves the gap there to be found.
A full log is renamed after its last record, and the chain goes on in a new file. No file is ever removed.
"""

import contextlib
import errno
import hashlib
import os
import re
import stat
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from mcplock.core.digests import DIGEST, PREFIX, digest
from mcplock.core.errors import MalformedError, StoreError, cause_of
from mcplock.core.escaping import json_text
from mcplock.core.jsontext import Json, JsonObject, as_object, parse
from mcplock.system.clock import timestamp
from mcplock.system.files import exclusive, flush_names, make_private_folder, replace_file
from mcplock.system.folders import state_folder

TORN_EVENT = "audit_torn_record"
HEAD_LOST_EVENT = "audit_head_lost"
ROTATED_EVENT = "audit_rotated"
DEFAULT_MAX_SIZE = 50 * 1024**2
LONGEST_LINE = 16 * 1024**2

_TAIL_BLOCK = 8192
_LONGEST_VALUE = LONGEST_LINE // 32
_LONGEST_HEAD = 512
_RECORD_START = b'{"seq"'


class Link(NamedTuple):
    seq: int
    hash: str


START = Link(0, "sha256:" + "0" * 64)


class Appended(NamedTuple):
    head: Link
    # With those that the log wrote about itself.
    records: list[JsonObject]


class Tear:
    """The lines from a damaged one on. A loss of power can keep a later part of a write and lose an earlier one."""

    def __init__(self) -> None:
        self._hash = hashlib.sha256()
        self._newline = b""

    def add(self, line: bytes) -> None:
        text = line.removesuffix(b"\n")
        self._hash.update(self._newline + text)
        self._newline = line[len(text) :]

    @property
    def event(self) -> JsonObject:
        return {"event": TORN_EVENT, "torn": PREFIX + self._hash.hexdigest()}

    def is_named_by(self, record: JsonObject) -> bool:
        return record.get("event") == TORN_EVENT and record.get("torn") == self.event["torn"]


def default_log() -> Path:
    return state_folder() / "audit.jsonl"


def head_file(log: Path) -> Path:
    return log.with_name(log.name + ".head")


def rotated_file(log: Path, last_seq: int) -> Path:
    """The name that a full log gets. It is beside the file itself, if the log is a link."""
    return Path(f"{os.path.realpath(log)}.{last_seq:012d}")


def rotated_files(log: Path) -> list[Path]:
    """The files that the log has filled, oldest first."""
    folder, name = os.path.split(os.path.realpath(log))
    pattern = re.compile(re.escape(name) + r"\.[0-9]{12}")
    return [Path(folder, each) for each in sorted(filter(pattern.fullmatch, os.listdir(folder)))]


def append(
    log: Path, events: Sequence[JsonObject], origin: JsonObject | None = None, max_size: int = DEFAULT_MAX_SIZE
) -> Appended:
    """Adds a record for each event, under the log's lock. `origin` holds the keys that every record gets."""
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
            last = _last_link(file)
        if last and last == read_head(log) and not os.path.lexists(name := rotated_file(log, last.seq)):
            replace_file(head_file(log), _head_text(last), private=True)  # So far, it need not have reached the disk.
            os.rename(os.path.realpath(log), name)
            _flush_name(log)
            return status
    return None


def _keep_access(file: BinaryIO, before: os.stat_result) -> None:
    """A collector that could read the last file can read this one."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.fchown(file.fileno(), before.st_uid, before.st_gid)
            os.fchmod(file.fileno(), stat.S_IMODE(before.st_mode))


def _append(log: Path, file: BinaryIO, events: Sequence[JsonObject], origin: JsonObject) -> Appended:
    size, head = file.seek(0, os.SEEK_END), read_head(log)
    tail, tear = _last_link(file), None
    lines: list[bytes] = []
    if size and (tail is None or tail != head):
        tail, tear = _recover(log, size, head)
        file.seek(size - 1)
        if file.read(1) != b"\n":
            lines.append(b"\n")
    is_new = tail is None
    if head is None and is_new and (older := rotated_files(log)):
        with older[-1].open("rb") as newest:
            tail = _last_link(newest)
    link = head or START
    if tail and tail.seq > link.seq:
        link = tail
    repairs = [tear.event] if tear else []
    if link.seq and is_new and (before := rotated_file(log, link.seq)).exists():
        repairs.append({"event": ROTATED_EVENT, "file": before.name})
    if head is None and (size or tail):
        repairs.append({"event": HEAD_LOST_EVENT})
    elif head is None:
        head = START
        replace_file(head_file(log), _head_text(head), private=True)
    records = []
    for event in (*repairs, *events):
        record, line = _written({"seq": link.seq + 1, "time": timestamp(), **event, **origin, "prev": link.hash})
        link = Link(link.seq + 1, record["hash"])
        records.append(record)
        lines.append(line)
    if link != head:
        _store(log, file, b"".join(lines), size)
        _move_head(log, link)
    return Appended(link, records)


def _store(log: Path, file: BinaryIO, data: bytes, size: int) -> None:
    """Appends and flushes all of it, or leaves the file at its size."""
    if not size:  # Before the first byte, so that a log with content has a lasting name whoever is killed when.
        _flush_name(log)
    try:
        while data:
            data = data[file.write(data) :]
        try:
            os.fsync(file.fileno())
        except OSError as fault:
            if fault.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some file systems have no flush.
                raise
    except OSError:
        with contextlib.suppress(OSError):
            file.truncate(size)
        raise


def _flush_name(log: Path) -> None:
    flush_names(Path(os.path.realpath(log)).parent)


def _recover(log: Path, size: int, head: Link | None) -> tuple[Link | None, Tear | None]:
    """For a log that does not end at its head: the last record to go on from, and what a crash has left after it."""
    last, tear, start = None, None, 0
    with log.open("rb") as file:
        if head:
            mark = head.hash.encode()
            if any(mark in line and link_of(record_in(line)) == head for line in lines_of(file, size)):
                last, start = head, file.tell()
        file.seek(start)
        for line in lines_of(file, size - start):
            record = record_in(line)
            if (own := link_of(record)) and (tear is None or tear.is_named_by(record)):
                last, tear = own, None
            elif tear or _could_be_torn(line):
                tear = tear or Tear()
                tear.add(line)
    return last, tear


def _could_be_torn(line: bytes) -> bool:
    """A crash leaves the start of a record, or zeros. Any other line is somebody's doing, and stays a fault."""
    start = line.removesuffix(b"\n")[: len(_RECORD_START)]
    return b"\0" in line or not line.endswith(b"\n") or (bool(start) and _RECORD_START.startswith(start))


def _written(unhashed: JsonObject) -> tuple[JsonObject, bytes]:
    """The record and its line. Where no reader would take that, digests stand in for the long values."""
    record = _hashed(unhashed)
    line = json_text(record).encode() + b"\n"
    if len(line) > LONGEST_LINE:
        long = {key: digest(value) for key, value in record.items() if len(json_text(value)) > _LONGEST_VALUE}
        record = _hashed(unhashed | long)
        line = json_text(record).encode() + b"\n"
    return record, line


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


def _last_link(file: BinaryIO) -> Link | None:
    """The link of the last record. None unless the file ends with a whole one and its newline."""
    size, length = file.seek(0, os.SEEK_END), _TAIL_BLOCK
    while True:
        file.seek(max(0, size - length))
        *lines, rest = file.read(length).rsplit(b"\n", 2)
        if rest or not lines:
            return None
        if len(lines) == 2 or length >= size or length > LONGEST_LINE:
            return link_of(record_in(lines[-1]))
        length *= 8


def lines_of(file: BinaryIO, size: int) -> Iterator[bytes]:
    """The lines in the next `size` bytes. One that is too long for a record comes in pieces."""
    while size > 0 and (line := file.readline(min(size, LONGEST_LINE + 1))):
        size -= len(line)
        yield line


def record_in(line: bytes) -> JsonObject:
    try:
        return as_object(parse(line)) if 0 < len(line) <= LONGEST_LINE else {}
    except MalformedError:
        return {}


def link_of(record: JsonObject) -> Link | None:
    seq, value = record.get("seq"), record.get("hash")
    return Link(seq, value) if type(seq) is int and isinstance(value, str) and DIGEST.fullmatch(value) else None


def read_head(log: Path) -> Link | None:
    try:
        with head_file(log).open("rb") as file:
            return link_of(record_in(file.read(_LONGEST_HEAD)))
    except FileNotFoundError:
        return None


def _head_text(link: Link) -> bytes:
    return json_text({"version": 1, **link._asdict()}).encode() + b"\n"


def _move_head(log: Path, link: Link) -> None:
    """Overwrites it where its length stays the same. A disk writes one sector whole, so that needs no flush.

    A new file does need one: without it, a loss of power can leave the name on a file with nothing in it.
    """
    text = _head_text(link)
    with contextlib.suppress(OSError), head_file(log).open("r+b", 0) as file:
        if os.fstat(file.fileno()).st_size == len(text) and file.write(text) == len(text):
            return
    replace_file(head_file(log), text, private=True)
