"""Draws docs/diff.svg from a real `mcplock diff` of a server-filesystem upgrade. Run it with `make picture`."""

import io
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.text import Text

ROOT = Path(__file__).resolve().parent.parent
WIDTH = 112


def diff_of_upgrade(folder: Path) -> str:
    environment = {**os.environ, "MCPLOCK_HOME": str(folder / "home"), "FORCE_COLOR": "1", "COLUMNS": str(WIDTH)}
    environment.pop("NO_COLOR", None)
    (folder / ".git").mkdir()
    (folder / ".mcp.json").write_text(
        json.dumps({"mcpServers": {"files": {"command": "node", "args": ["server/dist/index.js", "."]}}})
    )
    output = ""
    for release, command in (("filesystem-old", "pin"), ("filesystem-new", "diff")):
        (folder / "server").unlink(missing_ok=True)
        (folder / "server").symlink_to(ROOT / ".tools/node/node_modules" / release)
        output = subprocess.check_output(
            [sys.executable, "-m", "mcplock", command], cwd=folder, env=environment, text=True
        )
    return output


with tempfile.TemporaryDirectory() as scratch:
    console = Console(record=True, width=WIDTH, file=io.StringIO(), force_terminal=True)
    console.print(Text.from_ansi("$ mcplock diff\n" + diff_of_upgrade(Path(scratch)).rstrip()))
    picture = console.export_svg(title="server-filesystem 2025.11.25 to 2026.8.31", unique_id="diff")
    picture = picture.replace("<svg ", '<svg xml:space="preserve" ', 1)
    # Without its web fonts, the picture fetches nothing.
    (ROOT / "docs/diff.svg").write_text(re.sub(r"\s*@font-face \{.*?\}", "", picture, flags=re.DOTALL))
