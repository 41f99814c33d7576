"""Reads the audit log and its rotated files as one, and checks the chain."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from mcplock.core.digests import digest, digest_bytes
from mcplock.core.errors import MalformedError, StoreError, cause_of
from mcplock.core.jsontext import JsonObject
from mcplock.store.audit import (
    HEAD_LOST_EVENT,
    ROTATED_EVENT,
    START,
    TORN_EVENT,
    Link,
    head_file,
    link_of,
    read_head,
    record_in,
    rotated_files,
)
from mcplock.system.files import exclusive, is_present


class ChainCheck(NamedTuple):
    records: int
    head: str
    faults: list[str]
    notes: list[str]
    # The number of the oldest record that is there.
    first: int | None = None
    files: int = 0
    # Whether the only fault is that the oldest files are gone.
    only_oldest_missing: bool = False


class _Line(NamedTuple):
    # Empty for the current file.
    file: str
    number: int
    data: bytes

    @property
    def place(self) -> str:
        return f"{self.file} line {self.number}".lstrip()


def exists(log: Path) -> bool:
    with contextlib.suppress(OSError):
        return is_present(log) or is_present(head_file(log)) or bool(rotated_files(log))
    return False


@contextlib.contextmanager
def _snapshot(log: Path) -> Iterator[tuple[Link | None, list[Path], Iterator[_Line]]]:
    """The head, the files and their lines as they were at one moment, without keeping writers waiting."""
    try:
        with contextlib.ExitStack() as stack:
            with exclusive(log):  # Opened under the lock, since it may be renamed right after.
                head, older = read_head(log), rotated_files(log)
                size = log.stat().st_size if log.exists() else 0
                file = stack.enter_context(log.open("rb")) if size else None
            yield head, [*older, log] if file else older, _lines(older, file, size)
    except OSError as fault:
        name = fault.filename or log
        raise StoreError(f"cannot read the audit log {name}: {cause_of(fault)}", "check --audit-log") from None


def _lines(older: Sequence[Path], current: BinaryIO | None, size: int) -> Iterator[_Line]:
    for path in older:
        with path.open("rb") as file:
            yield from (_Line(path.name, number, data) for number, data in enumerate(file, start=1))
    number = 0
    while current and size > 0 and (data := current.readline(size)):
        size, number = size - len(data), number + 1
        yield _Line("", number, data)


def records(log: Path) -> Iterator[JsonObject]:
    """Every line as a record; an empty one where a line is not a record."""
    with _snapshot(log) as (_, _, lines):
        yield from (record_in(line.data) for line in lines)


def check_chain(log: Path, kept_from: int = 1) -> ChainCheck:
    """The records before `kept_from` may be gone."""
    faults: list[str] = []
    notes: list[str] = []
    link, count, first, head_seen, oldest_missing = START, 0, None, False, False
    broken: _Line | None = None
    with _snapshot(log) as (head, files, lines):
        for line in lines:
            record = record_in(line.data)
            if broken and _is_repair(record, broken):
                notes.append(f"{broken.place}: a record torn by a crash; the chain goes on after it")
            elif broken:
                faults.append(f"{broken.place}: not an audit record")
            if (own := link_of(record)) is None:
                broken = line
                continue
            broken = None
            if first is None and own.seq > 1 and (own.seq <= kept_from or record.get("event") == ROTATED_EVENT):
                link, oldest_missing = Link(own.seq - 1, str(record.get("prev"))), own.seq > kept_from
                if oldest_missing:
                    faults.append(f"records {kept_from} to {link.seq} are missing: the oldest files were removed")
                else:
                    notes.append(f"records 1 to {link.seq} are gone and were not checked; they ended at {link.hash}")
            if fault := _record_fault(record, own, link, files):
                faults.append(f"{line.place}: {fault}")
            link, count, head_seen = own, count + 1, head_seen or own == head
            first = own.seq if first is None else first
    if broken:
        faults.append(f"{broken.place}: the last record is torn or cut off")
    if head is None and (count or broken):
        faults.append(f"{head_file(log).name} is missing or damaged, so records may have been cut off the end")
    elif head and head.seq > link.seq:
        faults.append(f"the log is cut off: it ends at record {link.seq}, but the head is record {head.seq}")
    elif head and head != START and not head_seen:
        faults.append(f"record {head.seq} is not the one that the head names")
    return ChainCheck(count, link.hash, faults, notes, first, len(files), oldest_missing and len(faults) == 1)


def _is_repair(record: JsonObject, torn: _Line) -> bool:
    return record.get("event") == TORN_EVENT and record.get("torn") == digest_bytes(torn.data.removesuffix(b"\n"))


def _record_fault(record: JsonObject, own: Link, before: Link, files: Sequence[Path]) -> str | None:
    try:
        intact = digest({key: value for key, value in record.items() if key != "hash"}) == own.hash
    except MalformedError:
        intact = False
    if not intact:
        return f"record {own.seq} was edited"
    if own.seq != before.seq + 1:
        if record.get("event") == ROTATED_EVENT and all(path.name != record.get("file") for path in files):
            return f"record {own.seq} follows record {before.seq}: {record.get('file')} is missing"
        return f"record {own.seq} follows record {before.seq}: records were dropped or reordered"
    if record.get("prev") != before.hash:
        return f"record {own.seq} does not follow from the record before it"
    if record.get("event") == HEAD_LOST_EVENT:
        return f"the head was missing before record {own.seq}, so earlier records may have been cut off"
    return None
