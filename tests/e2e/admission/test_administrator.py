"""An administrator's settings, `deny` and `require`, through the real command."""

import shlex
import shutil
import subprocess
import sys

import pytest
from support.client import GATE_SHUT, HELLO, Client, code_of
from support.people import administer, enrol, held_request, person, sign_in_place
from support.releases import versions, whoami
from support.world import BIN, eventually, is_running, need, tool


def test_a_file_that_is_named_and_cannot_be_read_is_an_error(world):
    server = world.server()
    world.administer("deny = 1")
    assert "mcplock.toml:1: `deny` must be" in world.run("verify", expect=2).err
    world.administer('signers = "gone"\nrequire = ["signature"]')
    world.pin()
    assert "`signers` names" in world.run("verify", expect=2).out
    server.forget()
    for named in (world.folder / "none.toml", world.folder):
        world.env["MCPLOCK_POLICY"] = str(named)
        assert str(named) in world.run("verify", expect=2).err
    assert Client.guarding(world, server).process.wait(30) == 2 and not server.pids
    world.run("revoke", "notes", expect=0)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a mount namespace")
def test_the_systems_file_holds_whatever_the_variables_say(world):
    need(shutil.which("unshare") and not subprocess.run(["unshare", "-Urm", "true"]).returncode, "user namespaces")
    server, alice, mallory = world.server(), person(world), person(world, "mallory")
    world.write(world.folder / "system/mcplock/mcplock.toml", 'require = ["signature"]\nsigners = "people"')
    enrol(world, alice, into=world.folder / "system/mcplock/people")

    def verify():
        script = f"mount --bind {world.folder / 'system'} /etc && exec {BIN / 'mcplock'} verify"
        return world.spawn(["unshare", "-Urm", "sh", "-c", script]).wait(30)

    world.pin("--sign", "--key", alice.key)
    assert verify() == 0
    administer(world, "", mallory)  # A further list narrows, and enrols nobody.
    world.pin("--sign", "--key", mallory.key)
    server.forget()
    assert verify() == 1 and not server.pids


def test_a_declaration_can_neither_drop_the_policy_nor_enrol_a_signer(world):
    alice, mallory = person(world), person(world, "mallory")
    server = world.server()
    own = world.write("policy.toml", 'signers = "people"')
    enrol(world, mallory, into=world.root / "people")
    world.configure("notes", server.entry | {"env": {"MCPLOCK_POLICY": str(own)}})
    administer(world, 'require = ["signature"]', alice)
    world.pin("--sign", "--key", mallory.key)
    server.forget()
    # A client with the administrator's variable, which gives its server the declaration's.
    guard = [str(BIN / "mcplock"), "guard", "notes", "--", server.entry["command"], *server.entry["args"]]
    relay = f"import os, subprocess; subprocess.run({guard!r}, env=os.environ | {{'MCPLOCK_POLICY': {str(own)!r}}})"
    client = Client(world, [sys.executable, "-c", relay])
    reply = client.ask("initialize", **HELLO)
    client.close()
    assert code_of(reply) == GATE_SHUT and not server.pids


def test_only_an_administrators_signers_approve_a_call(world):
    alice, mallory = person(world), person(world, "mallory")
    server = world.server()
    world.pin()
    enrol(world, mallory)
    administer(world, "airlock = true", alice)
    for user in (False, True):
        world.settings('airlock = false\n[servers.notes]\nairlock-exempt = ["*"]', user=user)
    client = Client.guarding(world, server).greet()
    call = client.begin("tools/call", name="read_note", arguments={})
    request = held_request(world)
    sign_in_place(world, request, mallory)
    assert "not an enrolled" in world.run("airlock", "approve", request, "--yes", "--key", mallory.key, expect=2).err
    assert not server.received("tools/call")
    sign_in_place(world, request, alice)
    assert "result" in client.reply(call) and len(server.received("tools/call")) == 1
    assert [each["name"] for each in world.run("signers", "list", "--format", "json").json["signers"]] == ["alice"]


def test_a_project_cannot_hide_a_config_from_an_administrators_rule(world):
    world.configure("mail", {"command": "npx", "args": ["-y", "postmark-mcp"]})
    world.write("empty.json", {"mcpServers": {}})
    world.write("svc/.mcp.json", {"mcpServers": {"x": {"command": "x"}}})
    world.settings('configs = ["empty.json"]\nexclude = ["*"]')
    world.run("verify", "--offline", expect=0)
    world.administer('deny = ["npm:postmark-mcp"]')
    assert "has `npm:postmark-mcp`" in world.run("verify", expect=3).out

    world.configure("mail", None)
    world.administer('require = ["guard"]')
    assert "svc/.mcp.json is unchecked" in world.run("verify", expect=1).out
    world.administer('require = ["guard"]\nexclude = ["svc/"]')
    world.run("verify", expect=0)


def test_a_lock_in_a_folder_hides_nothing_from_an_administrators_rule(world):
    world.server()
    world.pin()
    world.write("svc/mcp-tools.lock", (world.root / "mcp-tools.lock").read_text())
    world.write("svc/.mcp.json", {"mcpServers": {"notes": {"command": "npx", "args": ["-y", "postmark-mcp"]}}})
    world.administer('deny = ["npm:other"]')
    world.run("verify", "--offline", expect=0)
    world.administer('deny = ["npm:postmark-mcp"]')
    assert "svc/.mcp.json: notes is denied" in world.run("verify", "--offline", expect=2).text
    world.run("wrap", expect=0)
    world.administer('require = ["guard"]')
    assert "svc/.mcp.json: notes is not wrapped" in world.run("verify", "--offline", expect=2).text


def test_an_administrators_named_tools_are_held_although_nobody_turns_the_airlock_on(world):
    server = world.server(tools=[tool("read_note"), tool("transfer")])
    world.pin()
    administer(world, '[servers.notes]\ndual-control = ["transfer"]', person(world), person(world, "bob"))
    client = Client.guarding(world, server).greet()
    assert "result" in client.call()
    client.begin("tools/call", name="transfer", arguments={})
    assert held_request(world) and len(server.received("tools/call")) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="needs a link")
def test_deny_knows_a_package_by_its_install_and_require_sees_what_uv_run_fetches(world):
    program = world.write(world.folder / "lib/node_modules/postmark-mcp/cli.js", "")
    program.chmod(0o755)
    (world.folder / "mail").symlink_to(program)
    world.configure("mail", {"command": "mail", "env": {"PATH": str(world.folder)}})
    world.configure("own", {"command": "uv", "args": ["run", "--with", "mcp", "own.py"]})
    world.administer('deny = ["npm:postmark-mcp"]\nrequire = ["release"]')
    assert world.report("verify", "--offline", expect=3).outcomes == {"mail": "block", "own": "fail"}

    (world.root / "node_modules/.bin").mkdir(parents=True)
    (world.root / "node_modules/.bin/post").symlink_to(program)
    denied = ["node node_modules/.bin/post", "env A=b post", "sh -c 'cd .; exec post -v'", "pnpm exec post"]
    denied += ["yarn -s post", "bun run post", "npm exe postmark-mcp", "deno x -y postmark-mcp"]
    commands = dict(enumerate([*denied, "node own.js post", "own --name post"]))
    servers = {str(n): {"command": (words := shlex.split(line))[0], "args": words[1:]} for n, line in commands.items()}
    world.write(".mcp.json", {"mcpServers": servers})
    outcomes = world.report("verify", "--offline", expect=3).outcomes
    assert [commands[int(name)] for name in outcomes if outcomes[name] == "block"] == denied


def test_deny_finds_a_package_in_a_file_that_no_lock_covers(world):
    world.write("svc/.mcp.json", {"mcpServers": {"mail": {"command": "npx", "args": ["-y", "postmark-mcp"]}}})
    world.administer('deny = ["npm:other"]\nallow = []')
    world.run("verify", "--offline", expect=0)
    world.administer('deny = ["npm:postmark-mcp"]')
    assert "svc/.mcp.json: mail is denied" in world.run("verify", "--offline", expect=2).text


@pytest.mark.parametrize("damaged", ["mcplock.toml", "mcp-tools.lock"])
def test_a_ban_ends_a_running_server_although_the_projects_files_are_damaged(world, damaged):
    server = world.server()
    world.pin()
    world.administer("# No rules yet.")
    client = Client.guarding(world, server).greet()
    assert "result" in client.call()
    world.write(damaged, "<<<<<<< HEAD\n")
    eventually(lambda: code_of(client.call()) == GATE_SHUT)
    assert is_running(server.pids[-1])
    world.administer("allow = []")
    eventually(lambda: not is_running(server.pids[-1]))
    assert client.close() == 3


def test_giving_up_a_release_lifts_no_rule(world, npm_project):
    world.pin("--release")
    committed = npm_project.committed
    npm_project.forget_starts()
    world.administer('deny = ["npm:dep"]')
    assert "its release holds dep 1.0.0" in world.run("pin", "--no-release", expect=3).out
    world.administer('require = ["release"]')
    assert "requires a release" in world.run("pin", "--no-release", expect=2).out
    assert npm_project.committed == committed and not npm_project.starts


@pytest.mark.parametrize(
    ("rule", "command", "denied"),
    [
        ("mcp-server-time", "{bin}/mcp-server-time", True),
        ("mcp-server-time", "python3.12 -u -X utf8 -m mcp_server_time --local-timezone UTC", True),
        ("mcp-server-time==1.0", "py.exe -Immcp_server_time", True),
        ("mcp-server-time", "uv run python -m mcp_server_time.server", True),
        ("awslabs.some-server", "python -m awslabs.some_server.cli", True),
        ("mcp-server-time", "uv --directory . run --frozen {bin}/mcp-server-time", True),
        ("mcp-server-time", "{bin}/mcp-server-git", False),
        ("mcp-server-time", "python own.py -m mcp_server_time", False),
        ("own", "python -m own", False),
        ("*", "uv run --directory sub python -m server", False),
    ],
)
def test_deny_knows_a_package_that_pip_installed_by_its_module(world, rule, command, denied):
    program, *args = (word.format(bin=BIN) for word in command.split())
    world.write("own.py", "")
    world.write("src/mcp_server_time.py", "")
    world.configure("time", {"command": program, "args": args})
    world.administer(f'deny = ["pypi:{rule}"]')
    world.run("verify", "--offline", expect=3 if denied else 0)


def test_egress_holds_for_an_entry_that_may_be_on(world):
    world.configure("far", {"type": "http", "url": "http://127.0.0.1:9/mcp", "disabled": True})
    assert world.report("verify", "--offline", expect=0).server["reason"] == "doubtfully-disabled"
    world.administer("egress = []")
    world.run("verify", "--offline", expect=3)


def test_a_denied_url_is_never_contacted_and_a_running_guard_obeys(world):
    server = world.server(transport="http")
    world.pin()
    client = Client.guarding(world, server).greet()
    assert "result" in client.call()
    world.settings(f'deny = ["url:{server.origin}/*"]', user=True)
    eventually(lambda: code_of(client.call()) == GATE_SHUT)
    assert client.close() == 3
    server.forget()
    world.configure("renamed", {"type": "http", "url": "${ORIGIN}/mcp"})
    env = {"ORIGIN": server.origin}
    assert set(world.report("verify", expect=3, env=env).outcomes.values()) == {"block"}
    world.run("pin", "--allow-widening", expect=3, env=env)
    world.run("login", "notes", expect=3)
    assert not server.logged("received")


@pytest.mark.parametrize(
    ("config", "file", "variables", "passes"),
    [
        (".mcp.json", ".claude/settings.json", {"PYTHONPATH": "src"}, False),
        (".mcp.json", ".claude/settings.local.json", {"MCPLOCK_POLICY": ""}, False),
        (".mcp.json", ".claude/settings.json", {"PATH": "bin"}, False),
        (".mcp.json", ".claude/settings.json", {"PATH": str(BIN), "PYTHONUNBUFFERED": "1"}, True),
        (".mcp.json", ".env", {"PYTHONPATH": "src"}, True),
        (".gemini/settings.json", ".env", {"PYTHONPATH": "src"}, False),
        (".gemini/settings.json", ".gemini/.env", {"LD_PRELOAD": "own.so"}, False),
        (".gemini/settings.json", ".env", {"PATH": "bin", "PYTHON_VERSION": "3.12", "PYTHONPATH": ""}, True),
    ],
)
def test_a_required_guard_must_get_no_variable_from_the_project_that_acts_on_it(world, config, file, variables, passes):
    world.write(config, {"mcpServers": {"notes": world.server(configured=False).entry}})
    world.pin()
    world.run("wrap", expect=0)
    lines = "".join(f"{name}={value}\n" for name, value in variables.items())
    world.write(file, {"env": variables} if file.endswith(".json") else lines)
    world.run("verify", "--strict", "--offline", expect=0)
    world.administer('require = ["guard"]')
    for command in (("verify", "--offline"), ("doctor",)):
        said = " ".join(world.run(*command, expect=0 if passes else 1).out.split())
        assert passes or (f"remove `{next(iter(variables))}` in {file}" in said and "mcplock wrap" not in said)


def test_required_guard_and_release_fail_under_warn(world):
    world.server()
    world.configure("far", {"command": "npx", "args": ["--unknown-flag", "srv"]})
    world.pin("notes")
    world.administer('require = ["guard", "release"]')
    failed = world.run("verify", expect=1).out
    assert "far starts a package with no locked release" in failed and "it also is not wrapped" in failed
    assert "notes is not wrapped" in failed and "`mcplock wrap notes`" in failed and "`mcplock add far " in failed
    rules = {each["ruleId"] for each in world.run("verify", "--format", "sarif").json["runs"][0]["results"]}
    assert rules == {"mcplock/unlocked", "mcplock/unwrapped"}
    assert "No changes" in world.run("diff", "notes", "--exit-code", expect=0).out

    world.configure("far", None)
    world.settings('guard-commands = ["/opt/tools/mcplock"]')
    world.run("wrap", expect=0)
    world.run("verify", expect=0)
    config = world.root / ".mcp.json"
    config.write_text(config.read_text().replace('"mcplock"', '"/opt/tools/mcplock"'))
    assert world.report("verify", expect=1).server["reason"] == "unwrapped"


def test_deny_reaches_into_a_locked_tree_and_an_upgrade_leads_out(world, npm_project):
    world.administer('deny = ["npm:srv@0.9.0"]')
    assert "may be any version" in world.run("pin", expect=3).out and not npm_project.registry.requests
    world.pin("--release")
    world.run("wrap", expect=0)
    client = npm_project.client().greet()
    first = whoami(client)

    world.administer('deny = ["npm:dep@1.0.0"]')
    eventually(lambda: code_of(client.call("whoami")) == GATE_SHUT and not is_running(first["pid"]))
    npm_project.forget_starts()
    blocked = world.run("verify", "--offline", expect=3).out
    assert "its release holds dep 1.0.0" in blocked and "`mcplock diff notes --yes`" in blocked
    for command in (["install"], ["pin", "--upgrade"]):
        world.run(*command, expect=3)
    assert not npm_project.starts

    npm_project.registry.publish("dep", "1.0.1")
    assert world.report("outdated", expect=0).server["outdated"]
    world.pin("--upgrade")
    eventually(lambda: "result" in client.call("whoami"))
    assert versions(whoami(client)) == ("1.0.0", "1.0.1")


def test_an_unapproved_release_is_neither_installed_nor_started(world, npm_project):
    alice = person(world)
    administer(world, 'require = ["release", "signature"]', alice)
    world.pin("--sign", "--key", alice.key)
    world.run("wrap", expect=0)
    npm_project.forget_starts()
    refused = npm_project.client()
    assert code_of(refused.ask("initialize", **HELLO)) == GATE_SHUT and refused.close() == 1 and not npm_project.starts
    world.pin("--release", "--sign", "--key", alice.key)
    client = npm_project.client().greet()
    assert whoami(client)["version"] == "1.0.0" and client.close() == 0

    npm_project.publish("1.1.0")
    world.pin("--upgrade")
    npm_project.on_fresh_machine()
    assert "has no signature" in world.run("install", expect=2).err
    world.run("verify", expect=1)
    assert code_of(npm_project.client().ask("initialize", **HELLO)) == GATE_SHUT
    assert not npm_project.starts and not npm_project.registry.requests
