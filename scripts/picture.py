"""Draws docs/diff.svg from a real `mcplock diff --upgrade`. Run it with `make picture`, on Linux."""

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
PACKAGE, SINCE = "@modelcontextprotocol/server-memory", "2025-12-01"


def diff_of_upgrade(folder: Path) -> str:
    environment = {**os.environ, "MCPLOCK_HOME": str(folder / "home"), "FORCE_COLOR": "1", "COLUMNS": str(WIDTH)}
    environment.pop("NO_COLOR", None)
    (folder / ".git").mkdir()
    (folder / ".mcp.json").write_text(
        json.dumps({"mcpServers": {"memory": {"command": "npx", "args": ["-y", PACKAGE]}}})
    )
    mcplock = [sys.executable, "-P", str(ROOT / "benchmarks/no_network.py")]
    subprocess.check_output([*mcplock, "pin", "--as-of", SINCE, "--yes"], cwd=folder, env=environment)
    return subprocess.check_output([*mcplock, "diff", "--upgrade"], cwd=folder, env=environment, text=True)


with tempfile.TemporaryDirectory() as scratch:
    console = Console(record=True, width=WIDTH, file=io.StringIO(), force_terminal=True)
    console.print(Text.from_ansi("$ mcplock diff --upgrade\n" + diff_of_upgrade(Path(scratch)).rstrip()))
    picture = console.export_svg(title=f"server-memory, locked on {SINCE}", unique_id="diff")
    picture = picture.replace("<svg ", '<svg xml:space="preserve" ', 1)
    # Without its web fonts, the picture fetches nothing.
    (ROOT / "docs/diff.svg").write_text(re.sub(r"\s*@font-face \{.*?\}", "", picture, flags=re.DOTALL))
