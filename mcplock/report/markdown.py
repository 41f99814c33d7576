"""Markdown for a pull request comment or a job summary."""

import re
from collections.abc import Iterable

from mcplock.report.terminal import Line, plain


def fenced(title: str, lines: Iterable[Line]) -> str:
    """Server text goes in a code block, behind a fence longer than any that it could write."""
    body = "".join(plain(line) + "\n" for line in lines)
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", body)), default=0))
    return f"### {title}\n\n{fence}text\n{body}{fence}\n"
