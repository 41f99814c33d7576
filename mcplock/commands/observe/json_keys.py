"""The keys that `observe --format json` adds to each server."""

from collections.abc import Sequence

from mcplock.commands.observe.text import MISSES, why_unwatched
from mcplock.core.jsontext import JsonObject
from mcplock.core.result import Result
from mcplock.observe.findings import findings, folded, unseen
from mcplock.observe.observation import KINDS, Observation, Touch


def observation_keys(result: Result, observation: Observation | None, *, everything: bool) -> JsonObject:
    """`findings` is null, not empty, for a server that was not watched."""
    if observation is None:
        return {"observation": None, "findings": None, "unseen": [f"everything: it {why_unwatched(result)}"]}
    own, runtime, launcher = folded(observation)
    claims = observation.claims
    details = {
        "backend": observation.backend,
        "misses": MISSES[observation.backend],
        "time": observation.time,
        "seconds": observation.seconds,
        "inSession": observation.in_session,
        "claims": claims and {"tools": claims.tools, "readOnly": claims.read_only, "closedWorld": claims.closed_world},
        **_by_kind(own),
        "folded": {"runtime": len(runtime), "launcher": len(launcher)},
        **({"runtime": _by_kind(runtime), "launcher": _by_kind(launcher)} if everything else {}),
    }
    found = [finding._asdict() for finding in findings(observation)]
    return {"observation": details, "findings": found, "unseen": unseen(observation)}


def _by_kind(touches: Sequence[Touch]) -> JsonObject:
    return {kind: sorted({touch.what for touch in touches if touch.kind == kind}) for kind in KINDS}
