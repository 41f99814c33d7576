"""The one way to start or contact a server, for every command and the guard."""

import os
from collections.abc import Callable, Sequence
from functools import partial

from mcplock.config.clients.variables import Ask
from mcplock.config.pre_commit import without_hook_environment
from mcplock.config.resolve import Resolved, resolve, resolve_what_is_set
from mcplock.connect.channel import Channel, Egress, Listener
from mcplock.core.errors import DeniedError
from mcplock.core.launch import Declaration, Target
from mcplock.core.policy import Policy

Proceed = Callable[[Target], Channel]
# A step may refuse a target, change it before it proceeds, or look at the channel that comes back.
Step = Callable[[Target, Proceed], Channel]


def target_of(declaration: Declaration, policy: Policy, ask: Ask | None = None) -> Resolved:
    resolved = resolve(
        declaration, without_hook_environment(os.environ), policy.for_server(declaration.id).pass_env, ask
    )
    if declaration.launch and declaration.launch.remote:
        from mcplock.admission.earlier_logins import inherit_login

        inherit_login(resolved.target, declaration.launch.names_only_digest, declaration.path)
    return resolved


def target_to_inspect(declaration: Declaration, policy: Policy) -> Resolved:
    """Not to be started: a variable that is not set stays as written."""
    environ = without_hook_environment(os.environ)
    return resolve_what_is_set(declaration, environ, policy.for_server(declaration.id).pass_env)


def start(
    target: Target, listener: Listener, egress: Egress, steps: Sequence[Step] = (), *, share_stderr: bool = False
) -> Channel:
    """Apply the egress policy, then `steps` in order, then open the channel. Raises `ServerError`."""

    def run(remaining: Sequence[Step], target: Target) -> Channel:
        if remaining:
            return remaining[0](target, partial(run, remaining[1:]))
        return _open(target, listener, egress, share_stderr=share_stderr)

    if target.url and (denial := egress(target.url)):
        raise DeniedError(denial)
    return run(steps, target)


def _open(target: Target, listener: Listener, egress: Egress, *, share_stderr: bool) -> Channel:
    """Each transport is imported only when it is used."""
    if target.transport == "stdio":
        from mcplock.connect.stdio.channel import StdioChannel

        return StdioChannel(target, listener, share_stderr=share_stderr)
    from mcplock.connect.http.channel import RemoteChannel

    return RemoteChannel(target, listener, egress)
