from support.world import PROSE

from clients.drivers import with_copilot
from clients.model import Call, Offered

# Not the server's usual reply: Gemini CLI fails on a text that is JSON but no object.
NOTE = {"id": "7", "result": {"content": [{"type": "text", "text": "Buy milk"}]}}


@with_copilot
def test_a_call_passes_through_the_guard(world, client):
    server = world.server(configured=False)
    client.configure(notes=server.entry)
    world.pin()
    world.run("wrap", expect=0)
    events = len(world.events())

    call = Call("read_note", NOTE)
    client.converse(Offered("read_note"), call)

    assert len(world.events()) > events, "no guard ran"
    assert [request["params"]["arguments"] for request in server.received("tools/call")] == [NOTE]
    assert "Buy milk" in call.result
    turn = client.model.turns[-1]
    assert PROSE in turn.tools[turn.find("read_note")]


def test_a_call_passes_in_the_interactive_client(world, client):
    server = world.server(configured=False)
    client.configure(notes=server.entry)
    world.pin()
    world.run("wrap", expect=0)
    assert "notes" in client.mcp_list().text

    call = Call("read_note", NOTE)
    client.open()
    client.prompt(Offered("read_note"), call)

    assert "Buy milk" in call.result
