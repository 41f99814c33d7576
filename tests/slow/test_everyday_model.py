"""A team makes random everyday edits, and then does nothing but follow the hints.

That must reach a green `verify --strict` within two commands for each edit. It must never lose a release, a guard, a
rule or data, nor pin text that was not shown. `EVERYDAY_SEEDS=50` tries more histories.
"""

import copy
import json
import os
import random
import subprocess
import tomllib
from dataclasses import dataclass

import pytest
from support.hints import follow
from support.npm_registry import WHOAMI
from support.releases import session
from support.world import tool

ROUNDS = 4


@dataclass
class Server:
    """What the team believes of a server. Its `key` outlasts any rename."""

    key: str
    id: str
    # Of a package; None for a remote server.
    version: str | None
    # What it offers now. Each text is used once.
    text: str
    # The `timeout` in its settings stands for any rule.
    rule: int | None = None


class Team:
    def __init__(self, world, registry, seed):
        self.world, self.registry, self.random = world, registry, random.Random(seed)
        self.servers, self.remotes, self.with_data = {}, {}, set()
        self.shown, self.numbers = "", iter(range(100, 1000))
        world.write(".mcp.json", {"mcpServers": {}})
        for is_package in (True, True, False):
            self.add(is_package)
        self.shown = world.run("trust", "--text", "--yes", expect=0).out
        world.run("init", "--yes", expect=0)
        self.check()
        world.commit("main")

    @property
    def config(self):
        return json.loads((self.world.root / ".mcp.json").read_text())["mcpServers"]

    def save(self, entries):
        self.world.write(".mcp.json", {"mcpServers": entries})

    def offer(self, server):
        server.text = f"TEXT{next(self.numbers)}"
        if server.version:
            self.registry.publish_server(server.key, server.version, [WHOAMI | {"description": server.text}])
        else:
            self.remotes[server.key].set(tools=[tool(description=server.text)])

    def add(self, is_package=None):
        key = f"s{next(self.numbers)}"
        is_package = self.random.random() < 0.6 if is_package is None else is_package
        server = self.servers[key] = Server(key, self.random.choice("akt") + key, "1.0.0" if is_package else None, "")
        if is_package:
            entry = {"command": "npx", "args": ["-y", f"{key}@1.0.0"]}
        else:
            self.remotes[key] = self.world.server(transport="http", configured=False)
            entry = self.remotes[key].entry
        self.offer(server)
        self.save(self.config | {server.id: entry})

    def remove(self, server):
        self.save({name: entry for name, entry in self.config.items() if name != server.id})
        del self.servers[server.key]

    def rename(self, server):
        old, server.id = server.id, f"{self.random.choice('akt')}r{next(self.numbers)}"
        self.save({server.id if name == old else name: entry for name, entry in self.config.items()})

    def change(self, server):
        """A package is bumped in the config, and a remote server drifts by itself."""
        if server.version:
            entries, server.version = self.config, f"1.{next(self.numbers)}.0"
            entries[server.id]["args"][-1] = f"{server.key}@{server.version}"
            self.save(entries)
        self.offer(server)

    def edit(self, among):
        """Makes one or two edits to the servers with these keys, and returns how many."""
        edits = self.random.choice((1, 2))
        for _ in range(edits):
            there = [server for key, server in self.servers.items() if key in among]
            action = self.random.choice((None, self.remove, self.rename, self.rename, self.change, self.change))
            action(self.random.choice(there)) if action and there else self.add()
        return edits

    def follow_hints(self, edits):
        world, commands = self.world, []
        while (verify := world.run("verify", "--strict")).code:
            runs = follow(world, verify._replace(out=verify.text))
            assert runs, verify
            commands += [" ".join(arguments) for arguments, _ in runs]
            assert len(commands) <= 2 * edits, (commands, runs[-1])
            # What a command says as it approves comes too late.
            self.shown += "".join(run.out for arguments, run in runs if "--expect" not in arguments)

    def check(self):
        world, by_id = self.world, {server.id: server for server in self.servers.values()}
        pinned, entries = world.pinned, self.config
        assert pinned.keys() == entries.keys() == by_id.keys()
        packages = {name: server.version for name, server in by_id.items() if server.version}
        assert {name: pin["release"]["version"] for name, pin in pinned.items() if "release" in pin} == packages
        assert {path.name for path in (world.root / "mcp-tools.d").glob("*")} == packages.keys()
        assert all(entry["args"][:2] == ["guard", name] for name, entry in entries.items())
        assert all(server.text in self.shown for server in by_id.values())
        settings = tomllib.loads((world.root / "mcplock.toml").read_text())
        assert settings["require"] == ["guard", "release"]
        rules = {name: {"timeout": server.rule} for name, server in by_id.items() if server.rule}
        assert settings.get("servers", {}) == rules
        for name in packages:
            key = by_id[name].key
            arguments = {"read": ["data.json"]} | ({} if key in self.with_data else {"write": {"data.json": key}})
            facts = session(world, name=name, **arguments)
            assert (facts["read"], facts["version"]) == ([key], packages[name])
            self.with_data.add(key)

    def give_rules(self):
        with (self.world.root / "mcplock.toml").open("a") as settings:
            for server in (each for each in self.servers.values() if each.rule is None):
                server.rule = next(self.numbers)
                settings.write(f"\n[servers.{server.id}]\ntimeout = {server.rule}\n")

    def on_branch(self, branch, among):
        self.world.git("checkout", "--quiet", "-B", branch, "main")
        self.follow_hints(self.edit(among))
        self.commit()

    def commit(self):
        self.world.git("add", "--all")
        self.world.git("commit", "--quiet", "--allow-empty", "--message", "Edit")

    def branch_and_merge(self):
        """Each branch edits its own half of the packages. A remote server would drift under both."""
        world, before = self.world, copy.deepcopy(self.servers)
        keys = [key for key, server in before.items() if server.version]
        self.random.shuffle(keys)
        self.on_branch("theirs", keys[::2])
        theirs, their_entries, self.servers = self.servers, self.config, copy.deepcopy(before)
        self.on_branch("ours", keys[1::2])
        entries = self.config
        for key in (*keys[::2], *(key for key in theirs if key not in before)):
            if old := self.servers.pop(key, None):
                del entries[old.id]
            if key in theirs:
                self.servers[key], entries[theirs[key].id] = theirs[key], their_entries[theirs[key].id]
        try:
            world.git("merge", "--no-commit", "theirs")
        except subprocess.CalledProcessError:
            # A person mends the files that people write, and no other.
            self.save(entries)
            top = (world.root / "mcplock.toml").read_text().partition("\n\n")[0].partition("<<<")[0]
            tables = (f"\n[servers.{each.id}]\ntimeout = {each.rule}\n" for each in self.servers.values() if each.rule)
            world.settings(top + "\n" + "".join(tables))
        self.follow_hints(1)


@pytest.mark.parametrize("seed", range(int(os.environ.get("EVERYDAY_SEEDS", "4"))))
def test_following_the_hints_is_enough(world, npm_registry, seed):
    team = Team(world, npm_registry, seed)
    for number in range(ROUNDS):
        team.give_rules()
        team.commit()
        if (number + seed) % 2:
            team.branch_and_merge()
        else:
            team.follow_hints(team.edit(team.servers))
        team.check()
        team.commit()
        world.git("checkout", "--quiet", "-B", "main")
