"""Which servers run where: in each record, in `doctor`, and in `audit show`."""

import json

from support.client import Client
from support.syslog import forwarding_to, listening, received
from support.world import eventually

from mcplock.core.version import __version__

SECRET = "hunter2-hunter2"


def declare_many(world):
    world.env["API_TOKEN"] = SECRET
    world.configure("web", {"command": "npx", "args": ["-y", "@co/web@1.2.3", "--token", SECRET]})
    world.configure("image", {"command": "docker", "args": ["run", "-i", "ghcr.io/co/image"]})
    world.configure("own", {"command": "npx", "args": ["./private/folder"]})
    world.configure("far", {"type": "http", "url": f"http://me:{SECRET}@127.0.0.1:1/private?key=${{API_TOKEN}}"})
    world.configure("tenant", {"type": "http", "url": "https://${API_TOKEN}.co.test/mcp"})
    world.settings('deny = ["oci:co/image"]')


def code_in(records):
    keys = ("package", "packageVersion", "serverHost", "rule")
    return {each["server"]: [each[key] for key in keys if each.get(key)] for each in records}


CODE = {
    "web": ["npm:@co/web", "1.2.3"],
    "image": ["oci:ghcr.io/co/image", "oci:co/image"],
    "own": [],
    "far": ["127.0.0.1"],
    "tenant": ["***.co.test"],
}


def test_records_name_the_package_or_host_and_a_denials_rule(world):
    declare_many(world)
    world.run("verify", "--offline", expect=3)
    world.run("revoke", "web", expect=0)
    assert code_in(world.events()) == CODE
    assert code_in(world.events("policy_violation")) == {"image": CODE["image"]}
    assert code_in(world.events("revocation")) == {"web": CODE["web"]}
    assert SECRET not in world.audit_log.read_text()
    assert "private" not in world.audit_log.read_text().replace(str(world.root), "")


def test_a_guard_names_it_in_all_its_records(world):
    server = world.server(transport="http")
    world.settings("receipts = true")
    world.pin()
    assert "result" in Client(world, ["mcplock", "guard", "notes", "--url", server.url]).greet().call()
    assert code_in(eventually(lambda: world.events("mcp_tool_call"))) == {"notes": ["127.0.0.1"]}
    assert code_in(each for each in world.events() if each["command"] == "guard") == {"notes": ["127.0.0.1"]}


def test_doctor_gives_and_forwards_the_inventory(world, sockets):
    declare_many(world)
    world.settings(forwarding_to(sockets / "log"), user=True)
    with listening(sockets / "log") as daemon:
        report = world.report("doctor", expect=1).json
        forwarded = received(daemon)
    assert forwarded == world.events("mcp_inventory")
    assert code_in(report["servers"]) == code_in(forwarded) == CODE
    assert {row["server"]: row["state"] for row in forwarded} == dict.fromkeys(CODE, "unpinned") | {"image": "denied"}
    for record in forwarded:
        assert (record["user"], record["host"]) == (report["user"], report["host"])
        assert record["mcplockVersion"] == report["mcplockVersion"] == __version__
    world.run("audit", "verify", expect=0)


def test_a_machine_without_servers_says_so(world):
    world.run("doctor", expect=0)
    assert [(each["server"], each["declarations"]) for each in world.events("mcp_inventory")] == [(None, 0)]
    assert world.run("audit", "show", "--servers", expect=0).out == "No records\n"


def test_audit_show_lists_each_server_once(world):
    declare_many(world)
    world.write(".vscode/mcp.json", {"servers": {"web": world.entries["web"]}})
    world.run("verify", "--offline")
    world.run("doctor")
    lines = world.run("audit", "show", "--servers", expect=0).out.splitlines()
    assert str(world.root) in lines[0]
    assert [line.split()[0] for line in lines[1:]] == ["server", *sorted(CODE)]
    row = json.loads(world.run("audit", "show", "web", "--servers", "--format", "json", expect=0).out)
    assert (row["package"], row["clients"], row["state"]) == ("npm:@co/web", ["claude-code", "vscode"], "unpinned")
