"""Which calls a freeze and the airlock stop, what an approval is bound to, and what its receipt says of a task."""

import json

import pytest
from support.bank import Bank, awaited, has_run, refusal
from support.client import Client, code_of
from support.people import enrol, person
from support.world import BIN, REPOSITORY, eventually, npm_server, read_only

NO_WAIT, NOT_RUN = "airlock = true\nhold = 0\n", -31005
FILENAME = {"type": "string", "description": "Save snapshot to a file instead of returning it in the response."}
SNAPSHOT = read_only("snapshot", inputSchema={"type": "object", "properties": {"filename": FILENAME, "depth": {}}})


def waits(client, name="pay", **arguments):
    return awaited(refusal(client.call(name, **arguments)))


def test_a_freeze_stops_every_call_and_only_a_signer_narrows_it(world, era):
    bank = Bank(world, "", era=era)
    client = bank.guard()

    def passes():
        methods = ("resources/read", "tasks/update", "vendor/unknown", "tasks/get", "tasks/cancel")
        return [has_run(client.call()), *(each for each in methods if code_of(client.ask(each)) != NOT_RUN)]

    world.run("freeze", "--allow-reads", expect=0)
    assert passes() == [True, "resources/read", "tasks/get", "tasks/cancel"]
    world.run("freeze", expect=0)
    assert "reads are frozen too" in world.run("freeze", "--allow-reads", expect=0).out
    assert passes() == [False, "tasks/get", "tasks/cancel"] and client.tools()
    assert not bank.server.received("tasks/update") and len(bank.server.received("tools/call")) == 1
    assert [each["stops"] for each in world.events("freeze")] == ["writes", "all", "all"]


def test_a_freeze_keeps_back_a_yes_to_a_servers_question(world):
    client = Bank(world, "").guard()
    question = {"jsonrpc": "2.0", "id": "sure", "method": "elicitation/create", "params": {}}
    call = client.begin("tools/call", name="pay", arguments={"send": [question], "await": "sure"})
    eventually(lambda: client.heard("elicitation/create"))
    world.run("freeze", expect=0)
    client.send({"jsonrpc": "2.0", "id": "sure", "result": {"action": "accept"}})
    assert code_of(json.loads(client.reply(call)["result"]["content"][0]["text"])) == NOT_RUN


def test_a_freeze_keeps_back_a_yes_that_comes_with_a_read_and_a_request_without_an_id(world):
    bank = Bank(world, "", era="modern")
    client = bank.guard()
    world.run("freeze", "--allow-reads", expect=0)
    for method in ("tasks/update", "vendor/unknown", "notifications/roots/list_changed"):
        client.notify(method)
    yes, no = ({"inputResponses": {"sure": {"action": action}}} for action in ("accept", "decline"))
    assert "frozen" in refusal(client.ask("tools/call", name="read_note", **yes))
    assert code_of(client.ask("resources/read", uri="a:b", **yes)) == NOT_RUN
    assert has_run(client.ask("tools/call", name="read_note", **no))
    assert bank.server.received("notifications/roots/list_changed")
    assert bank.server.received("tasks/update") == bank.server.received("vendor/unknown") == []


def test_a_read_that_saves_to_a_file_is_pointed_out_held_and_frozen(world):
    server = world.server(tools=[SNAPSHOT, read_only()])
    enrol(world, person(world))
    note = "can save to a file with `filename`: snapshot"
    assert note in " ".join(world.run("diff").out.split())
    world.pin()
    for flags in ([], ["--offline"]):
        assert note in " ".join(world.run("trust", *flags).out.split())
        assert world.report("trust", *flags).server["savesToFile"] == {"snapshot": ["filename"]}
    plain = Client.guarding(world, server).greet()
    world.settings("hold = 0")
    held = Client.guarding(world, server, "--airlock").greet()
    assert has_run(held.call("snapshot", depth=1)) and waits(held, "snapshot", filename="mcplock.toml")
    world.run("freeze", "--allow-reads", expect=0)
    assert "frozen" in refusal(plain.call("snapshot", filename="mcplock.toml")) and has_run(plain.call("snapshot"))
    assert not any("filename" in call["params"]["arguments"] for call in server.received("tools/call"))


def test_a_repeat_joins_whatever_its_meta_and_the_signed_meta_is_sent(world):
    bank = Bank(world, NO_WAIT)
    client = bank.guard()
    bank.approve(awaited(refusal(client.ask("tools/call", name="pay", arguments={}, _meta={"vscode.requestId": "a"}))))
    assert has_run(client.ask("tools/call", name="pay", arguments={}, _meta={"vscode.requestId": "b", "as": "root"}))
    assert bank.server.received("tools/call")[0]["params"]["_meta"] == {"vscode.requestId": "a"}


@pytest.mark.parametrize("declared", [True, False], ids=["declared", "inherited"])
def test_an_approval_is_bound_to_the_servers_variables_but_not_to_the_session(world, declared):
    bank = Bank(world, NO_WAIT)
    world.configure("notes", bank.server.entry | {"env": {"DB": "${DB}"} if declared else {}})
    bank.approve(request := waits(bank.guard(env={"DB": "staging", "CLAUDE_CODE_SESSION_ID": "1", "TMUX_PANE": "%1"})))
    assert waits(bank.guard(env={"DB": "production"})) != request and not bank.ran
    assert has_run(bank.guard(env={"DB": "staging", "CLAUDE_CODE_SESSION_ID": "2"}).call("pay"))


def test_an_approval_is_bound_to_a_remote_servers_headers(world):
    bank = Bank(world, NO_WAIT, "http")
    world.configure("notes", bank.server.entry | {"headers": {"X-Db": "${DB}", "Authorization": "Bearer open-sesame"}})
    bank.approve(request := waits(bank.guard(env={"DB": "staging"})))
    shown = world.run("airlock", "show", request, expect=0).out
    assert bank.server.url in shown and "X-Db=staging" in shown and "sesame" not in shown
    assert waits(bank.guard(env={"DB": "production"})) != request and not bank.ran


def test_the_project_client_and_command_are_shown_everywhere_and_signed(world):
    bank = Bank(world, NO_WAIT)
    env = {"DB": "staging", "API_TOKEN": "open-sesame", "URL": "postgres://me:sesame-too@db.example/orders"}
    bank.server.entry["args"] += ["--password", "sesame-three", "--host", "prod3x.internal"]
    world.configure("notes", bank.server.entry | {"env": env})
    client, key = bank.guard(env=env, identity=("edi\x1btor", {})), bank.people["alice"].key
    request = waits(client)
    world.run("airlock", "export", request, "--output", "export.json", expect=0)
    wide = {"env": {"COLUMNS": "500"}, "expect": 0}
    signed = world.run("airlock", "sign", "export.json", "--key", key, "--yes", **wide)
    shown = [signed.err, world.run("airlock", "show", request, **wide).out, world.run("airlock", "list", **wide).out]

    stored = bank.files / "requests" / request / "request.json"
    stored.write_bytes((original := stored.read_bytes()).replace(b"DB=staging", b"DB=test"))
    assert "not for this request" in world.run("airlock", "approve", "--code", signed.out, expect=2).err
    stored.write_bytes(original)
    world.run("airlock", "approve", "--code", signed.out, expect=0)
    assert has_run(client.call("pay"))
    client.close()
    world.write("trusted", world.run("signers", "list", "--export").out)
    world.run("receipts", "export", request, "--output", "out", expect=0)
    shown += [
        world.run("receipts", *words, **wide).out for words in (["list"], ["verify", "out", "--signers", "trusted"])
    ]
    for text in shown:
        assert all(each in text for each in (str(world.root), r"edi\x1btor", "scripted.py", "DB=staging", "db.example"))
        assert "--host prod3x.internal" in text
    assert not any("sesame" in text for text in (*shown, original.decode()))


WORKING = {"taskId": "t", "status": "working"}
DONE = {"taskId": "t", "status": "completed"}


@pytest.mark.parametrize(
    ("era", "steps", "outcome"),
    [
        ("legacy", [("tasks/get", WORKING), ("tasks/get", DONE | {"taskId": "other"})], "unknown"),
        ("legacy", [("tasks/get", WORKING | {"status": "failed"})], "error"),
        ("legacy", [("tasks/get", DONE)], "ok"),
        ("legacy", [("tasks/get", DONE), ("tasks/result", {"isError": True})], "error"),
        ("legacy", [("tasks/cancel", WORKING | {"status": "cancelled"})], "error"),
        ("legacy", [("tasks/list", {"tasks": [WORKING | {"status": "failed"}]})], "error"),
        ("legacy", [("notifications/tasks/status", WORKING | {"status": "failed"})], "error"),
        ("modern", [("tasks/get", DONE | {"result": {"content": []}})], "ok"),
        ("modern", [("notifications/tasks", DONE | {"result": {"isError": True}})], "error"),
    ],
)
def test_a_receipt_says_how_a_task_ended(world, era, steps, outcome):
    bank = Bank(world, NO_WAIT, era=era)
    client = bank.guard()
    bank.approve(request := waits(client))
    bank.server.set(
        raw={"tools/call": json.dumps({"task": WORKING} if era == "legacy" else WORKING | {"resultType": "task"})}
    )
    client.call("pay")
    for method, content in steps:
        if method.startswith("notifications/"):
            bank.server.set(send_before={"ping": {"jsonrpc": "2.0", "method": method, "params": content}})
            client.ask("ping")
        else:
            bank.server.set(raw={method: json.dumps(content)})
            client.ask(method, taskId="t")
    client.close()
    assert bank.outcome(request) == outcome


TASK_CLIENT = """
import { execFileSync } from "node:child_process";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const { command, args, cwd, key } = JSON.parse(process.argv[1]);
const client = new Client({ name: "sdk", version: "1" }, { capabilities: { tasks: {} } });
await client.connect(new StdioClientTransport({ command, args, cwd, env: process.env }));
await client.listTools();
async function call() {
  let last;
  const params = { name: "simulate-research-query", arguments: { topic: "locks" } };
  for await (last of client.experimental.tasks.callToolStream(params, undefined, { task: {} }));
  console.log(last.error?.message ?? last.type);
}
await call();
execFileSync(command, ["airlock", "approve", "--key", key, "--yes"], { cwd });
await call();
await client.close();
"""


def test_the_typescript_sdk_reads_the_answer_to_a_held_task_call(world):
    entry, alice = npm_server("everything"), person(world)
    enrol(world, alice)
    world.settings(NO_WAIT)
    args = ["guard", "everything", "--", entry["command"], *entry["args"]]
    given = json.dumps({"command": str(BIN / "mcplock"), "args": args, "cwd": str(world.root), "key": str(alice.key)})
    node = world.spawn(["node", "--input-type=module", "-e", TASK_CLIENT, given], cwd=REPOSITORY / ".tools/node")
    held, repeated = node.communicate(timeout=100)[0].decode().splitlines()
    (receipt,) = world.run("receipts", "list", "--format", "json").json["receipts"]
    assert (awaited(held), repeated, receipt["outcome"]) == (receipt["id"], "result", "ok")


def test_payloads_are_removed_on_request_and_their_receipts_still_verify(world):
    bank = Bank(world, NO_WAIT)
    client = bank.guard()
    sent, denied = waits(client, password="first-secret"), waits(client, password="second-secret")
    bank.approve(sent)
    client.call("pay", password="first-secret")
    world.run("airlock", "deny", denied, expect=0)

    def kept():
        text = b"".join(path.read_bytes() for path in world.state.rglob("*") if path.is_file())
        return [each for each in ("first", "second") if f"{each}-secret".encode() in text]

    for words in ([], [sent, "--denied"], ["--older-than", "old"], [sent, "../x"]):
        world.run("receipts", "forget", *words, expect=2)
    world.run("receipts", "forget", "--older-than", "1d", expect=0)
    assert kept() == ["first", "second"]
    world.run("receipts", "forget", "--denied", expect=0)
    assert kept() == ["first"] and "denied" in refusal(client.call("pay", password="second-secret"))
    assert "Removed 1 payload" in world.run("receipts", "forget", sent, expect=0).out and kept() == []
    assert "removed" in world.run("receipts", "export", sent, "--output", "out", "--with-payload", expect=2).err
    world.run("receipts", "export", sent, "--output", "out", expect=0)
    world.write("trusted", world.run("signers", "list", "--export").out)
    world.run("receipts", "verify", "out", "--signers", "trusted", expect=0)
