"""Shows an edit to a config before it is made."""

import difflib
import re
from collections.abc import Iterator, Sequence

from mcplock.core.launch import Declaration
from mcplock.core.masking import MASK, masked_tokens, secrets_in
from mcplock.report.terminal import Line, Styled

_STASHED = re.compile(r"""(MCPLOCK_REMOTE"?\s*[:=]\s*)(?:"(?:[^"\\]|\\.)*"|.*)""")


def edit_lines(before: str, after: str, declarations: Sequence[Declaration]) -> Iterator[Line]:
    """Show only the changed lines, with secrets masked. One line may hold several of the file's `declarations`."""
    named, words = [], []
    for launch in (each.launch for each in declarations if each.launch):
        values = {**launch.env, **launch.headers, "secret": launch.oauth.client_secret}
        named += [(name, value) for name, value in values.items() if value]
        words += ["", *launch.words, launch.url]
    secrets = secrets_in(named, words)
    for line in list(difflib.unified_diff(before.splitlines(), after.splitlines(), lineterm="", n=0))[2:]:
        shown = masked_tokens(secrets.mask_all(_STASHED.sub(rf'\1"{MASK}"', line))).expandtabs(4)
        yield ["  ", Styled(shown, {"+": "green", "-": "red"}.get(line[:1], "dim"))]
