"""Which declarations a client considers in a folder, and which of those lose to another of the same id."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from mcplock.config.clients.dialects import DIALECT_BY_KEY
from mcplock.config.clients.tables import laid_over
from mcplock.core.launch import Declaration


class Effective(NamedTuple):
    # Where the client merges, with what this one takes over from those that it shadows.
    declaration: Declaration
    # The declaration that the client takes in its place.
    shadowed_by: Declaration | None = None


def effective(declarations: Iterable[Declaration], folder: Path, repository: Path | None = None) -> list[Effective]:
    """`declarations` are the project's and the user's together, each in the order in which they were read.

    `repository` is the top of the folder's main work tree, if that is another folder.
    """
    considered = [each for each in declarations if each.scope != "folder" or each.workspace == (repository or folder)]
    rivals: dict[tuple[str, str], list[Declaration]] = {}
    for each in considered:
        rivals.setdefault((each.client, each.name), []).append(each)
    return [_outcome(each, rivals[each.client, each.name]) for each in considered]


def _outcome(declaration: Declaration, rivals: list[Declaration]) -> Effective:
    dialect = DIALECT_BY_KEY[declaration.client]
    ranked = [
        rival
        for scope in reversed(dialect.precedence)
        for rival in rivals
        if rival.scope == scope and (rival is declaration or rival.off != "disabled" or scope not in dialect.gives_way)
    ]
    if declaration.scope not in dialect.precedence:
        return Effective(declaration)
    winner = laid_over(ranked[-1], ranked[:-1]) if dialect.merges else ranked[-1]
    if ranked[-1] is declaration:
        return Effective(winner)
    stand_together = winner.path == declaration.path or not dialect.later_file_wins
    return Effective(declaration, None if winner.scope == declaration.scope and stand_together else winner)
