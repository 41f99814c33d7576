"""Resolves a declaration with this process's environment and the server's settings."""

import os

from mcplock.config.clients.variables import Ask
from mcplock.config.pre_commit import without_hook_environment
from mcplock.config.resolve import Resolved, resolve, resolve_what_is_set
from mcplock.core.launch import Declaration
from mcplock.core.policy import Policy


def target_of(declaration: Declaration, policy: Policy, ask: Ask | None = None) -> Resolved:
    """Resolve a declaration that is to be started, and let a remote one inherit its login from an older release."""
    resolved = resolve(
        declaration, without_hook_environment(os.environ), policy.for_server(declaration.id).pass_env, ask
    )
    if declaration.launch and declaration.launch.remote:
        from mcplock.admission.earlier_logins import inherit_login

        inherit_login(resolved.target, declaration.launch.names_only_digest, declaration.path)
    return resolved


def target_to_inspect(declaration: Declaration, policy: Policy) -> Resolved:
    """Resolve a declaration that is not to be started. A variable that is not set stays as written."""
    environ = without_hook_environment(os.environ)
    return resolve_what_is_set(declaration, environ, policy.for_server(declaration.id).pass_env)
