"""The sandbox as a step in a server's start, and whether this machine has one."""

import functools
import os
import subprocess

from mcplock.connect.channel import Channel
from mcplock.connect.start import Proceed
from mcplock.connect.stdio.processes import spared, spawn
from mcplock.core.errors import NoSandboxError, ServerError
from mcplock.core.jsontext import Json, JsonObject
from mcplock.core.launch import Target
from mcplock.sandbox.reach import Reach, users_bounds
from mcplock.sandbox.start import Report, Sandbox
from mcplock.system.folders import home


@functools.cache
def probe_fault() -> ServerError | None:
    """Probe this machine, and give what kept the sandbox from holding. Only a `NoSandboxError` means it has none."""
    try:
        sandbox = Sandbox(Target(cwd=os.sep), Reach(users_bounds(home())), lambda refusal: None)
        with sandbox, spared(functools.partial(spawn, sandbox.target, subprocess.DEVNULL)) as process, process:
            try:
                sandbox.enter()
            finally:
                process.kill()
    except ServerError as error:
        return error
    return None


def why_none() -> str | None:
    """Say why nothing can be confined here. None if it can."""
    fault = probe_fault()
    if isinstance(fault, NoSandboxError):
        return fault.why
    if fault is not None:
        return f"its probe {fault.message}"
    return None


def confined(reach: Reach, report: Report, target: Target, proceed: Proceed) -> "ConfinedChannel":
    """Start the target in a sandbox. Raises `ServerError`, and then nothing of it has run."""
    sandbox = Sandbox(target, reach, report)
    try:
        return ConfinedChannel(proceed(sandbox.target), sandbox)
    except BaseException:
        sandbox.close()
        raise


class ConfinedChannel:
    def __init__(self, inner: Channel, sandbox: Sandbox) -> None:
        self._inner, self.sandbox, self.pid = inner, sandbox, inner.pid
        self.exit_status: int | None = None

    def send(self, data: bytes, message: JsonObject, schema: Json = None) -> None:
        self._inner.send(data, message, schema)

    def wait_for_room(self, seconds: float) -> bool:
        return self._inner.wait_for_room(seconds)

    def last_words(self) -> list[str]:
        return self._inner.last_words()

    def close(self, grace: float) -> None:
        if not grace:  # As after a revocation. A server may take a second to die, and must reach nothing meanwhile.
            self.sandbox.cut()
        with self.sandbox:
            self._inner.close(grace)
        self.exit_status = self._inner.exit_status
