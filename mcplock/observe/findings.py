"""Plain disagreements between what a server did and what it declares, and what is too ordinary to list."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mcplock.core.credentials import is_credential
from mcplock.observe.observation import Observation, Places, Touch, container_client, is_local, port_of

_DNS_PORT = 53
# A package manager reads these to sign in to its registry.
_LAUNCHER_CREDENTIAL = re.compile(r"/(\.npmrc|\.netrc|\.docker/config\.json)$")
_SYSTEM = re.compile(
    r"""
    /(usr | bin | sbin | lib\w* | sys | nix/store | snap | opt/homebrew | System | Library/(Frameworks|Developer))/
    | /proc/(?!.*/(environ|mem)$)
    | /(private/)?etc/(ld\.so | ssl/(?!private) | pki/ | ca-cert | locale | python | java | gcrypt/ | alternatives/
      | (localtime|timezone|passwd|group|hosts|services|protocols|os-release|mime\.types|gitconfig)$
      | (nsswitch|resolv|host|gai)\.conf$)
    | [A-Z]:/(Windows|Program\ Files[^/]*)/
    """,
    re.X,
)
_PACKAGES = re.compile(
    r"""
    /(site-packages | dist-packages | node_modules | __pycache__ | lib/python3[\d.t]* | uv/\.tmp\w+
      | \.pyenv | \.nvm | \.asdf | \.volta | \.rustup | share/(mise|fnm|uv))/
    | /(pyvenv\.cfg | package\.json | openssl\.cnf | \.python-version | lib[^/]*\.(so[\d.]*|dylib))$
    """,
    re.X,
)
_DEVICE = re.compile(r"/dev/(null|zero|full|u?random|tty|ptmx|std(in|out|err)|(pts|fd)/\d*)$|/proc/(self|\d+)/(?!mem)")
_CACHE = re.compile(r"/(\.cache|__pycache__|Library/Caches|AppData/Local/Temp)/")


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
        lasting = [path for path in of("wrote") if not _is_scratch(path, places)]
        message = "writes outside temporary and cache folders although all its tools claim read-only"
        yield Finding("writes-files", message, lasting)
    for kind, verb in (("read", "reads"), ("wrote", "writes")):
        secret = list(filter(is_credential, of(kind)))
        yield Finding(f"{verb}-credentials", f"{verb} a well-known credential location", secret)


def ways_out(observation: Observation) -> list[str]:
    """List the contacts that lead off this machine. A resolver or a proxy on it is a way out too."""
    ports = (_DNS_PORT, *observation.places.proxy_ports)
    contacts = (touch.what for touch in folded(observation).own if touch.kind == "contacted")
    return [where for where in contacts if not is_local(where, listening=False) or port_of(where) in ports]


def folded(observation: Observation) -> Folded:
    """Part what the server did itself from the ordinary doings of its runtime and its launcher."""
    places = observation.places
    # The folder above each program's `bin`, unless the user's own files are in it too.
    folders = {program.rpartition("/bin/")[0] for program in _programs(observation)} - {"", f"{places.home}/.local"}
    installations = [each for each in folders if not any(_depth(own, [each]) for own in (places.home, *places.working))]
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
    return not is_credential(touch.what) or _LAUNCHER_CREDENTIAL.search(touch.what) is not None


def _is_runtimes(touch: Touch, installations: list[str]) -> bool:
    path = touch.what
    if is_credential(path):
        return False
    if touch.kind == "read":
        return bool(_SYSTEM.match(path) or _DEVICE.match(path) or _PACKAGES.search(path) or _depth(path, installations))
    return touch.kind == "wrote" and bool(_DEVICE.match(path) or "/__pycache__/" in path + "/")


def unseen(observation: Observation) -> list[str]:
    """Why an empty list may not mean that nothing happened."""
    client = container_client(_programs(observation))
    beyond = [f"what runs behind {client}, in a container or on another machine"] if client else []
    return [*beyond, *observation.gaps]


def _programs(observation: Observation) -> list[str]:
    return [touch.what for touch in observation.touches if touch.kind == "ran"]


def _is_scratch(path: str, places: Places) -> bool:
    """Whether a path is temporary or a cache. The nearest folder decides: a project in /tmp is still a project."""
    scratch = _depth(path, (*places.temporary, *places.caches))
    own = _depth(path, (places.home, *places.working))
    return scratch >= max(own, 1) or _CACHE.search(path[max(own - 1, 0) :] + "/") is not None


def _depth(path: str, folders: Iterable[str]) -> int:
    """The length of the longest of `folders` that holds `path`, or 0."""
    prefixes = (folder.rstrip("/") + "/" for folder in folders)
    return max((len(prefix) for prefix in prefixes if (path + "/").startswith(prefix)), default=0)
