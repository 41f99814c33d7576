"""What the gate goes by: its settings, and two state machines whose every change goes through these tables."""

from enum import Enum, auto
from typing import NamedTuple

from mcplock.airlock.rules import AirlockRules, Freeze
from mcplock.core.errors import McplockError
from mcplock.core.release import Release
from mcplock.core.verdict import Expectation


class GuardSettings(NamedTuple):
    """What the lock and the settings files say about the guarded server."""

    expectation: Expectation
    recheck: float
    timeout: float
    receipts: bool = False
    settle: float = 0
    airlock: AirlockRules = AirlockRules()
    frozen: Freeze | None = None
    # Changes whenever a freeze or a revocation is lifted, which may be all that a suspended guard sees of it.
    lifted: object = None
    # The one to run, if not the launch as written.
    release: Release | None = None
    # Changes with what its sandbox grants.
    sandbox: object = None
    # The lock listed this session's launch, and has moved on to another.
    is_stale: bool = False
    # Set while the lock or the settings cannot be read.
    fault: McplockError | None = None


class GateState(Enum):
    UNCHECKED = auto()  # No reading vouches for the server. The next one decides.
    OPEN = auto()
    SHUT = auto()  # A reading failed its pin. Only a person reopens it.
    DENIED = auto()  # Policy or a revocation forbids contact.


class GateEvent(Enum):
    PASSED = auto()  # A reading passed or warned.
    FAILED = auto()  # A reading failed or was blocked.
    ERROR = auto()  # A reading, a call, the session, the lock or a setting could not be relied on.
    DENIED = auto()
    ALLOWED = auto()  # The settings were read, and do not deny the server.
    DECIDED = auto()  # The same, and a person has just pinned it or undone a revocation.


class Handshake(Enum):
    """How far the running server has come. In the 2026 protocol, `server/discover` is the whole handshake."""

    STOPPED = auto()
    NEW = auto()
    RESTARTED = auto()  # The client greeted an earlier start, so the guard must repeat its handshake.
    GREETING = auto()  # It has been sent `initialize`.
    PIPELINED = auto()  # It has been sent `initialized` too, before its reply came.
    GREETED = auto()  # It has replied, and waits for `initialized`.
    READY = auto()


class HandshakeEvent(Enum):
    STARTED = auto()
    STARTED_AGAIN = auto()
    STOPPED = auto()
    SENT_INITIALIZE = auto()
    SENT_INITIALIZED = auto()
    ACCEPTED = auto()  # It answered the client's `initialize` with a result.
    DECLINED = auto()
    COMPLETED = auto()  # It answered `server/discover`, or the handshake that the guard repeated.


_G, _E = GateState, GateEvent
_ON_READING = {_E.PASSED: _G.OPEN, _E.FAILED: _G.SHUT, _E.ERROR: _G.UNCHECKED, _E.DENIED: _G.DENIED}
# A pair that is not listed is a bug of ours, and ends the session: a shut or denied server is never read.
GATE_TRANSITIONS: dict[GateState, dict[GateEvent, GateState]] = {
    _G.UNCHECKED: {**_ON_READING, _E.ALLOWED: _G.UNCHECKED, _E.DECIDED: _G.UNCHECKED},
    _G.OPEN: {**_ON_READING, _E.ALLOWED: _G.OPEN, _E.DECIDED: _G.OPEN},
    _G.SHUT: {_E.ERROR: _G.SHUT, _E.DENIED: _G.DENIED, _E.ALLOWED: _G.SHUT, _E.DECIDED: _G.UNCHECKED},
    _G.DENIED: {_E.ERROR: _G.DENIED, _E.DENIED: _G.DENIED, _E.ALLOWED: _G.UNCHECKED, _E.DECIDED: _G.UNCHECKED},
}

_H, _V = Handshake, HandshakeEvent
_WHILE_RUNNING = {_V.STOPPED: _H.STOPPED, _V.SENT_INITIALIZE: _H.GREETING}
# A pair that is not listed changes nothing: clients and servers repeat and skip steps.
HANDSHAKE_TRANSITIONS: dict[Handshake, dict[HandshakeEvent, Handshake]] = {
    _H.STOPPED: {_V.STARTED: _H.NEW, _V.STARTED_AGAIN: _H.RESTARTED},
    _H.NEW: {**_WHILE_RUNNING, _V.COMPLETED: _H.READY},
    _H.RESTARTED: {**_WHILE_RUNNING, _V.COMPLETED: _H.READY},
    _H.GREETING: {**_WHILE_RUNNING, _V.SENT_INITIALIZED: _H.PIPELINED, _V.ACCEPTED: _H.GREETED, _V.DECLINED: _H.NEW},
    _H.PIPELINED: {**_WHILE_RUNNING, _V.ACCEPTED: _H.READY, _V.DECLINED: _H.NEW},
    _H.GREETED: {**_WHILE_RUNNING, _V.SENT_INITIALIZED: _H.READY},
    _H.READY: _WHILE_RUNNING,
}
_MID_HANDSHAKE = (_H.GREETING, _H.PIPELINED)


class States:
    def __init__(self) -> None:
        self.gate = GateState.UNCHECKED
        self.handshake = Handshake.STOPPED

    def on_gate(self, event: GateEvent) -> None:
        self.gate = GATE_TRANSITIONS[self.gate][event]

    def on_handshake(self, event: HandshakeEvent) -> bool:
        """Moves on, and returns whether the event has a place in the present state."""
        following = HANDSHAKE_TRANSITIONS[self.handshake].get(event)
        self.handshake = following or self.handshake
        return following is not None

    @property
    def running(self) -> bool:
        return self.handshake is not Handshake.STOPPED

    @property
    def mid_handshake(self) -> bool:
        return self.handshake in _MID_HANDSHAKE
