"""What this user's machine remembers about a server, keyed by lock path and id."""

import contextlib
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

from mcplock.core.digests import bare, digest_bytes
from mcplock.core.errors import StoreError, cause_of
from mcplock.core.jsontext import JsonObject
from mcplock.core.launch import Declaration, Target
from mcplock.core.lock import ServerPin, Variant
from mcplock.core.masking import MaskedText, Secrets
from mcplock.core.surface import Reading
from mcplock.store.lockfile import DamageError, pin_from, pin_table, variant_from, variant_table
from mcplock.system import native
from mcplock.system.clock import timestamp
from mcplock.system.files import exclusive, is_present, make_private_folder, replace_file
from mcplock.system.folders import state_folder, state_folders

VERSION = 1

T = TypeVar("T")


class Baseline(NamedTuple):
    """What an unpinned server offered at its first use on this machine."""

    pin: ServerPin
    tools_only: bool


class LastReading(NamedTuple):
    """A guard's last reading."""

    reading: Reading
    launch_digest: str | None
    outcome: str
    time: str
    # How often the server had been pinned here by then. None in a reading that has only its time to go by.
    pins: int | None = None


class LastPin(NamedTuple):
    """When a server was last pinned. A clock can be wrong, so what came after that is told by the count."""

    number: int = 0
    time: str = ""

    def precedes(self, seen: LastReading) -> bool:
        return seen.time > self.time if seen.pins is None else seen.pins >= self.number


def load(path: Path, decode: Callable[[JsonObject], T]) -> T | None:
    """Read a stored document, or None if there is none. One that `decode` cannot take is damaged."""
    if not is_present(path):
        return None
    try:
        document = json.loads(native.when_free(path.read_bytes))
        if document["version"] > VERSION:
            raise StoreError(f"{path} was written by a newer mcplock", "upgrade mcplock")
        return decode(document)
    except OSError as fault:
        if not is_present(path):
            return None
        hint = "check the permissions of it and its folders, and any link on the way"
        raise StoreError(f"cannot read {path}: {cause_of(fault)}", hint) from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, DamageError):
        raise StoreError(f"{path} is damaged", "delete that file") from None


def save(path: Path, document: JsonObject) -> None:
    try:
        make_private_folder(path.parent)
        replace_file(path, json.dumps({"version": VERSION, **document}).encode() + b"\n", private=True)
    except OSError as fault:
        raise unwritable(path, fault) from None


def unwritable(path: Path, fault: OSError) -> StoreError:
    return StoreError(f"cannot write {path}: {cause_of(fault)}", "make it writable, or set MCPLOCK_HOME")


@contextlib.contextmanager
def _updating(path: Path) -> Iterator[None]:
    try:
        make_private_folder(path.parent)
        with exclusive(path):
            yield
    except OSError as fault:
        raise unwritable(path, fault) from None


def _start_note(target: Target, declaration: Declaration) -> Path:
    own_env = declaration.launch.env if declaration.launch else {}
    what = json.dumps([target.argv, target.cwd, sorted(own_env.items())])
    return state_folder() / "started" / bare(digest_bytes(what.encode()))


def was_started(target: Target, declaration: Declaration) -> bool:
    return os.path.exists(_start_note(target, declaration))


def note_start(target: Target, declaration: Declaration) -> None:
    """Remember that this launch was started here. If that fails, `trust` only asks again."""
    with contextlib.suppress(OSError):
        note = _start_note(target, declaration)
        make_private_folder(note.parent)
        note.touch(mode=0o600)


class ServerState:
    def __init__(self, lock_path: Path, server: str) -> None:
        self.name = bare(digest_bytes(json.dumps([os.path.realpath(lock_path), server]).encode()))
        self._name = f"{self.name}.json"

    def file(self, kind: str) -> Path:
        return state_folder() / kind / self._name

    def files(self, kind: str) -> list[Path]:
        """`file`, and its like wherever else this user's state may be."""
        return [folder / kind / self._name for folder in state_folders()]

    def load_all(self, kind: str, decode: Callable[[JsonObject], T]) -> Iterator[T]:
        for path in self.files(kind):
            if (stored := load(path, decode)) is not None:
                yield stored

    def forget(self, kind: str) -> None:
        for path in self.files(kind):
            with contextlib.suppress(OSError):
                path.unlink()

    def baseline(self) -> Baseline | None:
        found = self.load_all("baselines", lambda it: Baseline(pin_from(it["entry"], ()), bool(it.get("toolsOnly"))))
        return next(found, None)

    def record_baseline(self, new: Baseline) -> bool:
        """Store a baseline, and say whether it is the first. One that exists only gets the parts that it lacks."""
        path = self.file("baselines")
        with _updating(path):
            old = self.baseline()
            if old is None or (old.tools_only and not new.tools_only):
                pin = new.pin.with_tools_of(old.pin) if old else new.pin
                save(path, {"time": timestamp(), "entry": pin_table(pin), "toolsOnly": new.tools_only})
        return old is None

    def record_pin(self) -> None:
        """Note a pin. It replaces the baseline, and a shut guard learns that a person has decided."""
        self.forget("baselines")
        self.forget("undecided")
        number = 0
        with contextlib.suppress(StoreError):  # A damaged file is replaced.
            number = self.last_pin().number
            number = max([number, *(each.pins or 0 for each in self.readings())])
        save(self.file("approvals"), {"time": timestamp(), "count": number + 1})

    def last_pin(self) -> LastPin:
        """When a person last pinned it here."""
        found = self.load_all("approvals", lambda it: LastPin(int(it.get("count", 0)), str(it["time"])))
        return max(found, default=LastPin())

    def readings(self) -> list[LastReading]:
        """Guards' last reading, after any earlier ones that no pin has followed. Oldest first."""
        ordered: list[LastReading] = []
        for kind in ("undecided", "seen"):
            found = self.load_all(kind, _reading_from)
            ordered += sorted(found, key=lambda each: (each.pins is not None, each.pins, each.time))
        if len(ordered) < 2:
            return ordered
        return [*filter(self.last_pin().precedes, ordered[:-1]), ordered[-1]]

    def record_reading(self, new: LastReading, secrets: Secrets, gravity: Callable[[LastReading], int]) -> None:
        """Store a guard's reading. An earlier one that is graver is kept beside it, until a person decides."""
        with _updating(self.file("seen")):
            earlier = []
            with contextlib.suppress(StoreError):  # A damaged one is replaced.
                last_pin = self.last_pin()
                new = new._replace(pins=last_pin.number)
                earlier = list(filter(last_pin.precedes, self.readings()))
            gravest = max(reversed([*earlier, new]), key=gravity) if earlier else new
            for undecided, seen in zip(self.files("undecided"), self.files("seen"), strict=True):
                if gravest is new:
                    undecided.unlink(missing_ok=True)
                else:
                    save(undecided, _reading_table(gravest, secrets))
                save(seen, _reading_table(new, secrets))


def _reading_from(document: JsonObject) -> LastReading:
    masked = {digest: MaskedText(text.encode()) for digest, text in document.get("masked", {}).items()}
    texts: dict[str, bytes] = {digest: text for digest, text in masked.items() if text.is_json()}
    texts |= {digest_bytes(text.encode()): text.encode() for text in document["texts"]}
    reading = Reading(variant_from(document["form"], ()).surface, texts)
    pins = None if document.get("pins") is None else int(document["pins"])
    return LastReading(reading, document["launch"], str(document["outcome"]), str(document["time"]), pins)


def _reading_table(seen: LastReading, secrets: Secrets) -> JsonObject:
    texts = secrets.for_storage(seen.reading.texts)
    return {
        "time": seen.time,
        "pins": seen.pins,
        "launch": seen.launch_digest,
        "outcome": seen.outcome,
        "form": variant_table(Variant(seen.reading.surface, frozenset())),
        "texts": [text.decode() for text in texts.values() if not isinstance(text, MaskedText)],
        "masked": {digest: text.decode() for digest, text in texts.items() if isinstance(text, MaskedText)},
    }
