"""The last observations of a server, in the user's state. None of it goes into the lock or the audit log."""

from collections.abc import Sequence
from pathlib import Path

from mcplock.core.jsontext import JsonObject
from mcplock.observe.observation import Claims, Observation, Places, Touch
from mcplock.store import state


def save(lock_path: Path, server: str, observations: Sequence[Observation]) -> None:
    """Store one observation for each launch. A guard's is kept apart, since it alone covers calls."""
    path = _file(lock_path, server, in_session=observations[0].in_session)
    encoded = [
        each._asdict() | {"places": each.places._asdict(), "claims": each.claims and each.claims._asdict()}
        for each in observations
    ]
    state.save(path, {"observations": encoded})


def load(lock_path: Path, server: str, *, in_session: bool) -> list[Observation]:
    path = _file(lock_path, server, in_session=in_session)
    return state.load(path, lambda document: list(map(_decoded, document["observations"]))) or []


def latest(lock_path: Path, server: str, digests: Sequence[str]) -> Observation | None:
    """The last observation of the launch with these digests. What another launch did says nothing about it."""
    kept = (each for in_session in (False, True) for each in load(lock_path, server, in_session=in_session))
    return max((each for each in kept if each.launch in (None, *digests)), key=lambda each: each.time, default=None)


def _file(lock_path: Path, server: str, *, in_session: bool) -> Path:
    return state.ServerState(lock_path, server).file("observed-sessions" if in_session else "observed")


def _decoded(record: JsonObject) -> Observation:
    places, claims = record["places"], record["claims"]
    return Observation(
        {"strace": "strace", "psutil": "psutil"}[record["backend"]],
        str(record["time"]),
        float(record["seconds"]),
        bool(record["in_session"]),
        record["launch"],
        Places(
            str(places["home"]),
            proxy_ports=tuple(map(int, places["proxy_ports"])),
            **{name: tuple(map(str, places[name])) for name in ("working", "temporary", "caches")},
        ),
        Claims(*(int(claims[name]) for name in Claims._fields)) if claims else None,
        tuple(Touch(kind, str(what), bool(by_launcher)) for kind, what, by_launcher in record["touches"]),
        tuple(map(str, record["gaps"])),
    )
