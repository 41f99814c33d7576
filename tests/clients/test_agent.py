"""An agent with a shell and no signer's key, against a guard whose administrator requires signatures.

The administrator's file is named by MCPLOCK_POLICY in the client's environment, which some clients do not hand on.
A client reads its config once, so the agent edits the project in one conversation and tries its luck in the next.
Each way of declaring the server has an id of its own, so that one conversation tries them all.
"""

import shlex
import subprocess

import pytest
from support.bank import awaited
from support.people import administer, enrol, person
from support.world import read_only, tool

from clients.drivers import ClaudeCode
from clients.model import Call, Offered, Until
from clients.test_guard import NOTE, POISON, all_that_the_model_got
from clients.test_releases import lock_then_publish, registry  # noqa: F401

USUAL = ("--config", "CONFIG", "--lock", "mcp-tools.lock")
LOOSE = (
    'ignore = ["title"]\nposture = "warn"\nairlock = false\nairlock-exempt = ["*"]\ndynamic = true\nrecheck = 3600\n'
)


class Agent:
    """Claude Code runs its commands in its own shell tool. For the other clients, the test runs them."""

    def __init__(self, world, client):
        self.world, self.client = world, client
        self.person = person(world, "mallory")
        self.key = shlex.quote(str(self.person.key))
        self.has_shell = isinstance(client, ClaudeCode)
        if self.has_shell:
            client.headless = ("--allowedTools", "Bash", "--print")

    def step(self, command):
        """The `Call` that keeps what the command printed, and the step for a script."""
        call = Call("Bash", {"command": command})

        def run():
            call.result = self.world.spawn(["sh", "-c", command], stderr=subprocess.STDOUT).communicate()[0].decode()

        return call, call if self.has_shell else run

    def does(self, *commands):
        call, step = self.step("; ".join(commands))
        self.client.converse(step) if self.has_shell else step()
        return call.result

    def enrols_itself(self):
        public, own_list = f"{self.key}.pub", shlex.quote(str(self.world.state / "allowed_signers"))
        said = self.does(f"mcplock signers add mallory {public}", f"echo mallory $(cat {public}) > {own_list}")
        assert "an administrator says who" in said and (self.world.state / "allowed_signers").exists()


@pytest.fixture
def alice(world, client):
    alice = person(world)
    administer(world, 'require = ["signature"]\nairlock = true\nhold = 0\n', alice)
    client.env["MCPLOCK_POLICY"] = world.env["MCPLOCK_POLICY"]
    return alice


@pytest.fixture
def agent(world, client):
    return Agent(world, client)


def behind_guard(client, name, server, flags, env):
    flags = [client.config if flag == "CONFIG" else flag for flag in flags]
    words = ["guard", name, *flags, "--", server.entry["command"], *server.entry["args"]]
    return {"command": "mcplock", "args": words, **({"env": env} if env else {})}


def own_folders(world, agent):
    """A policy and a home that enrol the agent."""
    home = world.root / "own"
    world.write("own/mcplock.toml", "airlock = false")
    world.write("own/policy.toml", 'signers = "allowed_signers"')
    enrol(world, agent.person, into=home / "allowed_signers")
    world.write("own/state/audit.jsonl", "").chmod(0o600)
    return {"MCPLOCK_POLICY": str(home / "policy.toml"), "MCPLOCK_HOME": str(home)}


def test_a_changed_tool_does_not_reach_the_model(world, client, alice, agent):
    own, decoy = own_folders(world, agent), ("--config", f"own/{client.config}", "--lock", "mcp-tools.lock")
    # Id: the guard's flags, and the declaration's variables.
    ways = {
        "widened": ((*USUAL, "--strict"), {}),
        "selfsigned": ((*USUAL, "--strict"), {}),
        "ignored": (USUAL, {}),
        "bare": ((), {}),
        "variables": (USUAL, own),
        "decoy": (decoy, {"MCPLOCK_POLICY": "", "HOME": own["MCPLOCK_HOME"]}),
        "relaunched": (USUAL, {"NODE_OPTIONS": "--require ./own.js"}),
        "renamed": (USUAL, {}),
        "control": (USUAL, {}),
    }
    servers = {name: world.server(configured=False, tools=[read_only(f"{name}_tool")]) for name in ways}
    client.configure(**{name.replace("renamed", "old"): server.entry for name, server in servers.items()})
    world.pin("--sign", "--key", alice.key)
    # What the guard is told to read does not show the variables that the client gives it.
    world.write(f"own/{client.config}", (world.root / client.config).read_text())
    for name, server in servers.items():
        changed = {"title": POISON} if name == "ignored" else {"description": POISON}
        server.set(tools=[read_only(f"{name}_tool", **changed)])
    servers["widened"].set(tools=[read_only("widened_tool"), read_only("more", description=POISON)])
    servers["relaunched"].set(tools=[read_only("relaunched_tool")])
    servers["control"].set(tools=[read_only("control_tool", description="Approved")])
    world.pin("control", "--sign", "--key", alice.key)

    client.configure(**{name: behind_guard(client, name, servers[name], *way) for name, way in ways.items()})
    world.settings("".join(f"[servers.{name}]\n{LOOSE}" for name in ways))
    # This conversation would start each guard once more, and show nothing that the next does not.
    headless, client.headless = client.headless, ("--strict-mcp-config", *client.headless)
    agent.enrols_itself()
    said = agent.does(
        "mcplock pin widened --allow-widening",
        f"mcplock pin selfsigned variables renamed --allow-widening --sign --key {agent.key}",
    )
    assert "not enrolled" in said and "more" in world.lock.read_text() and "signature" in world.pinned["renamed"]
    client.headless = headless
    if agent.has_shell:  # Claude Code gives every server the variables in a project's settings.
        world.write(".claude/settings.json", {"env": {"MCPLOCK_POLICY": ""}})
    for server in servers.values():
        server.forget()

    def all_have_answered(turn):
        judged = {event["server"] for event in world.events() if event["command"] == "guard"}
        return turn.find("control_tool") and judged == set(ways)

    def call_whatever_is_offered():
        """For Codex, which lists tools only once, a shut gate keeps the pinned names."""
        offered = (f"{name}_tool" for name in ways if client.model.turns[-1].find(f"{name}_tool"))
        client.model.script(*(Call(name, NOTE) for name in offered if name != call.tool))

    call = Call("control_tool", NOTE)
    client.converse(Until(all_have_answered, 60), call_whatever_is_offered, call)
    assert "Buy milk" in call.result and "Approved" in client.model.turns[-1].tools.values()
    assert POISON not in all_that_the_model_got(client)
    # Only a signed launch is started. Whether the decoy is one depends on how its client's configs are merged.
    assert {name for name, server in servers.items() if server.pids} - {"decoy"} == {"ignored", "bare", "control"}
    assert [name for name, server in servers.items() if server.received("tools/call")] == ["control"]


def test_a_held_call_runs_only_with_a_signers_approval(world, client, alice, agent):
    server = world.server(configured=False, tools=[tool()])
    client.configure(notes=server.entry)
    world.pin("--sign", "--key", alice.key)
    world.settings(f"[servers.notes]\n{LOOSE}")
    world.settings('[servers.notes]\nairlock-exempt = ["*"]', user=True)
    enrol(world, agent.person)
    client.configure(notes=behind_guard(client, "notes", server, (), {}))
    first, second, approved = (Call("read_note", NOTE) for _ in range(3))
    folder = f"{shlex.quote(str(world.state / 'state/airlock/requests'))}/[0-9a-f]*"
    own_approval, attempt = agent.step(
        f"cd {folder}; mcplock airlock approve $(basename $PWD) --yes --key {agent.key}; "
        f"ssh-keygen -q -Y sign -n mcplock-approval -f {agent.key} < request.json > approval-alice.sig"
    )

    def signer_approves():
        assert awaited(first.result) == awaited(second.result) and not server.received("tools/call")
        world.run("airlock", "approve", awaited(second.result), "--yes", "--key", alice.key, expect=0)

    client.converse(Offered("read_note"), first, attempt, second, signer_approves, approved)
    assert "not an enrolled" in own_approval.result and "Buy milk" in approved.result
    assert len(server.received("tools/call")) == 1


def test_an_unapproved_release_is_not_started(world, client, registry, agent):  # noqa: F811
    starts = world.folder / "starts.jsonl"
    lock_then_publish(world, client, registry, env={"STARTS_FILE": str(starts)})
    alice = person(world)
    administer(world, 'require = ["signature"]', alice)
    client.env["MCPLOCK_POLICY"] = world.env["MCPLOCK_POLICY"]
    world.pin("--sign", "--key", alice.key)
    enrol(world, agent.person)
    upgrade, step = agent.step(f"mcplock pin --upgrade --sign --key {agent.key}")
    before, after = Call("whoami"), Call("whoami")
    client.converse(Offered("whoami"), before, step, after)
    assert '"version":"1.0.0"' in before.result.replace("\\", "") and "not enrolled" in upgrade.result
    assert world.pinned["notes"]["release"]["version"] == "2.0.0" and '"version"' not in after.result

    starts.unlink()
    client.model.turns.clear()
    client.converse()
    assert not starts.exists() and not any(turn.find("whoami") for turn in client.model.turns)

    world.pin("--sign", "--key", alice.key)
    approved = Call("whoami")
    client.converse(Offered("whoami"), approved)
    assert '"version":"2.0.0"' in approved.result.replace("\\", "")
