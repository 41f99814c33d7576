"""What the lock and the settings files say about the guarded server."""

from typing import NamedTuple

from mcplock.airlock.rules import AirlockRules
from mcplock.core.errors import McplockError
from mcplock.core.release import Release
from mcplock.core.verdict import Expectation


class GuardSettings(NamedTuple):
    expectation: Expectation
    recheck: float
    timeout: float
    receipts: bool = False
    settle: float = 0
    airlock: AirlockRules = AirlockRules()
    frozen: bool = False
    # Changes whenever a freeze or a revocation is lifted, which may be all that a suspended guard sees of it.
    lifted: object = None
    # The one to run, if not the launch as written.
    release: Release | None = None
    # The lock listed this session's launch, and has moved on to another.
    is_stale: bool = False
    # Set while the lock or the settings cannot be read.
    fault: McplockError | None = None
