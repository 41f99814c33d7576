"""What servers list, and the ways in which that goes wrong."""

import json
import re

import pytest
from support.world import PROSE, read_only, tool

PROMPT = {"name": "summarise", "description": PROSE}
TEMPLATES = [{"uriTemplate": "b://{x}", "name": "b"}, {"uriTemplate": "a://{x}", "name": "a"}]


def test_order_does_not_matter(world):
    def schema(*names):
        return {"required": list(names), "properties": {name: {} for name in names}}

    server = world.server(tools=[tool("a", inputSchema=schema("x", "y")), tool("b")], templates=TEMPLATES)
    world.pin()
    before = world.lock.stat()
    server.set(
        tools=[dict(reversed(tool("b").items())), tool("a", inputSchema=schema("y", "x"))], templates=TEMPLATES[::-1]
    )
    assert world.report("verify", "--strict", expect=0).server["pinState"] == "matched"
    assert "up to date" in world.pin().out
    assert (world.lock.stat().st_ino, world.lock.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_checking_never_moves_the_pin(world):
    server = world.server()
    world.pin()
    server.set(tools=[tool(description="B")])
    assert [world.report(command).server["pinState"] for command in ("verify", "diff", "trust", "verify")] == [
        "changed"
    ] * 4


@pytest.mark.parametrize("transport", ["stdio", "http", "sse"])
@pytest.mark.parametrize("cursors", [None, "empty"])
def test_a_change_on_page_two_is_found(world, transport, cursors):
    server = world.server(transport=transport, pages=[[tool("a")], [tool("b")]], cursors=cursors)
    world.pin()
    server.set(pages=[[tool("a")], [tool("b", "changed")]])
    assert [change["name"] for change in world.report("verify").server["changed"]] == ["b"]


def test_the_same_page_for_ever_is_read_once(world):
    world.server(cursors="same")
    assert world.report("pin", expect=0).server["toolCount"] == 1


def test_fresh_cursors_without_end(world):
    world.server(cursors="endless")
    assert "limit of 2,000" in world.report("pin", expect=2).server["error"]


def test_broken_schemas_are_pinned(world, transport):
    odd = [
        tool("a", inputSchema={"properties": {"x": True}}),
        tool("b", inputSchema={"$schema": "x"}, outputSchema={}),
        {"name": "c"},
        tool("d", inputSchema={"maximum": 9223372036854775807}),
        tool("e", inputSchema={"properties": {"x": {"x-mcp-header": "not valid"}}}),
    ]
    world.server(transport=transport, tools=odd)
    world.pin()
    assert world.report("verify", "--strict", expect=0).server["toolCount"] == 5


@pytest.mark.parametrize("value", ["true", 1])
def test_a_loose_read_only_hint_is_widening(world, transport, value):
    server = world.server(transport=transport)
    world.pin()
    server.set(tools=[tool(annotations={"readOnlyHint": value})])
    world.run("verify", expect=3)


@pytest.mark.parametrize("order", [1, -1])
def test_two_different_tools_of_one_name(world, order):
    world.server(tools=[tool("twin", default=1), tool("twin", default=True)][::order])
    assert "`twin`" in world.report("pin", expect=2).server["error"]
    assert not world.lock.exists()


@pytest.mark.parametrize("transport", ["stdio", "http", "sse"])
@pytest.mark.parametrize(
    ("listing", "cause"),
    [
        ('{"tools":[{"name":"a","description":"x","description":"y"}]}', "repeated object key"),
        ('{"tools":[{"name":"a","inputSchema":{"default":NaN}}]}', "NaN"),
        ('{"tools":[{"name":"a","inputSchema":{"default":1e400}}]}', "infinite"),
        ('{"tools":[{"name":"a","title":"\\ud800"}]}', "lone surrogate"),
        ('{"tools":[{"name":"a","_meta":{"\\udc00":1.5}}]}', "lone surrogate"),
        ('{"tools":[{"name":7}]}', "string name"),
        ('{"tools":null}', "without a list"),
        ("{}", "without a list"),
    ],
)
def test_malformed_listings(world, transport, listing, cause):
    world.server(transport=transport, raw={"tools/list": listing})
    assert cause in world.report("pin", expect=2).server["error"]


@pytest.mark.parametrize(("transport", "script"), [("stdio", {}), ("http", {}), ("http", {"json_replies": True})])
def test_a_server_that_speaks_only_2026(world, transport, script):
    server = world.server(transport=transport, era="modern", instructions="Hello", **script)
    world.pin()
    assert list(world.pinned["notes"]["tools"]) == ["read_note"]
    assert "instructions" in world.pinned["notes"]
    if transport == "http":
        headers = [record for record in server.logged("request") if record["request"] == "POST /mcp"][-1]["headers"]
        assert (headers["mcp-protocol-version"], headers["mcp-method"]) == ("2026-07-28", "tools/list")


@pytest.mark.parametrize("version", ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"])
def test_every_legacy_revision(world, version):
    server = world.server(transport="http", version=version)
    world.pin()
    *_, listing, goodbye = (record for record in server.logged("request") if not record["request"].startswith("GET"))
    assert (listing["headers"]["mcp-protocol-version"], listing["headers"]["mcp-session-id"]) == (version, "session-1")
    assert goodbye["request"] == "DELETE /mcp"


def test_an_internal_error_is_no_reason_to_change_era(world):
    server = world.server(era="dual", errors={"initialize": -32603})
    world.run("pin", expect=2)
    assert not server.received("server/discover")


@pytest.mark.parametrize(("method", "code"), [("tools/list", -32603), ("tools/list", -32601), ("prompts/list", -32603)])
def test_a_failed_list_is_never_zero_tools(world, transport, method, code):
    world.server(transport=transport, prompts=[], errors={method: code})
    run = world.report("verify", expect=2)
    assert run.server["toolCount"] is None
    assert PROSE in run.err
    assert PROSE not in run.out + world.audit_log.read_text()


def test_a_server_without_tools_or_templates_is_pinned(world):
    world.server(capabilities={"prompts": {}, "resources": {}}, prompts=[PROMPT], errors={"tools/list": -32601})
    world.pin()
    assert list(world.pinned["notes"]["prompts"]) == ["summarise"]


def test_instructions_prompts_templates_and_further_fields(world, transport, era):
    server = world.server(transport=transport, era=era, instructions="a", prompts=[PROMPT], templates=TEMPLATES)
    world.pin()
    server.set(
        instructions="b", prompts=[{"name": "summarise"}], templates=TEMPLATES[:1], tools=[tool(title="T", vendor=1)]
    )
    row = world.report("verify").server
    assert [(change["kind"], change["fields"]) for change in row["changed"]] == [
        ("tool", ["title", "other"]),
        ("prompt", []),
        ("instructions", []),
        ("templates", []),
    ]
    assert row["surfaceDigest"] == world.pinned["notes"]["surface"]


def test_list_changed_during_the_reading_lists_again(world, transport):
    world.server(transport=transport, notify_before=["tools/list"], after={"tools/list": {"tools": [tool("late")]}})
    world.pin()
    assert list(world.pinned["notes"]["tools"]) == ["late"]


def test_the_reader_answers_ping_and_roots_and_never_calls(world):
    asks = [{"jsonrpc": "2.0", "id": name, "method": name} for name in ("ping", "roots/list", "sampling/createMessage")]
    server = world.server(start={"stdout": "".join(json.dumps(ask) + "\n" for ask in asks)})
    world.pin()
    answers = {answer["id"]: answer for answer in server.received(None)}
    assert answers["ping"]["result"] == {}
    assert answers["roots/list"]["result"]["roots"][0]["uri"] == world.root.as_uri()
    assert "error" in answers["sampling/createMessage"]
    assert server.received("initialize")[0]["params"]["capabilities"].keys() == {"roots", "sampling", "elicitation"}
    assert not server.received("tools/call")


def test_hostile_names_stay_text(world):
    names = ["x[/bold]y", "a\x1b[2J\n::error::b", "::error::c", "##[error]d", "e\u202e\u200b\U000e0041", 'f"\\.]']
    server = world.server("::warning::id", tools=[tool(name) for name in names])
    outputs = [world.pin().text]
    assert set(world.pinned["::warning::id"]["tools"]) == set(names)
    server.set(tools=[read_only(name, description=name) for name in names])
    commands = (["verify"], ["verify", "--format", "json"], ["diff"], ["trust", "--text"], ["pin"], ["audit", "show"])
    outputs += [world.run(*command).text for command in commands]
    assert "x[/bold]y" in outputs[1]
    for text in (*outputs, world.lock.read_text(), world.audit_log.read_text()):
        assert re.fullmatch(r"[ -~\n]*", text)
        assert not re.search(r"(?m)^\s*::|##\[", text)
