"""Each real client waits for an approval, and repeats a call in a way that joins its request."""

import threading
from functools import partial

import pytest
from support.bank import awaited
from support.people import enrol, held_request, person, sign_in_place
from support.world import read_only, tool

from clients.drivers import ClaudeCode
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


@pytest.mark.parametrize("client", [ClaudeCode], indirect=True)
def test_a_task_of_twenty_calls_asks_once_for_each_tool_that_is_granted(world, client):
    world.settings("airlock = true\nhold = 0\n")
    server, alice = guarded(world, client, tools=[read_only(), tool("edit"), tool("publish")]), person(world)
    enrol(world, alice)
    names, steps = [*["read_note", "edit", "edit"] * 6, "read_note", "publish"], []

    def grant(call):
        world.run("airlock", "approve", awaited(call.result), "--for", "15m", "--key", alice.key, "--yes", expect=0)

    for number, name in enumerate(names):
        arguments = {"id": str(number)}
        if name != "read_note" and name not in names[:number]:
            steps += [held := Call(name, arguments), partial(grant, held)]
        steps.append(Call(name, arguments))
    client.converse(Offered("read_note"), *steps)

    assert [call["params"]["name"] for call in server.received("tools/call")] == names
    assert len(world.events("grant_opened")) == 2 and len(world.events("mcp_call_sent")) == 13
