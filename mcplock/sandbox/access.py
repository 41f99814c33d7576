"""Decides which files a confined process may read and write. Every path here is absolute and free of links."""

import functools
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from mcplock.config.clients.dialects import DIALECTS
from mcplock.core.credentials import is_credential
from mcplock.core.lock import LOCK_NAME


def _client_places() -> Iterable[str]:
    """A client's whole folder, since that also holds its hooks, agents and plugins. `.github` is more than that."""
    for pattern in (pattern for dialect in DIALECTS for pattern in dialect.project):
        place = pattern if pattern.startswith(".github/") else pattern.partition("/")[0]
        yield place.replace(".", r"\.").replace("*", "[^/]*")


# The patterns are in the syntax that Python and macOS's profiles share.
_CLIENTS = "|".join([*dict.fromkeys(_client_places()), r"\.claude(\.json|-plugin)?", r"\.github/(agents|hooks)"])
CLIENT_CONFIG = f"/({_CLIENTS})(/|$)"
# What a client, git or mcplock obeys, in any project that a grant holds. git runs programs that its config names.
OBEYED = (
    rf"/({_CLIENTS}|{LOCK_NAME}|mcp-tools\.d|mcplock\.toml|\.husky|\.pre-commit-config\.yaml)(/|$)|/\.git$"
    r"|/\.git/(modules/.*/|worktrees/[^/]*/)?(hooks|config|config\.worktree|commondir|gitdir)(/|$)"
)
# A link here would put other files in the place of obeyed ones.
_LEADS_TO_OBEYED = r"/\.git/|/\.github$"
HIDDEN_IN_HOME = r"/(\.|Library(/|$))"


def is_within(path: str, folders: Iterable[str]) -> bool:
    return f"{path}/".startswith(_prefixes(tuple(folders)))


@functools.lru_cache(maxsize=256)
def _prefixes(folders: tuple[str, ...]) -> tuple[str, ...]:
    """Cached, since a server waits while each file that it opens is held against the same few lists."""
    return tuple(folder.rstrip("/") + "/" for folder in folders)


class Bounds(NamedTuple):
    """What no grant opens."""

    home: str
    # The project's folder. For the user's own configs, the home.
    root: str
    # mcplock's own files.
    hidden: tuple[str, ...] = ()
    # Further paths that may not be written: this project's files under their real names, and mcplock's code.
    protected: tuple[str, ...] = ()

    @property
    def sensitive(self) -> tuple[str, ...]:
        """A folder that holds one of these is never given whole."""
        return self.home, self.root, *self.hidden

    def is_protected(self, path: str) -> bool:
        # The project itself may lie in a client's folder, as Claude Code's work trees do.
        below = path.removeprefix(self.root.rstrip("/")) if is_within(path, [self.root]) else path
        is_listed = is_within(path.lower(), (each.lower() for each in (*self.protected, *self.hidden)))
        # With this file, git takes any folder for a repository, and obeys the `config` beside it.
        makes_repository = path.endswith("/HEAD") and "/.git/" not in path
        return is_listed or makes_repository or re.search(OBEYED, below, re.I) is not None

    def leads_to_protected(self, path: str) -> bool:
        is_above = any(is_within(each.lower(), [path.lower()]) for each in (*self.protected, *self.hidden))
        return is_above or re.search(_LEADS_TO_OBEYED, path, re.I) is not None

    def shown(self, path: str) -> str:
        """Spell a path as a grant would."""
        if self.root != self.home and is_within(path, [self.root]):
            return path[len(self.root.rstrip("/")) + 1 :] or "."
        return f"~{path[len(self.home) :]}" if self.home != "/" and is_within(path, [self.home]) else path


class Access(NamedTuple):
    bounds: Bounds
    # Folders and files in which everything may be read and run.
    whole: tuple[str, ...] = ()
    # Folders that may be read, but for credentials and mcplock's own files.
    screened: tuple[str, ...] = ()
    # Single files, also after they have been replaced.
    files: tuple[str, ...] = ()
    # These may be written, but for what is protected.
    writable: tuple[str, ...] = ()
    # Its own folders, in which anything goes.
    own: tuple[str, ...] = ()
    sockets: tuple[str, ...] = ()
    # Whether a path in its install is one for data, which it may write.
    is_data: Callable[[str], bool] = lambda path: False
    # Nobody has approved it, so the configs, which may hold other servers' secrets, are screened too.
    is_trial: bool = False

    def reads_whole(self, path: str) -> bool:
        return is_within(path, self.own) or is_within(path, self.whole)

    def may_read(self, path: str) -> bool:
        return path in self.files or self.reads_whole(path) or self._passes_screen(path, self.screened)

    def may_write(self, path: str) -> bool:
        if is_within(path, self.own) or self.is_data(path):
            return True
        if not is_within(path, self.writable) or self.bounds.is_protected(path):
            return False
        # Otherwise it could move a credential to a name under which it may be read.
        return path in self.files or self.reads_whole(path) or self._passes_screen(path, self.writable)

    def may_replace(self, path: str) -> bool:
        """Whether it may remove the entry, or put another there. A granted folder itself must stay."""
        is_top = path in self.writable and not is_within(path.rpartition("/")[0], self.writable)
        return self.may_write(path) and (path in self.files or not is_top)

    def may_link(self, path: str) -> bool:
        """Whether it may have a symbolic link there."""
        return self.may_replace(path) and not (self.is_data(path) or self.bounds.leads_to_protected(path))

    def is_secret(self, path: str) -> bool:
        if is_within(path.lower(), map(str.lower, self.bounds.hidden)) or is_credential(path):
            return True
        below = path.removeprefix(self.bounds.root)
        return self.is_trial and re.search(CLIENT_CONFIG, below, re.I) is not None

    def _passes_screen(self, path: str, folders: Iterable[str]) -> bool:
        """A grant that holds the home leaves out its hidden files, which are every program's settings and logins."""
        home = self.bounds.home
        is_hidden = is_within(path, [home]) and re.match(HIDDEN_IN_HOME, path[len(home.rstrip("/")) :], re.I)
        around = (each for each in folders if not (is_hidden and is_within(home, [each])))
        return is_within(path, around) and not self.is_secret(path)
