"""The one way to start or contact a server, for every command and the guard."""

from collections.abc import Callable, Sequence
from functools import partial

from mcplock.connect.channel import Channel, Egress, Listener
from mcplock.core.errors import DeniedError
from mcplock.core.launch import Target

Proceed = Callable[[Target], Channel]
# A step may refuse a target, change it before it proceeds, or look at the channel that comes back.
Step = Callable[[Target, Proceed], Channel]


def start(
    target: Target, listener: Listener, egress: Egress, steps: Sequence[Step] = (), *, share_stderr: bool = False
) -> Channel:
    """Apply the egress policy, then `steps` in order, then open the channel. Raises `ServerError`."""

    def run(remaining: Sequence[Step], target: Target) -> Channel:
        if remaining:
            return remaining[0](target, partial(run, remaining[1:]))
        if target.transport == "stdio":  # Each transport is imported only when it is used.
            from mcplock.connect.stdio.channel import StdioChannel

            return StdioChannel(target, listener, share_stderr=share_stderr)
        from mcplock.connect.http.channel import RemoteChannel

        return RemoteChannel(target, listener, egress)

    if target.url and (denial := egress(target.url, is_server=True)):
        raise DeniedError(denial)
    return run(steps, target)
