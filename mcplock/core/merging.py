"""Merges two locks by server. What one side changed was approved there; what both changed, nobody has approved."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from mcplock.core.lock import Lock, ServerPin
from mcplock.core.release import Release


class Sides(NamedTuple):
    """The texts behind a file's conflict markers."""

    ours: str
    theirs: str
    # Only git's `diff3` style has it.
    base: str | None


class Merged(NamedTuple):
    lock: Lock
    # The servers that both sides changed, each with the release that had to give way, if one did.
    disputed: Mapping[str, Release | None]


_CONFLICT = re.compile(
    r"^<{7,}(?: [^\n]*)?\n(?P<ours>.*?)"
    r"(?:^\|{7,}(?: [^\n]*)?\n(?P<base>.*?))?"
    r"^={7,}\n(?P<theirs>.*?)^>{7,}(?: [^\n]*)?$\n?",
    re.M | re.S,
)


def sides_of(text: str) -> Sides:
    text = text.replace("\r\n", "\n")
    ours, theirs, base = (_CONFLICT.sub(rf"\g<{side}>", text) for side in Sides._fields)
    has_base = all(found["base"] is not None for found in _CONFLICT.finditer(text))
    return Sides(ours, theirs, base if has_base else None)


def merged(base: Lock, ours: Lock, theirs: Lock, launches: Mapping[str, frozenset[str]]) -> Merged:
    """Merge the locks. `launches` are those that the configs now have. An unknown `base` is empty."""
    ours, theirs, base = _under_new_ids(base, ours, theirs)
    lock, disputed = {}, {}
    for server in sorted({*ours, *theirs}):
        old, one, other = base.get(server), ours.get(server), theirs.get(server)
        changed = [side for side in (one, other) if side != old]
        if one and other and len(changed) == 2 and one.unsigned != other.unsigned:
            lock[server], disputed[server] = _disputed(old, one, other, launches.get(server, frozenset()))
        # Where one side dropped what the other changed, it stays, for `remove` to drop.
        elif kept := max(filter(None, changed or [old]), key=lambda pin: bool(pin.signature), default=None):
            lock[server] = kept
    return Merged(lock, disputed)


def _under_new_ids(base: Lock, ours: Lock, theirs: Lock) -> tuple[Lock, Lock, Lock]:
    """Apply each side's renames to the other and to the base, so that a change follows its server."""
    moves = {}
    for side, other in ((ours, theirs), (theirs, ours)):
        gone = [server for server in base if server not in side and server in other]
        for new in sorted(side.keys() - base.keys() - other.keys()):
            if old := next((each for each in gone if base[each].launches & side[new].launches), None):
                moves[old] = new
                gone.remove(old)

    def renamed(lock: Lock) -> Lock:
        # A signature is for one id.
        return {moves.get(server, server): pin.unsigned if server in moves else pin for server, pin in lock.items()}

    return renamed(ours), renamed(theirs), renamed(base)


def _disputed(
    old: ServerPin | None, one: ServerPin, other: ServerPin, launches: frozenset[str]
) -> tuple[ServerPin, Release | None]:
    """Make an entry that approves no launch, and give the release that it could not keep.

    Its tools are there for a review to compare with, and for the widening rules.
    """

    def rank(pin: ServerPin) -> tuple[bool, bool, list[int]]:
        version = re.findall(r"\d{1,18}", pin.release.version) if pin.release else []
        return bool(pin.release), bool(pin.launches & launches), list(map(int, version))

    sides = sorted((one, other), key=rank, reverse=True)
    tools = next((pin for pin in sides if not old or pin.main.surface != old.main.surface), sides[0]).main
    moved = [pin.release for pin in sides if not old or pin.release != old.release] or [one.release]
    lost = moved[-1] if moved[-1] != moved[0] else None
    # Only the grants that both approved stay.
    sandboxes = [pin.sandbox for pin in sides if pin.sandbox is not None]
    sandbox = frozenset.intersection(*sandboxes) if sandboxes else None
    return ServerPin((tools._replace(launches=frozenset()),), moved[0], sandbox=sandbox), lost
