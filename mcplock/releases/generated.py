"""The code that a server makes for itself as it starts, such as a helper that it unpacks.

It is known by what appeared while mcplock read an install that it had just checked. Such a reading calls no tool, so
only the locked code can have made it.
"""

import contextlib
import json
import re
from collections.abc import Iterable
from pathlib import Path

from mcplock.releases.manifest import content_of
from mcplock.system.files import replace_file

# In an install's home, since every attempt there holds the same code.
_RECORD = "generated.json"
_BYTECODE = r"__pycache__/([^/.]+)\.[^/]+\.pyc$"


def record_generated(folder: Path, names: Iterable[str]) -> None:
    """Accepts those files of the install as they are now."""
    known = _recorded(folder)
    found = {name: content_of(folder / name) for name in names if not re.search(_BYTECODE, name)}
    if known | found != known:
        replace_file(folder.parent / _RECORD, json.dumps(known | found).encode(), private=True)


def generated_among(folder: Path, names: Iterable[str]) -> set[str]:
    """Picks the names whose files are still as a reading left them."""
    known = _recorded(folder)
    return {name for name in names if name in known and content_of(folder / name) == known[name]}


def bytecode_of(modules: set[str], names: Iterable[str]) -> set[str]:
    """Those of `names` that Python compiles from the `modules`."""
    return {name for name in names if re.sub(_BYTECODE, r"\1.py", name) in modules} - modules


def _recorded(folder: Path) -> dict[str, str]:
    with contextlib.suppress(FileNotFoundError, ValueError, TypeError):
        return dict(json.loads((folder.parent / _RECORD).read_bytes()))
    return {}
