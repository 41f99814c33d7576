"""Where the values of a parsed file stand in its text. One shape serves JSON, TOML and YAML."""

from functools import lru_cache
from itertools import accumulate

Key = str | int
KeyPath = tuple[Key, ...]

_BLOCK = 16 * 1024


class Span:
    """A value runs from `start` to `end`. `key_start` is where its key begins, or `start` if it has none."""

    __slots__ = ("bracketed", "children", "end", "key_start", "repeated", "start")

    def __init__(self, start: int, end: int, key_start: int, *, bracketed: bool = True) -> None:
        self.start, self.end, self.key_start = start, end, key_start
        self.children: dict[Key, Span] = {}
        self.repeated: list[tuple[str, int]] = []
        # True between brackets, where commas part the children; false where lines do.
        self.bracketed = bracketed

    def at(self, path: KeyPath) -> "Span":
        """The span at the path or, failing that, the nearest above it."""
        span = self
        for key in path:
            if key not in span.children:
                break
            span = span.children[key]
        return span

    def first_repeat(self) -> tuple[str, int] | None:
        """A key that stands twice, here or in an object just below, and where."""
        return next((repeat for span in (self, *self.children.values()) for repeat in span.repeated), None)


class SyntaxFault(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line
        self.cause = cause


def line_at(text: str, offset: int) -> int:
    """The line of an offset. Lines end at CR only where no LF comes before it."""
    block = min(offset, len(text)) // _BLOCK
    counts = (_ends_before_blocks(text, end)[block] + text.count(end, block * _BLOCK, offset) for end in "\n\r")
    return next((count for count in counts if count), 0) + 1


@lru_cache(maxsize=2)
def _ends_before_blocks(text: str, end: str) -> list[int]:
    """Each declaration asks for its line, and must not count from the top of a large file."""
    return list(accumulate((text.count(end, at, at + _BLOCK) for at in range(0, len(text), _BLOCK)), initial=0))
