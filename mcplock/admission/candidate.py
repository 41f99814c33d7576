"""What admission is asked about: one way to start a server, resolved with this environment and its settings."""

import contextlib
import os
from collections.abc import Callable
from typing import NamedTuple

from mcplock.config.clients.variables import Ask
from mcplock.config.environment import without_hook_environment
from mcplock.config.resolve import Resolved, resolve, resolve_what_is_set
from mcplock.core.errors import ConfigError, McplockError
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


def target_of(declaration: Declaration, policy: Policy, ask: Ask | None = None) -> Resolved:
    """Resolve a declaration that is to be started, and let a remote one inherit its login from an older release."""
    resolved = resolve(
        declaration, without_hook_environment(os.environ), policy.for_server(declaration.id).pass_env, ask
    )
    if declaration.launch and declaration.launch.remote:
        from mcplock.admission.earlier_logins import inherit_login

        inherit_login(resolved.target, declaration.launch.names_only_digest, declaration.path)
    return resolved


def target_to_read(declaration: Declaration, policy: Policy, ask: Ask | None) -> tuple[Resolved, tuple[str, ...]]:
    """Resolve a declaration whose list is to be read. Also names the variables that have a placeholder for that."""
    try:
        return target_of(declaration, policy, ask), ()
    except ConfigError:
        if declaration.launch is None or declaration.launch.remote:
            raise
    from mcplock.config.placeholders import with_unset_filled

    pass_env = policy.for_server(declaration.id).pass_env
    return with_unset_filled(declaration, without_hook_environment(os.environ), pass_env, ask)


def target_to_inspect(declaration: Declaration, policy: Policy) -> Resolved:
    """Resolve a declaration that is not to be started. A variable that is not set stays as written."""
    environ = without_hook_environment(os.environ)
    return resolve_what_is_set(declaration, environ, policy.for_server(declaration.id).pass_env)
