"""Folds an upgrade's findings into rows, and orders them so that many of one sort push no other off the screen."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar, get_args

from mcplock.review.abilities import ABILITIES
from mcplock.review.addresses import ADDRESSES, Kind
from mcplock.review.comparison import Finding

T = TypeVar("T")
# Findings that share a line of the report.
Row = Sequence[Finding]

_FOLD_FROM = 4
_GRAVEST: tuple[Kind, ...] = ("startup", "script", "programs", "email", "credentials", "provenance", "publisher")
# Much honest code does these, so beyond the first few they give way to all others.
_COMMON: tuple[Kind, ...] = ("network", "eval", "native")
_FEW = 3


def rows_of(findings: Sequence[Finding], *, folded: bool) -> list[Row]:
    """Fold the many addresses of one file, and a publisher that several packages share."""
    groups: dict[object, list[Finding]] = {}
    for each in findings:
        key = (each.kind, each.package, each.file) if each.file else (each.kind, each.value)
        groups.setdefault(key, []).append(each)
    rows: list[Row] = []
    for group in groups.values():
        if folded and len(group) >= _FOLD_FROM and (group[0].kind in ADDRESSES or not group[0].file):
            rows.append(_in_turns(group, _site))
        else:
            rows += [[each] for each in group]
    return rows


def by_claim_to_room(rows: Sequence[Row], own: str) -> list[Row]:
    """Let kinds take turns, and in each the packages, and in each the domains. The server's own have a head start."""
    rows = _in_turns(rows, lambda row: (row[0].package, _site(row[0])))
    rows = _in_turns(rows, lambda row: (row[0].package, row[0].kind))
    rows = _in_turns(rows, lambda row: row[0].kind)
    seen: Counter[object] = Counter()

    def rank(row: Row) -> int:
        kind, is_own = row[0].kind, row[0].package == own
        seen[group := (is_own, kind) if is_own else kind in _COMMON] += 1
        if is_own and seen[group] <= _FEW:
            return 0
        return 2 if kind in _COMMON and seen[group] > _FEW else 1

    return sorted(rows, key=rank)


def in_reading_order(rows: Iterable[Row], own: str) -> list[Row]:
    """Put the server's own first, then the gravest kinds, and addresses before abilities."""

    def place(row: Row) -> tuple[object, ...]:
        kind, package = row[0].kind, row[0].package
        return package != own, kind not in _GRAVEST, kind in ABILITIES, package, get_args(Kind).index(kind)

    return sorted(rows, key=place)


def _in_turns(items: Iterable[T], group_of: Callable[[T], object]) -> list[T]:
    """Give the first of each group, then the second of each, and so on."""
    seen: Counter[object] = Counter()

    def turn(item: T) -> int:
        seen[group := group_of(item)] += 1
        return seen[group]

    return sorted(items, key=turn)


def _site(finding: Finding) -> object:
    """Give what the addresses of one domain share."""
    return finding.kind, *finding.value.rpartition("@")[2].split(".")[-2:]
