"""Turns what a server was seen to need into the grants to propose, and says why it leaves others out."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

from mcplock.core.credentials import is_credential
from mcplock.core.grants import MOST_GRANTS, Grants, Host, Refusal, is_grantable
from mcplock.core.launch import Target
from mcplock.core.masking import MASK
from mcplock.observe.findings import folded
from mcplock.observe.observation import Observation
from mcplock.sandbox.access import CLIENT_CONFIG, Bounds, is_within
from mcplock.sandbox.reach import PUBLIC, grant_fault, paths_in, spelled_out
from mcplock.sandbox.runtime import is_code, system_paths

# Under `~`, these hold settings and no logins.
_PLAIN_DOTFILES = r"~/(\.gitconfig|\.config/git/(config|ignore|attributes)|\.gitignore\w*|\.cache/[^/]+(/.*)?)"
_SHARED = ("/", "/tmp", "/var/tmp", "/private/tmp", "/home", "/var", "/run", "/dev", "/opt", "/srv", "/mnt")


class Need(NamedTuple):
    kind: str
    entry: str
    # How it is known.
    source: str


class Draft(NamedTuple):
    grants: Sequence[Need] = ()
    # Each with why it is not proposed, as its source.
    left_out: Sequence[Need] = ()


def of_launch(target: Target, values: Iterable[str], bounds: Bounds, *, writes: bool) -> Iterator[Need]:
    """Find the paths and addresses in the arguments, and in the `values` of its own variables."""
    named = target._replace(argv=(*target.argv, *values))
    for path in (each for each in map(os.path.realpath, paths_in(named, bounds)) if not is_code(each)):
        is_written = writes and (os.path.isdir(path) or re.search(r"\.(db|sqlite3?|jsonl|log)$", path))
        yield Need("write" if is_written else "read", bounds.shown(path), "in its launch")
        # Without this file, git commits under a made-up name, and says nothing.
        if writes and os.path.exists(os.path.join(path, ".git")) and re.search(r"\bgit\b", " ".join(target.argv)):
            settings = (each for each in ("~/.gitconfig", "~/.config/git/config"))
            yield from (Need("read", each, "for git's author") for each in settings if _exists(each, bounds))
    for url in re.findall(r"\b[a-z][\w+]*://\S+", " ".join(named.argv[1:])):
        if host := _host_in(url):
            yield Need("hosts", str(host), "in its launch")


def _exists(entry: str, bounds: Bounds) -> bool:
    return os.path.exists(spelled_out(entry, bounds))


def _host_in(url: str) -> Host | None:
    try:
        parts = urlsplit(url)
        port = parts.port or {"http": 80, "ws": 80, "https": 443, "wss": 443}.get(parts.scheme)
    except ValueError:
        return None
    return Host.parse(Host(parts.hostname, port).authority) if parts.hostname and port else None


def of_listing(used: Iterable[str], bounds: Bounds) -> Iterator[Need]:
    """Name what it read of the project while it listed its tools, each by the project's entry that holds it."""
    for path in sorted(used):
        if is_within(path, [bounds.root]) and bounds.root != bounds.home and os.path.isfile(path):
            yield Need("read", bounds.shown(path).partition("/")[0], "read while it listed")
    # Python lists the folder of its script to find the modules there.
    if bounds.root in used and any(os.path.dirname(path) == bounds.root and is_code(path) for path in used):
        yield Need("read", ".", "holds its modules")


def of_refusals(refusals: Iterable[Refusal]) -> Iterator[Need]:
    return (Need(each.kind, each.target, "it was refused") for each in refusals if not each.why)


def of_observation(observation: Observation, bounds: Bounds) -> Iterator[Need]:
    """A contact has only an address there, which is worth granting only if it is this machine's."""
    scratch = (*observation.places.temporary, *observation.places.caches)
    for kind, what, _ in folded(observation).own:
        if kind in ("read", "wrote") and (is_within(what, [bounds.root]) or not is_within(what, scratch)):
            yield Need("read" if kind == "read" else "write", bounds.shown(os.path.normpath(what)), "observed")
        elif kind == "contacted" and (host := Host.parse(what.removeprefix("tcp "))) and _is_loopback(host):
            yield Need("hosts", str(host), "observed")


def _is_loopback(host: Host) -> bool:
    return host.name in ("localhost", "::1") or re.fullmatch(r"127(\.\d+){3}", host.name) is not None


def drafted(needs: Iterable[Need], has: Grants, bounds: Bounds) -> Draft:
    """Propose the needs that are safe to propose, without those that another grant holds."""
    system, grants, left_out = system_paths(bounds), dict[tuple[str, str], Need](), []
    for need in needs:
        is_path = need.kind in ("read", "write")
        if is_path and is_grantable(need.entry) and not is_credential(f"/{need.entry}"):
            if need.kind == "read" and is_within(spelled_out(need.entry, bounds), system):
                continue
            if (entry := _grantable(need, bounds)) != need.entry:
                need = Need(need.kind, entry, f"for {need.entry}")
        if why := _path_objection(need, bounds) if is_path else _other_objection(need):
            left_out.append(need._replace(source=why))
        else:
            grants.setdefault((need.kind, need.entry), need)
    everything = [*has.each(), *grants]
    new = [need for key, need in grants.items() if key not in has.each() and not _is_held(key, everything, bounds)]
    return Draft(new[: max(0, MOST_GRANTS - len(list(has.each())))], list(dict.fromkeys(left_out)))


def _grantable(need: Need, bounds: Bounds) -> str:
    """Widen a path to what a program works with: the folder in which it makes a file, or a tool's whole cache."""
    path = spelled_out(need.entry, bounds)
    if cache := re.match(r"~/\.cache/[^/]+", need.entry):
        return cache[0]
    if need.kind == "write" and not os.path.isdir(path):
        parent = os.path.dirname(path)
        path = path if os.path.exists(path) and parent in (bounds.home, *_SHARED) else parent
    while need.kind == "write" and not os.path.exists(path):
        path = os.path.dirname(path)
    return bounds.shown(path)


def _path_objection(need: Need, bounds: Bounds) -> str | None:
    if not is_grantable(need.entry) or MASK in need.entry:
        return "cannot be written as a grant"
    path = spelled_out(need.entry, bounds)
    if is_credential(path) or is_credential(os.path.realpath(path)):
        return "is a place of credentials"
    if is_within(bounds.home, [path]):
        return "is, or holds, your whole home"
    if path in _SHARED or is_within(path, (*PUBLIC, "/dev")):
        return "is the system's, or every program's"
    if re.search(CLIENT_CONFIG, f"/{need.entry}"):
        return "is a client's, and may hold other servers' secrets"
    is_dotfile = need.entry.startswith(("~/.", "~/Library"))
    if is_dotfile and not (need.kind == "read" and re.fullmatch(_PLAIN_DOTFILES, need.entry)):
        return "is hidden in your home, where programs keep their logins and what they run"
    programs = (*system_paths(bounds), *map(os.path.realpath, os.get_exec_path()))
    if need.kind == "write" and is_within(path, programs):
        return "holds programs that you run"
    return grant_fault(need.kind, need.entry, bounds)


def _other_objection(need: Need) -> str | None:
    if need.kind == "sockets":
        return "gives all that the program behind it can do"
    if need.kind != "hosts":
        return "cannot be granted"
    host = Host.parse(need.entry)
    if host is None or "*" in host.name:
        return "cannot be written as a grant"
    if host.is_private and not _is_loopback(host) and need.source != "in its launch":
        return "is a private address"
    return None


def _is_held(grant: tuple[str, str], others: Sequence[tuple[str, str]], bounds: Bounds) -> bool:
    kind, entry = grant
    wider = [
        each for of_kind, each in others if (of_kind, each) != grant and of_kind in (kind, kind == "read" and "write")
    ]
    if kind != "hosts":
        holding = (path for each in wider if not is_within(bounds.home, [path := spelled_out(each, bounds)]))
        return is_within(spelled_out(entry, bounds), holding)
    host = Host.parse(entry)
    return any(host and "*" in each and (other := Host.parse(each)) and other.covers(host) for each in wider)
