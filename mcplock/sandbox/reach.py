"""From sandbox tables, or from a launch that nobody has approved, to the real paths and hosts that it may reach."""

import contextlib
import os
import re
import stat
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import reduce
from pathlib import Path
from typing import NamedTuple, TypeVar

from mcplock.core.credentials import is_credential
from mcplock.core.errors import SandboxError, cause_of
from mcplock.core.grants import Grants, Host
from mcplock.core.launch import Target
from mcplock.project import Project
from mcplock.sandbox.access import Access, Bounds, is_within
from mcplock.system import folders

T = TypeVar("T")
# Says why policy excludes a host, if it does.
Exclusion = Callable[[Host], str | None]

# Their files are given one by one, and only if anyone may read them.
PUBLIC = ("/etc", "/proc", "/sys", "/usr/etc", "/usr/local/etc")
_LOGIN_IN_GIT_CONFIG = rb"(?i)extraheader|://[^/\s@]+:[^/\s@]+@|https://[^/\s@]{20,}@"
_NAMED_IN_GIT_CONFIG = r'(?im)^\s*(hookspath|path)\s*=\s*"?([^\s"#;\0][^"#;\n\0]*?)"?\s*$'


class Reach(NamedTuple):
    """What one server, or one install script, is given beyond the system's and its runtime's files."""

    bounds: Bounds
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    hosts: tuple[Host, ...] = ()
    sockets: tuple[str, ...] = ()
    # The grants below the home as they were written, which its own home gets links to.
    in_home: tuple[str, ...] = ()
    # The variables that it keeps.
    variables: frozenset[str] = frozenset()
    # Its lasting home. Without one, it gets a scratch home.
    home: str | None = None
    # Further folders in which anything goes.
    own: tuple[str, ...] = ()
    exclusion: Exclusion = lambda host: None
    is_trial: bool = False
    # Programs on its PATH that it may start besides its own, such as a compiler.
    programs: tuple[str, ...] = ()


def users_bounds(root: Path) -> Bounds:
    hidden = (os.path.realpath(each) for each in folders.every_own_folder())
    return Bounds(os.path.realpath(folders.home()), os.path.realpath(root), tuple(dict.fromkeys(hidden)))


def project_bounds(project: Project, *, writes: bool) -> Bounds:
    """`writes` says whether it matters what is protected, which takes reading every client's places."""
    bounds = users_bounds(folders.home() if project.user else project.root)
    if not writes:
        return bounds
    from mcplock.config.clients.discovery import user_files

    # Beside mcplock.toml, settings in pyproject.toml are an error and no loosening.
    has_own_file = project.policy.project.source == "mcplock.toml"
    settings = [path for path in project.settings_files if not (has_own_file and path.name == "pyproject.toml")]
    configs = [file.path for file in (*project.configs.files, *project.usual_configs.files, *user_files())]
    lock = [project.lock_path, project.lock_path.with_suffix(".d")]
    code = [sys.prefix, sys.base_prefix, Path(__file__).parents[1]]
    paths = (*settings, *configs, *lock, *code, *_obeyed_by_git(project.root))
    return bounds._replace(protected=tuple(dict.fromkeys(os.path.realpath(str(each)) for each in paths)))


def _obeyed_by_git(root: Path) -> Iterator[Path]:
    """List git's configs, and the hooks and further configs that they name."""
    repository, home = folders.repository_top(root) or root, folders.home()
    configs = [repository / ".git/config", home / ".gitconfig", home / ".config/git/config"]
    yield from (*configs, repository / ".git/hooks")
    for config in configs:
        for key, value in re.findall(_NAMED_IN_GIT_CONFIG, os.fsdecode(_start_of(str(config)))):
            yield (config.parent if key.lower() == "path" else repository) / os.path.expanduser(value)


def granted(tables: Sequence[tuple[str, Grants]], bounds: Bounds) -> Reach:
    """Work out what all of these tables grant. Each comes with its file's name. Raises `SandboxError`."""
    return reduce(_common, (_of_table(source, grants, bounds) for source, grants in tables))


def _of_table(source: str, grants: Grants, bounds: Bounds) -> Reach:
    written = [spelled_out(entry, bounds) for entry in grants.write]

    def resolved(kind: str) -> tuple[str, ...]:
        paths = []
        for entry in getattr(grants, kind):
            if fault := grant_fault(kind, entry, bounds, written):
                raise SandboxError(
                    f"was not started: `{entry}` in `{kind}` of its sandbox {fault}", f"correct {source}"
                )
            paths.append(os.path.realpath(spelled_out(entry, bounds)))
        return tuple(paths)

    read, write, sockets = map(resolved, ("read", "write", "sockets"))
    hosts = tuple(filter(None, map(Host.parse, grants.hosts)))
    spelled = (spelled_out(entry, bounds) for entry in (*grants.read, *grants.write, *grants.sockets))
    return Reach(bounds, (*read, *write), write, hosts, sockets, tuple(in_home(spelled, bounds)))


def spelled_out(entry: str, bounds: Bounds) -> str:
    if entry.startswith("~"):
        return os.path.normpath(os.path.join(bounds.home, entry[2:]))
    return os.path.normpath(os.path.join(bounds.root, entry))


def in_home(paths: Iterator[str], bounds: Bounds) -> Iterator[str]:
    """Give the names from the home of those paths that are below it."""
    return (os.path.relpath(path, bounds.home) for path in paths if is_within(os.path.dirname(path), [bounds.home]))


def grant_fault(kind: str, entry: str, bounds: Bounds, written: Collection[str] = ()) -> str | None:
    """Say why a path cannot be granted, if it cannot. `written` are the paths that the server may write."""
    path = spelled_out(entry, bounds)
    real = os.path.realpath(path)
    try:
        mode = os.stat(path).st_mode
    except FileNotFoundError:
        return "does not exist"
    except OSError as fault:
        return f"cannot be looked at: {cause_of(fault)}"
    if real != path and not _is_plain_link(kind, path, real, bounds, written):
        return f"leads through a link to {bounds.shown(real)}, which is not what was approved"
    if is_within(real, bounds.hidden):
        return "is among mcplock's own files"
    if is_within(real, ("/proc", "/sys")):
        return "would give it other processes or the kernel"
    if (kind == "sockets") != stat.S_ISSOCK(mode):
        return "is no socket" if kind == "sockets" else "is a socket, which belongs in `sockets`"
    if kind == "write" and bounds.is_protected(f"{real}/" if stat.S_ISDIR(mode) else real):
        return "is something that mcplock, git or a client obeys"
    return None


def links_on(path: str) -> list[str]:
    """List the links that a path passes through, each under its real folder."""
    links = (each for each in (Path(path), *Path(path).parents) if os.path.islink(each))
    return [os.path.join(os.path.realpath(each.parent), each.name) for each in links]


def _is_plain_link(kind: str, path: str, real: str, bounds: Bounds, written: Collection[str]) -> bool:
    """Whether a path's links are the system's, such as /var/run, or a dotfile's. No checkout or server made those."""
    links = links_on(path)
    shared = [*written, *([] if bounds.root == bounds.home else [bounds.root])]
    if any(is_within(link, shared) for link in links) or (is_credential(real) and not is_credential(path)):
        return False
    if any(is_within(link, [bounds.home]) for link in links):
        return kind == "read" and os.path.isfile(real)
    return all(os.lstat(link).st_uid == 0 and not os.stat(os.path.dirname(link)).st_mode & 0o022 for link in links)


def _common(one: Reach, other: Reach) -> Reach:
    def holds(folder: str, path: str) -> bool:
        # A grant of a folder may leave out its credentials, so it does not stand for a grant of one.
        return folder == path or Access(one.bounds, screened=(folder,)).may_read(path)

    return one._replace(
        read=_narrower(one.read, other.read, holds),
        write=_narrower(one.write, other.write, holds),
        hosts=_narrower(one.hosts, other.hosts, Host.covers),
        sockets=tuple(each for each in one.sockets if each in other.sockets),
        in_home=(*one.in_home, *other.in_home),
    )


def _narrower(ones: Sequence[T], others: Sequence[T], holds: Callable[[T, T], bool]) -> tuple[T, ...]:
    pairs = [(one, other) for one in ones for other in others]
    return tuple(dict.fromkeys(inner for pair in pairs for outer, inner in (pair, pair[::-1]) if holds(outer, inner)))


def on_trial(target: Target, bounds: Bounds, repository: Path | None) -> Reach:
    """Let an unapproved launch read the paths in its arguments, and the repository that its code is in."""
    named = [*paths_in(target, bounds), *([str(repository)] if repository else [])]
    real = dict.fromkeys(map(os.path.realpath, named))
    # A checkout in CI has its token there.
    logins = tuple(config for each in real if holds_login(config := os.path.join(each, ".git/config")))
    bounds = bounds._replace(hidden=(*bounds.hidden, *logins))
    # What only a grant of the whole home would hold is as private when an argument names it.
    everything = Access(bounds, screened=("/", bounds.root), is_trial=True)
    read = tuple(
        each
        for each in real
        if everything.may_read(each) and not (is_within(each, (*PUBLIC, "/dev")) or holds_login(each))
    )
    linked = in_home((each for each in named if os.path.realpath(each) in read), bounds)
    return Reach(bounds, read, in_home=tuple(linked), is_trial=True)


def paths_in(target: Target, bounds: Bounds) -> list[str]:
    """Find the arguments that name a file or a folder, alone or after an `=`."""
    found = []
    for word in filter(None, (each for given in target.argv[1:] for each in (given, given.partition("=")[2]))):
        text = re.sub(r"^~(?=/|$)", lambda _: bounds.home, word)
        path = os.path.normpath(os.path.join(target.cwd or os.getcwd(), text))
        if os.path.isfile(path) or os.path.isdir(path):
            found.append(path)
    return list(dict.fromkeys(found))


def holds_login(path: str) -> bool:
    """Whether it is a repository's or a submodule's git config, with a token or a password in it."""
    is_config = re.search(r"/\.git/(.*/)?config$", path)
    return bool(is_config and re.search(_LOGIN_IN_GIT_CONFIG, _start_of(path)))


def _start_of(path: str) -> bytes:
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(2**20)
    return b""
