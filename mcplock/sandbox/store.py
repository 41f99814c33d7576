"""What each server was refused under its present grants, in the user's state. The audit log gets none of it."""

import contextlib
from collections.abc import Iterable, Sequence

from mcplock.core.digests import digest
from mcplock.core.errors import StoreError
from mcplock.core.grants import Grants, Refusal
from mcplock.core.jsontext import JsonObject
from mcplock.store import state

_KIND = "refusals"
_MOST_KEPT = 200


def refused(server_state: state.ServerState, tables: Sequence[tuple[str, Grants]]) -> list[Refusal]:
    """List what was refused since the grants became what they are. A damaged file is as none."""

    def decode(document: JsonObject) -> list[Refusal]:
        rows = document["refused"] if document["grants"] == _key(tables) else ()
        return [Refusal(kind, str(target), str(why)) for kind, target, why in rows]

    with contextlib.suppress(StoreError):
        return list(dict.fromkeys(each for found in server_state.load_all(_KIND, decode) for each in found))
    return []


def note(
    server_state: state.ServerState, tables: Sequence[tuple[str, Grants]], refusals: Iterable[Refusal]
) -> list[Refusal]:
    """Store refusals, and return those that are new. The sandbox holds also where they cannot be stored."""
    known = refused(server_state, tables)
    new = [each for each in refusals if each not in known]
    if new:
        with contextlib.suppress(StoreError):
            state.save(server_state.file(_KIND), {"grants": _key(tables), "refused": [*known, *new][-_MOST_KEPT:]})
    return new


def _key(tables: Sequence[tuple[str, Grants]]) -> str:
    return digest([grants.as_json() for _, grants in tables])
