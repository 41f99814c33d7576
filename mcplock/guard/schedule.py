"""When the guard must look at a server again."""

import math
from collections.abc import Iterable

from mcplock.core.errors import ServerError
from mcplock.core.protocol import ListKind

_QUIET_GAP = 0.2
_AGREEING_LOOKS = 2
_MOST_LOOKS = 8


class Schedule:
    def __init__(self, recheck: float) -> None:
        self.recheck = recheck
        # Lists that the server says have changed.
        self.announced: set[ListKind] = set()
        self._looked_at: dict[ListKind, float] = {}
        self._last_start = -math.inf
        self._looks = self._agreeing = 0
        self._repeating = self._lasting = False

    def is_fresh(self, kind: ListKind, now: float) -> bool:
        return not self.announced and now - self._looked_at.get(kind, -math.inf) < self.recheck

    def wants_look(self, now: float) -> bool:
        """With nobody waiting, a flood of notices gets a few looks a second at most."""
        return bool(self.announced) and now - self._last_start >= _QUIET_GAP

    def expire(self) -> None:
        """No look so far stays fresh, nor the one under way."""
        self._looked_at.clear()
        self._lasting = False

    def start_look(self, now: float) -> set[ListKind]:
        if not self._repeating:
            self._looks = self._agreeing = 0
        self._repeating, self._lasting = False, True
        announced, self.announced, self._last_start = self.announced, set(), now
        return announced

    def end_look(self, kinds: Iterable[ListKind]) -> None:
        if self._lasting:
            self._looked_at.update(dict.fromkeys(kinds, self._last_start))

    def must_look_again(self, *, found_change: bool) -> bool:
        """A look that a notice overtook proves nothing, until a server that always announces has held still."""
        self._looks += 1
        self._agreeing = 0 if found_change or self._looks == 1 else self._agreeing + 1
        if not self.announced or self._agreeing >= _AGREEING_LOOKS:
            return False
        if self._looks >= _MOST_LOOKS:
            raise ServerError(f"changed its lists during each of {_MOST_LOOKS} readings", "try again when it settles")
        self._repeating = True
        return True
