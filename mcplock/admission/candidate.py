"""What admission is asked about: one way to start a server."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

from mcplock.admission.targets import target_to_inspect
from mcplock.config.clients.variables import Ask
from mcplock.core.errors import McplockError
from mcplock.core.launch import Declaration, Launch, Target
from mcplock.core.policy import Policy
from mcplock.core.release import ReleaseUse, Tree
from mcplock.project import Project


class Candidate(NamedTuple):
    """With no launch, no target and no declaration, only the id is known."""

    # As written.
    launch: Launch | None = None
    # As it would be started. None if it is not going to be, so that its variables need no values.
    target: Target | None = None
    # The entries that start it. A guard that is running has none, since it is in force whatever they say now.
    declarations: tuple[Declaration, ...] = ()
    # What a revocation knows it by, where its declarations cannot say.
    keys: Callable[[], frozenset[str]] | None = None
    # Asks for a value that its URL's host needs.
    ask: Ask | None = None
    # It is left out of the run, so a host that cannot be told is no error.
    is_skipped: bool = False
    # Its id in the lock, if it has been renamed.
    pinned_as: str | None = None
    # The project whose lock it is held to, if that is not the one whose settings apply.
    lock_of: Project | None = None
    # Its release is yet to be resolved, and it will be asked about again then.
    release_pending: bool = False
    # What has been resolved in place of the locked release.
    resolved: ReleaseUse | None = None
    # The release that a guard is running, which it keeps when the lock loses it.
    running: Tree | None = None

    @classmethod
    def declared(cls, *declarations: Declaration) -> "Candidate":
        """The launch that these entries share."""
        return cls(declarations[0].launch, declarations=declarations)

    @property
    def off(self) -> str | None:
        return self.declarations[0].off if self.declarations else None

    def inspected(self, policy: Policy) -> Target | None:
        """Its target, as far as the variables that are set here tell."""
        if self.target or self.launch is None:
            return self.target
        with contextlib.suppress(McplockError):
            if self.declarations:
                return target_to_inspect(self.declarations[0], policy).target
        return Target(argv=() if self.launch.remote else self.launch.words, url=self.launch.url)
