"""Limits on what the guard keeps for a client: how many things, and how much memory they take together."""

from collections.abc import Hashable

from mcplock.core.jsonsize import parsed_size

MIB = 1024 * 1024

# An ordinary request is smaller. Only their number limits those, so that a few large ones shut no others out.
_SMALL = 8 * 1024


def cost_of(message: bytes) -> int:
    """The memory that a message takes, both as it came and parsed."""
    return len(message) + parsed_size(message)


class Room:
    """Counts what is kept against a limit. One thing alone may be as large as any message."""

    def __init__(self, most: int, most_bytes: int, what: str) -> None:
        self.limit = f"{most:,} {what}, or {most_bytes // MIB} MiB of them"
        self._most, self._most_bytes = most, most_bytes
        self._costs: dict[Hashable, int] = {}
        self._used = 0

    @property
    def is_full(self) -> bool:
        return len(self._costs) >= self._most or self._used >= self._most_bytes

    def admits(self, cost: int) -> bool:
        return not self.is_full or (cost <= _SMALL and len(self._costs) < self._most)

    def take(self, key: Hashable, cost: int) -> None:
        self._used += cost - self._costs.get(key, 0)
        self._costs[key] = cost

    def release(self, key: Hashable) -> None:
        self._used -= self._costs.pop(key, 0)
