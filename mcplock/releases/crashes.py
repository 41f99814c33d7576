"""What to try when a release ends although its launcher's copy may not: mcplock installs it in another way."""

import contextlib
import shlex
from datetime import UTC

from mcplock.core.errors import SERVER_ID, ServerError
from mcplock.core.release import Tree
from mcplock.releases.manager import Manager


def scripts_hint(tree: Tree, flag: str = "--release") -> str | None:
    """Says how to allow the install scripts that were left out, if any were."""
    if not tree.scripts_off:
        return None
    names = sorted(tree.scripts_off)
    flags = shlex.join(word for name in names for word in ("--allow-scripts", name))
    return (
        f"the install script of {', '.join(names)} was not run; "
        f"if it needs that, review it with `mcplock diff {SERVER_ID} {flag} {flags}`"
    )


def new_tree_hint(tree: Tree, manager: Manager, flag: str) -> str | None:
    """Says what to try for a tree that has never been seen to work. It asks the registry."""
    hints = [scripts_hint(tree, flag)]
    if len(tree.packages) > 1:
        day = "DATE"
        with contextlib.suppress(ServerError):
            if published := manager.published(tree.release.name, tree.release.version):
                day = published.astimezone(UTC).date().isoformat()
        command = f"mcplock diff {SERVER_ID} {flag} --as-of {day}"
        hints.append(f"if newer dependencies broke it, try those of the day it was published: `{command}`")
    return "; ".join(filter(None, hints)) or None
