"""Plain disagreements between what a server did and what it declares, and what is too ordinary to list."""

from collections.abc import Iterator
from typing import NamedTuple

from mcplock.observe import paths
from mcplock.observe.launchers import container_client
from mcplock.observe.observation import Observation, Touch, is_local, port_of

_DNS_PORT = 53


class Finding(NamedTuple):
    id: str
    message: str
    evidence: list[str]


class Folded(NamedTuple):
    own: list[Touch]
    runtime: list[Touch]
    launcher: list[Touch]


def findings(observation: Observation) -> list[Finding]:
    return [Finding(rule, message, sorted(set(found))) for rule, message, found in _rules(observation) if found]


def _rules(observation: Observation) -> Iterator[Finding]:
    own, places, claims = folded(observation).own, observation.places, observation.claims

    def of(kind: str) -> list[str]:
        return [touch.what for touch in own if touch.kind == kind]

    exposed = [where for where in of("listened") if not is_local(where, listening=True)]
    yield Finding("listens-beyond-loopback", "listens beyond loopback", exposed)
    if claims and claims.closed_world == claims.tools > 0:
        yield Finding("connects-out", "connects out although all its tools claim a closed world", ways_out(observation))
    if claims and claims.read_only == claims.tools > 0:
        lasting = [path for path in of("wrote") if not paths.is_scratch(path, places)]
        message = "writes outside temporary and cache folders although all its tools claim read-only"
        yield Finding("writes-files", message, lasting)
    for kind, verb in (("read", "reads"), ("wrote", "writes")):
        secret = list(filter(paths.is_credential, of(kind)))
        yield Finding(f"{verb}-credentials", f"{verb} a well-known credential location", secret)


def ways_out(observation: Observation) -> list[str]:
    """List the contacts that lead off this machine. A resolver or a proxy on it is a way out too."""
    ports = (_DNS_PORT, *observation.places.proxy_ports)
    contacts = (touch.what for touch in folded(observation).own if touch.kind == "contacted")
    return [where for where in contacts if not is_local(where, listening=False) or port_of(where) in ports]


def folded(observation: Observation) -> Folded:
    """Part what the server did itself from the ordinary doings of its runtime and its launcher."""
    installations = paths.installations_of(_programs(observation), observation.places)
    result = Folded([], [], [])
    for touch in observation.touches:
        if _is_launchers(touch):
            result.launcher.append(touch)
        elif _is_runtimes(touch, installations):
            result.runtime.append(touch)
        else:
            result.own.append(touch)
    return result


def _is_launchers(touch: Touch) -> bool:
    if not touch.by_launcher or touch.kind in ("ran", "listened"):
        return False
    return not paths.is_credential(touch.what) or paths.is_launcher_credential(touch.what)


def _is_runtimes(touch: Touch, installations: list[str]) -> bool:
    if paths.is_credential(touch.what):
        return False
    if touch.kind == "read":
        return paths.is_runtime_read(touch.what, installations)
    return touch.kind == "wrote" and paths.is_runtime_write(touch.what)


def unseen(observation: Observation) -> list[str]:
    """Why an empty list may not mean that nothing happened."""
    client = container_client(_programs(observation))
    beyond = [f"what runs behind {client}, in a container or on another machine"] if client else []
    return [*beyond, *observation.gaps]


def _programs(observation: Observation) -> list[str]:
    return [touch.what for touch in observation.touches if touch.kind == "ran"]
