"""Each real client waits for an approval, and repeats a call in a way that joins its request."""

import threading

from support.bank import awaited
from support.people import enrol, held_request, person, sign_in_place

from clients.model import Call, Offered
from clients.test_guard import NOTE, guarded, in_each_era


@in_each_era
def test_a_call_is_approved_in_time_and_another_too_late(world, client, era):
    world.settings("airlock = true\n")
    server, alice = guarded(world, client, era=era), person(world)
    enrol(world, alice)
    approver = threading.Thread(target=lambda: sign_in_place(world, held_request(world), alice))
    late = NOTE | {"id": "8"}
    in_time, timed_out, repeated = Call("read_note", NOTE), Call("read_note", late), Call("read_note", late)

    def approve_late():
        assert len(server.received("tools/call")) == 1
        sign_in_place(world, awaited(timed_out.result), alice)

    client.converse(
        *(Offered("read_note"), approver.start, in_time),
        *(lambda: world.settings("airlock = true\nhold = 1\n"), timed_out, approve_late, repeated),
    )

    assert "Buy milk" in in_time.result and "Buy milk" in repeated.result
    assert [call["params"]["arguments"] for call in server.received("tools/call")] == [NOTE, late]
    assert len(world.events("mcp_call_held")) == len(world.events("mcp_call_sent")) == 2


def test_an_approval_outlasts_a_restart_of_the_client(world, client):
    """Each session's own variables reach the server, and must not make the repeat a new request."""
    world.settings("airlock = true\nhold = 0\n")
    server, alice = guarded(world, client), person(world)
    enrol(world, alice)
    held, repeated = Call("read_note", NOTE), Call("read_note", NOTE)

    client.converse(Offered("read_note"), held)
    sign_in_place(world, awaited(held.result), alice)
    client.converse(Offered("read_note"), repeated)

    assert "Buy milk" in repeated.result and len(server.received("tools/call")) == 1
