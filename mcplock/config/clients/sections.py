"""A user's file may declare one id in the sections of several folders, each for a server with a login of its own."""

import os
from collections.abc import Sequence
from pathlib import Path

from mcplock.config.clients.locations import repository_of
from mcplock.core.launch import Declaration


def meant_in(folder: Path, declarations: Sequence[Declaration]) -> list[Declaration]:
    """Of one id's declarations, those in the section for this folder.

    Without such a section it is all of them, with the sections of other folders last.
    """
    sections = [each for each in declarations if each.scope == "folder"]
    if not sections:
        return list(declarations)
    start = Path(os.path.realpath(folder))
    for place in (repository_of(start), start):
        if here := [each for each in sections if Path(os.path.realpath(each.workspace)) == place]:
            return here
    return [*(each for each in declarations if each.scope != "folder"), *sections]
