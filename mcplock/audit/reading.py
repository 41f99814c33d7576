"""Reads the audit log and its rotated files as one, and checks the chain."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from mcplock.audit.log import (
    HEAD_LOST_EVENT,
    ROTATED_EVENT,
    START,
    Link,
    Tear,
    head_file,
    lines_of,
    link_of,
    read_head,
    record_in,
    rotated_files,
)
from mcplock.core.digests import digest
from mcplock.core.errors import MalformedError, StoreError, cause_of
from mcplock.core.jsontext import JsonObject
from mcplock.system.files import exclusive, is_present

_MOST_FAULTS = 1000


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


class _Progress(NamedTuple):
    link: Link = START
    records: int = 0
    first: int | None = None
    head_seen: bool = False
    oldest_missing: bool = False


class _Damage(NamedTuple):
    """A line that is no record, and how far the check had come. It goes back there if a record names the tear."""

    place: str
    tear: Tear
    progress: _Progress
    faults: int
    notes: int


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
            yield from _numbered(path.name, file, os.fstat(file.fileno()).st_size)
    if current:
        yield from _numbered("", current, size)


def _numbered(name: str, file: BinaryIO, size: int) -> Iterator[_Line]:
    number = 1
    for data in lines_of(file, size):
        yield _Line(name, number, data)
        number += data.endswith(b"\n")


def records(log: Path) -> Iterator[JsonObject]:
    """Every line as a record; an empty one where a line is not a record."""
    with _snapshot(log) as (_, _, lines):
        yield from (record_in(line.data) for line in lines)


def check_chain(log: Path, kept_from: int = 1) -> ChainCheck:
    """The records before `kept_from` may be gone."""
    faults: list[str] = []
    notes: list[str] = []
    at, last_broken = _Progress(), None
    # The first and the latest that no record has named yet.
    damages: list[_Damage] = []
    with _snapshot(log) as (head, files, lines):
        for line in lines:
            if len(faults) >= _MOST_FAULTS:
                notes.append(f"the check stopped at {line.place}, after {_MOST_FAULTS:,} faults")
                return ChainCheck(at.records, at.link.hash, faults, notes, at.first, len(files))
            record = record_in(line.data)
            own = link_of(record)
            if own and (named := next((each for each in damages if each.tear.is_named_by(record)), None)):
                del faults[named.faults :], notes[named.notes :], damages[damages.index(named) :]
                notes.append(f"{named.place}: a record torn by a crash; the chain goes on after it")
                at = named.progress
            if own is None:
                damages[1:] = [_Damage(line.place, Tear(), at, len(faults), len(notes))]
                faults.append(f"{line.place}: not an audit record")
            for damage in damages:
                damage.tear.add(line.data)
            last_broken = None if own else line.place
            if own is None:
                continue
            if at.first is None and own.seq > 1 and (own.seq <= kept_from or record.get("event") == ROTATED_EVENT):
                gone = Link(own.seq - 1, str(record.get("prev")))
                at = at._replace(link=gone, oldest_missing=own.seq > kept_from)
                if at.oldest_missing:
                    faults.append(f"records {kept_from} to {gone.seq} are missing: the oldest files were removed")
                else:
                    notes.append(f"records 1 to {gone.seq} are gone and were not checked; they ended at {gone.hash}")
            if fault := _record_fault(record, own, at.link, files):
                faults.append(f"{line.place}: {fault}")
            first = own.seq if at.first is None else at.first
            at = _Progress(own, at.records + 1, first, at.head_seen or own == head, at.oldest_missing)
    if last_broken:
        faults[-1] = f"{last_broken}: the last record is torn or cut off"
    if head is None and (at.records or last_broken):
        faults.append(f"{head_file(log).name} is missing or damaged, so records may have been cut off the end")
    elif head and head.seq > at.link.seq:
        faults.append(f"the log is cut off: it ends at record {at.link.seq}, but the head is record {head.seq}")
    elif head and head != START and not at.head_seen:
        faults.append(f"record {head.seq} is not the one that the head names")
    only_oldest = at.oldest_missing and len(faults) == 1
    return ChainCheck(at.records, at.link.hash, faults, notes, at.first, len(files), only_oldest)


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
