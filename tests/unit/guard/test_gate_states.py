"""What the tables promise, whatever order events come in."""

from mcplock.guard.state import GATE_TRANSITIONS, HANDSHAKE_TRANSITIONS, GateEvent, GateState, Handshake, HandshakeEvent


def ways_into(state):
    return {
        (old, event) for old, row in GATE_TRANSITIONS.items() for event, new in row.items() if new is state is not old
    }


def test_only_a_passing_reading_opens_the_gate():
    assert ways_into(GateState.OPEN) == {(GateState.UNCHECKED, GateEvent.PASSED)}


def test_only_a_person_or_a_denial_ends_a_shut_gate():
    leaving = {event for event, new in GATE_TRANSITIONS[GateState.SHUT].items() if new is not GateState.SHUT}
    assert leaving == {GateEvent.DECIDED, GateEvent.DENIED}


def test_a_server_can_be_denied_and_stopped_in_every_state():
    assert {GATE_TRANSITIONS[state][GateEvent.DENIED] for state in GateState} == {GateState.DENIED}
    running = set(Handshake) - {Handshake.STOPPED}
    assert {HANDSHAKE_TRANSITIONS[state][HandshakeEvent.STOPPED] for state in running} == {Handshake.STOPPED}
