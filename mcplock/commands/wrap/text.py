"""The edit that `wrap --dry-run` would make. Configs hold secrets, so only changed lines are shown, masked."""

import difflib
import re
from collections.abc import Iterator, Sequence

from mcplock.core.launch import Declaration, Launch
from mcplock.core.masking import MASK, Secrets, masked_tokens, secrets_in
from mcplock.report.terminal import Line, Styled

_STASHED = re.compile(r"""(MCPLOCK_REMOTE"?\s*[:=]\s*)(?:"(?:[^"\\]|\\.)*"|.*)""")


def edit_lines(before: str, after: str, declarations: Sequence[Declaration]) -> Iterator[Line]:
    """Show the changed lines, masked. `declarations` are all of the file's, since one line may hold several."""
    secrets = _secrets([declaration.launch for declaration in declarations if declaration.launch])
    for line in list(difflib.unified_diff(before.splitlines(), after.splitlines(), lineterm="", n=0))[2:]:
        shown = masked_tokens(secrets.mask_all(_STASHED.sub(rf'\1"{MASK}"', line))).expandtabs(4)
        yield ["  ", Styled(shown, {"+": "green", "-": "red"}.get(line[:1], "dim"))]


def _secrets(launches: Sequence[Launch]) -> Secrets:
    named, words = [], []
    for launch in launches:
        values = {**launch.env, **launch.headers, "secret": launch.oauth.client_secret}
        named += [(name, value) for name, value in values.items() if value]
        words += ["", *launch.words, launch.url]
    return secrets_in(named, words)
