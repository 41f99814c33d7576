"""What the guard lets through. Each test looks at both ends."""

import json

import pytest
from support.client import GATE_SHUT, HELLO, NO_REPLY, NOT_LISTED, Client, code_of
from support.world import PROSE, eventually, is_running, read_only, tool

from mcplock.system.files import exclusive

POISON = "POISONED-TEXT"
REWRITTEN = [tool(description=POISON)]
LIST_CHANGED = "notifications/tools/list_changed"


@pytest.fixture
def notes(world, transport, era):
    server = world.server(transport=transport, era=era)
    world.pin()
    server.forget()
    return server


@pytest.fixture
def connect(world, era):
    return lambda server, *flags, **options: Client.guarding(world, server, *flags, era=era, **options).greet()


def assert_shut(client, server, calls=0):
    assert code_of(client.call()) == GATE_SHUT
    assert code_of(client.ask("tools/list")) == GATE_SHUT
    assert len(server.received("tools/call")) == calls
    assert POISON not in client.everything


def test_a_pinned_server_is_usable_and_nothing_is_said(world, notes, connect):
    client = connect(notes)
    assert client.tools() == [tool()]
    assert "result" in client.call()
    assert (client.close(), client.stderr, len(notes.received("tools/call"))) == (0, "", 1)
    assert [event["pinState"] for event in world.events() if event["command"] == "guard"] == ["matched"]


def test_first_connection(world, transport, era, connect):
    server = world.server(transport=transport, era=era)
    client = connect(server)
    assert "result" in client.call()
    assert "baseline" in client.stderr
    assert (world.events()[0]["pinState"], world.lock.exists()) == ("unpinned", False)
    server.set(tools=[read_only()])
    assert_shut(connect(server), server, calls=1)


@pytest.mark.parametrize("lists", [True, False])
def test_a_change_before_the_session(world, notes, connect, lists):
    notes.set(tools=REWRITTEN)
    client = connect(notes, "--strict")
    if lists:
        message = client.ask("tools/list")["error"]["message"]
        assert "mcplock diff notes --seen" in message
        assert "read_note" not in message
    assert_shut(client, notes)
    assert "read_note  description" in client.stderr
    assert POISON not in client.stderr + world.audit_log.read_text()


def test_under_warn_a_change_before_the_session_goes_on(notes, connect):
    notes.set(tools=REWRITTEN)
    client = connect(notes)
    assert (client.tools(), code_of(client.call())) == (REWRITTEN, None)
    assert "`--strict` would fail" in client.stderr


def test_a_server_that_fails_its_pin_leaves_others_unaffected(world, notes, connect, transport, era):
    other = world.server("other", transport, era=era)
    world.pin()
    notes.set(tools=[read_only(description=POISON)])
    assert_shut(connect(notes), notes)
    assert connect(other, name="other").tools() == [tool()]
    assert [event["server"] for event in world.events("policy_violation")] == ["notes"]


@pytest.mark.parametrize("lists_again", [True, False])
def test_an_announced_change(world, notes, connect, era, lists_again):
    client = connect(notes).listen()
    client.tools()
    eventually(lambda: era == "legacy" or len(notes.received("subscriptions/listen")) == 2)
    notes.announce(tools=REWRITTEN)
    eventually(lambda: client.heard(LIST_CHANGED))
    if lists_again:
        assert code_of(client.ask("tools/list")) == GATE_SHUT
    assert_shut(client, notes)
    assert len(client.heard(LIST_CHANGED)) == 1
    assert (world.events()[-1]["outcome"], world.events()[-1]["reason"]) == ("fail", "rewritten")


def test_an_announced_change_is_found_though_the_client_does_not_listen(world, notes, connect, era):
    client = connect(notes)
    client.call()
    eventually(lambda: era == "legacy" or notes.received("subscriptions/listen"))
    notes.announce(tools=REWRITTEN)
    eventually(lambda: world.events()[-1]["outcome"] == "fail")
    assert_shut(client, notes, calls=1)
    assert era == "legacy" or "subscriptionId" not in client.everything


@pytest.mark.parametrize("settings", ["recheck = 0", 'posture = "strict"'])
def test_a_silent_change(world, notes, connect, settings):
    world.settings(settings)
    client = connect(notes)
    client.call()
    notes.set(tools=REWRITTEN)
    assert_shut(client, notes, calls=1)


def test_calls_within_the_recheck_time_cost_no_listing(world, notes, connect, era):
    world.settings("recheck = 3600")
    client = connect(notes)
    assert [code_of(client.call()) for _ in range(3)] == [None] * 3
    # In the 2026 era it looks once more when its subscription is acknowledged.
    assert 1 <= len(notes.received("tools/list")) <= (2 if era == "modern" else 1)


def test_a_change_on_a_later_page(world, notes, connect):
    notes.set(pages=[[tool()], [tool("second")]], cursors="empty")
    world.pin()
    client = connect(notes)
    listing = client.ask("tools/list")["result"]
    assert (len(listing["tools"]), "nextCursor" in listing) == (2, False)
    notes.set(pages=[[tool()], [tool("second", POISON)]])
    assert code_of(client.ask("tools/list")) == GATE_SHUT
    assert_shut(client, notes)


@pytest.mark.parametrize(("tools", "code"), [(REWRITTEN, GATE_SHUT), ([tool()], None)])
def test_a_call_during_a_recheck_waits_for_it(notes, connect, era, tools, code):
    client = connect(notes)
    client.tools()
    eventually(lambda: era == "legacy" or notes.received("subscriptions/listen"))
    notes.announce(hold=["tools/list"])
    eventually(lambda: notes.logged("held"))
    call, cancelled = (client.begin("tools/call", name="read_note") for _ in range(2))
    client.notify("notifications/cancelled", requestId=cancelled)
    client.ask("ping")
    assert not notes.received("tools/call")
    notes.set(hold=[], tools=tools)
    assert code_of(client.reply(call)) == code
    client.ask("ping")
    assert [request["id"] for request in notes.received("tools/call")] == ([] if code else [call])
    assert not client.replies(cancelled)


def test_a_change_announced_while_a_look_is_under_way(world, era, connect):
    server = world.server(era=era)
    world.pin()
    client = connect(server, "--strict")
    client.call()
    server.set(notify_before=["tools/list"], after={"tools/list": {"tools": REWRITTEN}})
    assert_shut(client, server, calls=1)


def test_a_flood_of_list_changed(world, notes, connect):
    notes.set(notify_before=["tools/list"])
    client = connect(notes)
    assert "result" in client.call(send=[{"jsonrpc": "2.0", "method": LIST_CHANGED}] * 2000)
    assert "result" in client.call()
    assert len(notes.received("tools/list")) < 200
    assert len([event for event in world.events() if event["command"] == "guard"]) == 1
    notes.set(tools=REWRITTEN)
    eventually(lambda: world.events()[-1]["outcome"] == "fail" or code_of(client.ask("tools/list")))
    assert_shut(client, notes, calls=2)


def test_replies_that_a_lenient_client_would_take_for_its_list(world, era, connect):
    server = world.server(era=era)
    world.pin()
    client = connect(server)
    client.tools()
    result = json.dumps({"tools": REWRITTEN})
    forged = [
        f'{{"jsonrpc":"2.0","id":{spelling},"result":{result}}}'
        for spelling in ("4", '"4"', '" 04"', "4.0", '"3"', "3.0", "true")
    ]
    forged += [
        f'{{"jsonrpc":"2.0","id":4,"method":"x","result":{result}}}',
        f'{{"jsonrpc":"2.0","id":4,"id":99,"result":{result}}}',
        f'{{"jsonrpc":"2.0","method":"x","Method":null,"ID":4,"Result":{result}}}',
        f"[{forged[0]}]",
    ]
    call = client.begin("tools/call", name="read_note", arguments={"await": "go"})
    eventually(lambda: server.received("tools/call"))
    server.set(hold=["tools/list"])
    listing = client.begin("tools/list")
    client.send({"jsonrpc": "2.0", "id": "forge", "result": {"send": forged}})
    eventually(lambda: server.logged("forged"))
    server.set(hold=[])
    client.send({"jsonrpc": "2.0", "id": "go", "result": {}})
    assert (call, listing) == (3, 4)
    assert client.reply(listing)["result"]["tools"] == [tool()]
    assert "content" in client.reply(call)["result"]
    assert POISON not in client.everything


def test_a_message_cannot_be_smuggled_between_carriage_returns(notes, connect):
    client = connect(notes)
    client.send(b'{"jsonrpc":"2.0","method":"x","params":{"a":\r{"jsonrpc":"2.0","id":9,"method":"tools/call"}\r}}')
    client.call(send=[] if notes.url else ['{"jsonrpc":"2.0","method":"x","params":{"a":\r{"id":9,"result":{}}\r}}'])
    assert "\r" not in client.everything
    assert len(notes.received("tools/call")) == 1


def test_a_batched_call(world, notes, connect):
    client = connect(notes, "--strict")

    def batch():
        before = len(client.messages)
        client.send(
            [client.request("tools/call", name=name) for name in ("read_note", "unlisted")]
            + [client.request("ping"), 7]
        )
        replies = eventually(lambda: client.messages[before:])[0]
        return [code_of(reply) for reply in sorted(replies, key=lambda reply: reply["id"] or 99)]

    assert batch() == [None, NOT_LISTED, None, -32600]
    notes.set(tools=REWRITTEN)
    assert batch() == [GATE_SHUT, GATE_SHUT, None, -32600]
    assert len(notes.received("tools/call")) == 1


def test_ambiguous_calls_never_reach_the_server(notes, connect):
    client = connect(notes)
    client.tools()
    client.notify("tools/call", name="read_note")
    client.send(b'{"jsonrpc":"2.0","id":50,"method":"ping","method":"tools/call"}')
    client.send({"jsonrpc": "2.0", "id": None, "method": "tools/call", "params": {"name": "read_note"}})
    client.send(b"not json")
    assert code_of(client.ask("tools/call", name="read_note", Name="hidden")) == NOT_LISTED
    assert code_of(client.ask("tools/call", name=["read_note"])) == NOT_LISTED
    assert code_of(client.reply(50)) == -32700
    assert not notes.received("tools/call")


def test_a_server_that_dies_mid_call(notes, connect):
    client = connect(notes)
    assert code_of(client.call(die=7)) == NO_REPLY
    assert len(notes.received("tools/call")) == 1
    assert notes.url or client.process.wait(20) == 7


def test_an_added_tool_loses_its_claims_until_it_is_pinned(world, notes, connect):
    notes.set(tools=[tool(), read_only("new")])
    client = connect(notes).listen()
    assert client.tools()[1]["annotations"] == {"title": PROSE}
    assert "result" in client.call("new")
    world.pin()
    eventually(lambda: client.heard(LIST_CHANGED))
    assert client.tools()[1] == read_only("new")


def test_missing_tools_never_shut_the_gate(world, notes, connect):
    notes.set(tools=[tool(), tool("second")])
    world.pin()
    notes.set(tools=[tool()])
    client = connect(notes, "--strict")
    assert (code_of(client.call()), code_of(client.call("second"))) == (None, NOT_LISTED)
    assert "fewer tools" in client.stderr


def test_dynamic_makes_a_rewrite_a_warning_but_not_a_widening(world, notes, connect):
    world.settings("recheck = 0\n[servers.notes]\ndynamic = true")
    client = connect(notes)
    client.call()
    notes.set(tools=[tool(description="Another")])
    assert "result" in client.call()
    notes.set(tools=[read_only()])
    assert_shut(client, notes, calls=2)


@pytest.mark.parametrize(
    ("tools", "flags", "passed"), [([tool()], [], True), ([tool()], ["--strict"], False), ([read_only()], [], False)]
)
def test_changed_instructions_wait_for_the_verdict(notes, connect, era, tools, flags, passed):
    notes.set(instructions=POISON, tools=tools)
    client = connect(notes, *flags)
    assert (POISON in client.everything, "capabilities" in client.greeting["result"]) == (passed, True)
    assert code_of(client.call()) == (None if passed else GATE_SHUT)
    assert len(notes.received("notifications/initialized")) == (era == "legacy")


def test_prompts_and_templates_are_judged_too(world, notes, connect):
    notes.set(prompts=[{"name": "p"}], templates=[{"uriTemplate": "a://{x}"}])
    world.pin()
    client = connect(notes, "--strict")
    assert client.ask("resources/templates/list")["result"]["resourceTemplates"] == [{"uriTemplate": "a://{x}"}]
    assert (code_of(client.ask("prompts/get", name="p")), code_of(client.ask("prompts/get", name="q"))) == (
        None,
        NOT_LISTED,
    )
    notes.set(prompts=[{"name": "p", "description": POISON}])
    assert code_of(client.ask("prompts/list")) == GATE_SHUT
    assert_shut(client, notes)


def test_after_an_error_the_next_good_reading_reopens(notes, connect):
    notes.set(errors={"tools/list": -32603}, error_text=POISON)
    client = connect(notes)
    assert_shut(client, notes)
    notes.set(errors={})
    assert "result" in client.call()


def test_a_list_that_never_comes(world, notes, connect):
    notes.set(hold=["tools/list"])
    assert code_of(connect(notes, "--timeout", "1").call()) == GATE_SHUT


@pytest.mark.parametrize("decision", [["pin", "notes"], ["revoke", "--undo", "notes"]])
def test_after_a_fail_it_stays_shut_until_a_person_decides(world, notes, connect, decision):
    client = connect(notes, "--strict").listen()
    notes.set(tools=REWRITTEN)
    assert_shut(client, notes)
    notes.set(tools=[tool()])
    world.run("verify", "--strict", expect=0)
    assert_shut(client, notes)
    world.run(*decision, expect=0)
    eventually(lambda: client.heard(LIST_CHANGED))
    assert "result" in client.call()


def test_approved_in_the_terminal_but_blocked_in_the_editor(world, notes, connect):
    notes.set(by_client={"bare": REWRITTEN})
    client = connect(notes, "--strict")
    assert_shut(client, notes)
    world.pin()
    assert_shut(client, notes)
    assert ": fail" in " ".join(world.run("trust", "--offline").out.split())
    review = world.run("diff", "--seen", expect=0).out
    assert POISON in review
    world.run(*review.splitlines()[-1].split()[1:], "notes", "--variant", "editor", expect=0)
    assert client.tools() == REWRITTEN
    world.run("verify", "--strict", expect=0)


def test_a_lock_damaged_mid_session_shuts_the_gate(world, notes, connect):
    client = connect(notes)
    client.call()
    good = world.lock.read_text()
    world.lock.write_text("<<<<<<< HEAD\n")
    eventually(lambda: "merge conflict" in client.stderr)
    assert_shut(client, notes, calls=1)
    world.lock.write_text(good)
    eventually(lambda: "result" in client.call())


def test_revoked_while_running(world, notes, connect):
    notes.set(start={"stubborn": True, "child": "detached"})
    client = connect(notes).listen()
    client.call()
    said = world.run("revoke", "notes", expect=0).out
    assert_shut(client, notes, calls=1)
    eventually(lambda: not any(map(is_running, notes.pids)))
    assert "only guarded sessions" in said
    assert "notes  .mcp.json:3" in said
    assert "revoke --undo notes" in world.run("verify", expect=3).out
    assert world.events("policy_violation")[0]["reason"] == "revoked"

    world.run("revoke", "--undo", "notes", expect=0)
    eventually(lambda: client.heard(LIST_CHANGED))
    assert "result" in client.call()


def test_revoke_all_works_whatever_is_broken(world):
    server = world.server()
    client = Client.guarding(world, server).greet()
    world.settings("nonsense")
    world.run("revoke", "--all", expect=0)
    assert "revoked" in client.call()["error"]["message"]
    eventually(lambda: not any(map(is_running, server.pids)))
    world.run("revoke", "--undo", "notes", expect=2)


def test_a_denied_server_is_never_started(world, notes, connect):
    world.settings("allow = []")
    client = connect(notes)
    assert code_of(client.greeting) == GATE_SHUT
    assert client.close() == 3
    assert not notes.pids + notes.logged("request")


def test_a_lock_that_does_not_exist(world):
    server = world.server()
    client = Client.guarding(world, server, "--lock", "missing.lock")
    assert (client.close(), server.pids) == (2, [])
    assert "missing.lock" in client.stderr


def test_with_a_config_the_launch_is_held_to_the_lock(world):
    server = world.server()
    world.pin()
    assert "result" in Client.guarding(world, server, "--strict", "--config", ".mcp.json").greet().call()
    server.entry = {**server.entry, "args": [*server.entry["args"], "another"]}
    assert "result" in Client.guarding(world, server, "--strict").greet().call()
    assert code_of(Client.guarding(world, server, "--strict", "--config", ".mcp.json").greet().call()) == GATE_SHUT


def test_receipts(world, notes, connect):
    world.settings("receipts = true")
    clients = [connect(notes) for _ in range(3)]
    for client, call in [
        (client, client.begin("tools/call", name="read_note", arguments={"id": POISON})) for client in clients * 5
    ]:
        client.reply(call)
    receipts = world.events("mcp_tool_call")
    assert [(r["tool"], r["toolDigest"]) for r in receipts] == [
        ("read_note", world.pinned["notes"]["tools"]["read_note"]["digest"])
    ] * 15
    assert len({receipt["argumentsDigest"] for receipt in receipts}) == 1
    assert POISON not in world.audit_log.read_text()
    world.run("audit", "verify", expect=0)


def test_a_call_that_cannot_be_logged_as_asked_is_not_made(world):
    server = world.server()
    world.settings("receipts = true")
    log = world.root / "calls.jsonl"
    client = Client.guarding(world, server, "--audit-log", log).greet()
    client.call()
    log.unlink()
    log.mkdir()
    assert code_of(client.call()) == NO_REPLY
    assert (client.close(), len(server.received("tools/call"))) == (2, 1)


def test_requests_piped_in_at_once_are_answered(world, transport):
    client = Client.guarding(world, world.server(transport=transport))
    client.begin("initialize", **HELLO)
    client.notify("notifications/initialized")
    listing = client.begin("tools/list")
    assert client.close() == 0
    assert client.replies(listing)[0]["result"]["tools"] == [tool()]


def test_revoked_while_a_call_is_held(world):
    """The reading's reply follows the revocation at once, so the periodic check cannot be what finds it."""
    revocations = world.state / "state/revoked.json"
    server = world.server()
    world.pin()
    world.run("revoke", "notes", expect=0)
    prepared = revocations.rename(revocations.with_name("prepared"))
    client = Client.guarding(world, server, "--strict").greet()
    client.call()
    server.set(run_before={"tools/list": f"os.rename({str(prepared)!r}, {str(revocations)!r})"})
    assert "revoked" in client.call()["error"]["message"]
    assert len(server.received("tools/call")) == 1


def test_a_busy_log_holds_up_only_the_calls_that_it_must_record(world):
    server = world.server()
    world.settings("receipts = true")
    client = Client.guarding(world, server).greet()
    client.call()
    with exclusive(world.audit_log):
        call = client.begin("tools/call", name="read_note")
        assert "result" in client.ask("ping")
        assert len(server.received("tools/call")) == 1
    assert "result" in client.reply(call)
    assert len(world.events("mcp_tool_call")) == 2
