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
    """Checks that every record follows from the one before it, up to the head. Those before `kept_from` may be gone."""
    with _snapshot(log) as (head, files, lines):
        walk = _Walk(head, files, kept_from)
        for line in lines:
            if len(walk.faults) >= _MOST_FAULTS:
                walk.notes.append(f"the check stopped at {line.place}, after {_MOST_FAULTS:,} faults")
                break
            walk.take(line)
        else:
            walk.check_end(head_file(log).name)
    at = walk.at
    only_oldest = at.oldest_missing and len(walk.faults) == 1
    return ChainCheck(at.records, at.link.hash, walk.faults, walk.notes, at.first, len(files), only_oldest)


class _Walk:
    """A check of the chain, one line at a time."""

    def __init__(self, head: Link | None, files: Sequence[Path], kept_from: int) -> None:
        self._head, self._files, self._kept_from = head, files, kept_from
        self.at = _Progress()
        self.faults: list[str] = []
        self.notes: list[str] = []
        # The first and the latest that no record has named yet.
        self._damages: list[_Damage] = []
        # The place of the latest line, if that is no record.
        self._broken_end: str | None = None

    def take(self, line: _Line) -> None:
        record = record_in(line.data)
        if own := link_of(record):
            self._forgive_tear_named_by(record)
            self._start_after_removed_files(record, own)
            self._follow(record, own, line)
            self._broken_end = None
        else:
            self._damages[1:] = [_Damage(line.place, Tear(), self.at, len(self.faults), len(self.notes))]
            self.faults.append(f"{line.place}: not an audit record")
            self._broken_end = line.place
        for damage in self._damages:
            damage.tear.add(line.data)

    def check_end(self, head_name: str) -> None:
        head, at = self._head, self.at
        if self._broken_end:
            self.faults[-1] = f"{self._broken_end}: the last record is torn or cut off"
        if head is None:
            if at.records or self._broken_end:
                self.faults.append(f"{head_name} is missing or damaged, so records may have been cut off the end")
        elif head.seq > at.link.seq:
            self.faults.append(
                f"the log is cut off: it ends at record {at.link.seq}, but the head is record {head.seq}"
            )
        elif head != START and not at.head_seen:
            self.faults.append(f"record {head.seq} is not the one that the head names")

    def _forgive_tear_named_by(self, record: JsonObject) -> None:
        for index, damage in enumerate(self._damages):
            if damage.tear.is_named_by(record):
                del self.faults[damage.faults :], self.notes[damage.notes :], self._damages[index:]
                self.notes.append(f"{damage.place}: a record torn by a crash; the chain goes on after it")
                self.at = damage.progress
                return

    def _start_after_removed_files(self, record: JsonObject, own: Link) -> None:
        is_late_start = self.at.first is None and own.seq > 1
        is_allowed = own.seq <= self._kept_from
        if not is_late_start or not (is_allowed or record.get("event") == ROTATED_EVENT):
            return
        gone = Link(own.seq - 1, str(record.get("prev")))
        self.at = self.at._replace(link=gone, oldest_missing=not is_allowed)
        if is_allowed:
            self.notes.append(f"records 1 to {gone.seq} are gone and were not checked; they ended at {gone.hash}")
        else:
            self.faults.append(f"records {self._kept_from} to {gone.seq} are missing: the oldest files were removed")

    def _follow(self, record: JsonObject, own: Link, line: _Line) -> None:
        at = self.at
        if fault := _record_fault(record, own, at.link, self._files):
            self.faults.append(f"{line.place}: {fault}")
        first = own.seq if at.first is None else at.first
        self.at = _Progress(own, at.records + 1, first, at.head_seen or own == self._head, at.oldest_missing)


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
