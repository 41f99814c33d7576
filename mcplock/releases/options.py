"""What a command asks of releases. Light, since every command that reads a server imports it."""

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, NamedTuple

from mcplock.system.threads import Progress

if TYPE_CHECKING:
    from datetime import datetime


class ReleaseOptions(NamedTuple):
    # Start what `pin` would lock, and not only what is locked.
    resolves: bool = False
    # `--release` or `--no-release`.
    lock: bool | None = None
    # The servers that get a release if they can have one.
    wanted: Collection[str] = ()
    upgrade: bool = False
    as_of: "datetime | None" = None
    scripts: frozenset[str] = frozenset()
    # Whether those are meant for one server. Else a name may be another package's, in another server's tree.
    is_for_one: bool = False
    # Given a server and packages of its release, says whose code may run.
    ask_scripts: Callable[[str, Collection[str]], frozenset[str]] | None = None
    # Resolve one for a package launch that the lock does not list, although none is asked for.
    for_new_launches: bool = True
    # Given a verb such as `Installing`.
    progress: Callable[[str], Progress | None] = lambda verb: None
