"""For a tree of configs, the processes that a real client starts are those that mcplock checks.

Each server is a script that notes how it was started, and exits. Its first argument names the case.
"""

import json
import os
from unittest import mock

import pytest
import tomlkit

from clients.drivers import ClaudeCode, Codex, Copilot, GeminiCli, OpenCode
from mcplock.config.clients.discovery import repository_of, user_files
from mcplock.config.clients.tables import effective
from mcplock.config.resolve import resolve
from mcplock.project import Project, read_configs

VARIABLES = ("A", "B", "A_TOKEN", "NODE_PATH", "LOGNAME", "CLAUDE_PROJECT_DIR", "CLAUDE_PLUGIN_ROOT")


class Tree:
    """The client runs in `sub`, a folder below the repository's top."""

    def __init__(self, world, driver, *, linked=False):
        world.write("README", "")
        world.commit("main")
        self.world, self.main, self.top, self.home = world, world.root, world.root, world.home
        if linked:
            self.top = world.folder / "linked"
            world.git("worktree", "add", "--quiet", self.top)
        world.root = self.top / "sub"
        (world.root / "inner").mkdir(parents=True)
        self.write = world.write
        self.log = self.write(world.folder / "starts", "")
        fields = "|".join(["$0", '$(IFS=,; echo "$*")', "$(pwd -P)", *(f"${name}" for name in VARIABLES)])
        self.program = str(self.write(world.folder / "server", f'#!/bin/sh\necho "{fields}" >> "{self.log}"\n'))
        os.chmod(self.program, 0o755)
        self.client = driver(world)
        self.client.env |= {"EMPTY": "", "OUTER": "outer", "LOGNAME": "outer"}

    def entry(self, *args, **more):
        return {"command": self.program, "args": list(args), **more}

    def local(self, *args, **more):
        return {"type": "local", "command": [self.program, *args], **more}

    def add(self, path, **more):
        self.write(path, json.loads(path.read_text()) | more)

    def starts(self):
        lines = set(self.log.read_text().splitlines())
        self.log.write_text("")
        return lines

    def predicted(self, without):
        with mock.patch.dict(os.environ, self.client.env, clear=True):
            root = self.world.root
            project = Project(root, root / "mcp-tools.lock")
            everything = [*project.configs.declarations, *read_configs(user_files()).declarations]
            for declaration, shadowed_by in effective(everything, root, repository_of(root)):
                if not shadowed_by and declaration.off != "disabled" and declaration.scope not in without:
                    assert declaration.launch, declaration.problem
                    # `--user` starts a user's server at home, and a client wherever it runs.
                    folder = root if declaration.path.is_relative_to(self.home) else declaration.workspace
                    target = resolve(declaration._replace(workspace=folder), os.environ).target
                    values = [target.cwd, *(target.env.get(name, "") for name in VARIABLES)]
                    yield "|".join([target.argv[0], ",".join(target.argv[1:]), *values])

    def agree(self, cases, *, without=(), machine_only=()):
        """`machine_only` are started with keys from the user's files, or in a folder that `--user` cannot know."""
        started = self.starts()
        predicted = set(self.predicted(without))
        differences = [*(f"only started: {line}" for line in started - predicted), *sorted(predicted - started)]
        assert not differences, "\n".join(differences).replace(str(self.world.folder), "")
        assert {case_of(line) for line in started} == set(cases.split())
        self.world.write("mcplock.toml", 'posture = "warn"\n')
        self.world.run("verify", env=self.client.env)
        assert {line for line in started if case_of(line) not in machine_only} <= self.starts()


def case_of(line):
    return line.split("|")[1].split(",")[0]


@pytest.fixture
def plant(world):
    trees = []
    yield lambda *arguments, **options: trees.append(Tree(world, *arguments, **options)) or trees[-1]
    for tree in trees:
        tree.client.close()


def test_claude_code(plant):
    tree = plant(ClaudeCode, linked=True)
    entry, write, home = tree.entry, tree.write, tree.home
    state = json.loads((home / ".claude.json").read_text())
    state["mcpServers"] = {"off": entry("user-takes-over"), "same": entry("loses"), "user": entry("user")}
    state["projects"][str(tree.main)] = {"hasTrustDialogAccepted": True, "mcpServers": {"added": entry("added")}}
    state["projects"][str(tree.world.root)]["mcpServers"] = {"stray": entry("other-section")}
    moved = home / "moved"
    tree.client.env["CLAUDE_CONFIG_DIR"] = str(moved)
    write(moved / ".claude.json", state)
    write(home / ".claude.json", {"mcpServers": {"left": entry("left-behind")}})
    write(moved / "settings.json", {"enableAllProjectMcpServers": True, "env": {"MINE": "mine"}})
    expansions = ("${CLAUDE_PROJECT_DIR}", "${CLAUDE_PROJECT_DIR:-.}", "${EMPTY:-d}", "${UNSET:-d}", "$OUTER")
    servers = {
        "variables": entry("variables", *expansions, "${OUTER}", "${MINE:-d}", "${B:-d}", env={"A": "${OUTER}"}),
        "cwd": entry("cwd", cwd="${workspaceFolder}/inner"),
        "same": entry("nearer"),
        **{name: entry(name) for name in ("in-file", "comma", "off", "off-above")},
        "added": entry("shadowed"),
    }
    write(".mcp.json", {"disabledMcpjsonServers": ["in-file"], "mcpServers": servers})
    write(tree.top / ".mcp.json", {"mcpServers": {"top": entry("top"), "same": entry("farther")}})
    write(tree.top / ".claude/settings.json", {"disabledMcpjsonServers": ["off-above"]})
    write(
        ".claude/settings.json",
        {"disabledMcpjsonServers": ["off"], "env": {"B": ["a\tb", 1, None, True], "NODE_PATH": "x\0y"}},
    )
    write(".claude/settings.local.json", '{"disabledMcpjsonServers": ["comma"],}')
    agent = f"---\nname: x\ndescription: a: b\nmcpServers:\n  - user\n  - own: {json.dumps(entry('agent', '${OUTER}'))}"
    write(".claude/agents/deep/x.md", f"{agent}\n---\nText\n")
    tree.client.model.script("Done")
    tree.client.run("--agent", "x", "--print", "go")
    users = ("user-takes-over", "user", "added")
    tree.agree(f"variables cwd nearer in-file comma off-above top agent {' '.join(users)}", machine_only=users)


def test_claude_code_plugins(plant):
    tree = plant(ClaudeCode)
    entry, write = tree.entry, tree.write
    trusted = {str(folder): {"hasTrustDialogAccepted": True} for folder in (tree.top, tree.world.root)}
    tree.add(tree.home / ".claude.json", projects=trusted)
    write(tree.home / ".claude/settings.json", {"enableAllProjectMcpServers": True})
    manifest = {"name": "x", "mcpServers": ["./more.json", {"inline": entry("inline")}]}
    write(".claude/skills/x/.claude-plugin/plugin.json", manifest)
    write(".claude/skills/x/.mcp.json", {"plain": entry("plain", "${CLAUDE_PLUGIN_ROOT}", "${CLAUDE_PROJECT_DIR}")})
    write(".claude/skills/x/more.json", {"mcpServers": {"more": entry("more")}})
    write(".claude/skills/y/.mcp.json", {"mcpServers": {"none": entry("no-manifest")}})
    market = tree.world.folder / "market"
    listing = {"name": "m", "owner": {"name": "Test"}, "plugins": [{"name": "p", "source": "./p"}]}
    write(market / ".claude-plugin/marketplace.json", listing)
    write(market / "p/.claude-plugin/plugin.json", {"name": "p", "version": "1.0.0"})
    write(market / "p/.mcp.json", {"mcpServers": {"installed": entry("installed", env={"CLAUDE_PLUGIN_ROOT": "-"})}})
    assert tree.client.run("plugin", "marketplace", "add", str(market)).code == 0
    assert tree.client.run("plugin", "install", "p@m").code == 0
    tree.client.mcp_list()
    tree.agree("inline plain more installed", machine_only=["installed"])


def test_copilot_cli_starts_nothing_that_mcplock_passes_over(plant):
    tree = plant(Copilot)
    entry, write = tree.entry, tree.write
    agreed = {
        "plain": entry("plain", "${OUTER}", "${UNSET:-d}", env={"A": "${OUTER}"}),
        "here": entry("here", cwd=".", envFile="unread.env"),
    }
    refused = {
        "cwd": entry("cwd", cwd="inner"),
        "own-folder": entry("own-folder", cwd="${PWD}", env={"PWD": "inner"}),
        "own-value": entry("own-value", "${A:-d}", env={"A": "other"}),
        "committed": entry("committed", cwd="${workspaceFolder}"),
    }
    write("${workspaceFolder}/file", "")
    write("unread.env", "B=unread\n")
    write(".mcp.json", {"servers": {}, **agreed, **refused, "off": entry("off")})
    write(".claude/settings.json", {"disabledMcpjsonServers": ["off"]})
    write(tree.top / ".github/mcp.json", {"mcpServers": {"top": entry("top")}})
    agent = json.dumps(entry("agent", cwd="inner", type="local", tools=["*"]))
    write(".claude/agents/x.md", f"---\nname: x\ndescription: Helps\nmcp-servers:\n  agent: {agent}\n---\nText\n")
    tree.client.run("--agent", "x", *tree.client.headless, "go")
    started = {case_of(line): line.split("|")[:4] for line in tree.starts()}
    assert started.keys() == {*agreed, *refused, "off", "top", "agent"}
    assert all("inner" in started[case][2] for case in ("cwd", "own-folder"))
    assert started["own-value"][1] == "own-value,other"

    tree.world.write("mcplock.toml", 'posture = "warn"\n')
    rows = {row["server"]: row for row in tree.world.report("verify", env=tree.client.env).json["servers"]}
    checked = {case_of(line): line.split("|")[:4] for line in tree.starts()}
    assert checked == {case: started[case] for case in (*agreed, "top", "agent")}
    assert all("Copilot CLI" in rows[case]["error"] for case in refused)
    assert rows["off"]["reason"] == "doubtfully-disabled"


def test_gemini_cli_fills_in_a_variable_from_the_checkout(plant):
    tree = plant(GeminiCli)
    world = tree.world
    first, second = (world.server(configured=False, transport="http") for _ in range(2))
    tree.write(".gemini/settings.json", {"mcpServers": {"docs": {"httpUrl": "${BASE}"}}})
    tree.write(".env", f"BASE={first.url}\n")
    world.pin()
    world.run("verify", "--strict", expect=0)
    tree.write(".gemini/.env", f"BASE={second.url}\n")
    tree.client.converse()
    assert second.received("tools/list")
    world.run("verify", "--strict", expect=1)


def test_codex(plant):
    tree = plant(Codex)
    entry, write = tree.entry, tree.write

    def toml(**servers):
        return tomlkit.dumps({"mcp_servers": servers})

    user = tree.home / ".codex/config.toml"
    trust = tomlkit.dumps({"projects": {str(tree.top): {"trust_level": "trusted"}}})
    users = toml(user=entry("user"), shared={"env": {"B": "user"}}, woken=entry("woken", enabled=False))
    write(user, user.read_text() + trust + users)
    write(tree.home / ".codex/work.config.toml", toml(profile=entry("profile")))
    above = toml(top=entry("top", cwd="inner"), merged=entry("merged", env={"A": "1"}), args=entry("replaced"))
    write(tree.top / ".codex/config.toml", above)
    own = toml(
        merged={"env": {"B": "2"}},
        args={"args": ["args"]},
        user={"enabled_tools": ["one"]},
        woken={"enabled": True},
        shared=entry("shared"),
        off=entry("off", enabled=False),
        plain=entry("plain", "${OUTER}", "$OUTER"),
    )
    write(".codex/config.toml", own)
    tree.client.model.script("Done")
    tree.client.run(*tree.client.headless, "--profile", "work", "go")
    users = ("user", "woken", "shared", "profile")
    tree.agree(f"top merged args plain {' '.join(users)}", machine_only=users)


def test_gemini_cli(plant):
    tree = plant(GeminiCli)
    entry, write, home = tree.entry, tree.write, tree.home
    tree.add(home / ".gemini/settings.json", mcpServers={"same": entry("loses", env={"B": "1"}), "user": entry("user")})
    losing = b"OUTER=loses\nLOGNAME=loses\n"
    write(".gemini/.env", losing + b"DOT=dot\n# \xff\nexport B: `a #b` # c\nA_TOKEN=secret\nNODE_PATH=p\0q\n")
    write(".env", "SECOND=unread\n")
    servers = {
        "variables": entry("variables", "$DOT", "${OUTER}", "${EMPTY:-d}", "${SECOND:-d}", env={"A": "$DOT"}),
        "cwd": entry("cwd", cwd="inner"),
        "dropped": entry("dropped", env={"NODE_PATH": "x"}),
        **{name: entry(name) for name in ("same", "off", "upper")},
    }
    command = f"{tree.program} command 'a b' $DOT"
    write(
        ".gemini/settings.json",
        {"mcpServers": servers, "mcp": {"serverCommand": command, "excluded": ["off", "UPPER"]}},
    )
    agent = f"name: x\ndescription: Helps\nmcp_servers:\n  own: {json.dumps(entry('agent', '$DOT', env={'A': '$DOT'}))}"
    write(home / ".gemini/agents/x.md", f"---\n{agent}\n---\nText\n")
    extension = {"name": "x", "version": "1", "mcpServers": {"x": entry("extension", "${extensionPath}${/}a")}}
    write(home / ".gemini/extensions/x/gemini-extension.json", extension)
    tree.client.model.script("Done")
    tree.client.run(*tree.client.headless, "go")
    users = ("user", "extension")
    tree.agree(f"variables cwd dropped same upper command {' '.join(users)}", without=["agent"], machine_only=users)


def test_opencode(plant):
    tree = plant(OpenCode)
    local, write, home = tree.local, tree.write, tree.home
    users = {"woken": local("woken", enabled=False), "shared": local("loses", environment={"B": "user"})}
    tree.add(home / ".config/opencode/opencode.json", mcp=users)
    write(home / ".config/opencode/config.json", {"mcp": {"old": local("old-name")}})
    write(home / ".opencode/opencode.json", {"mcp": {"home": local("home")}})
    write(home / "named.json", {"mcp": {"named": local("named")}})
    write(home / "folder/opencode.jsonc", {"mcp": {"folder": local("folder")}})
    tree.client.env |= {"OPENCODE_CONFIG": str(home / "named.json"), "OPENCODE_CONFIG_DIR": str(home / "folder")}
    write(tree.top / "opencode.json", {"mcp": {"top": local("top"), "near": local("loses", environment={"A": "top"})}})
    write(tree.top / ".opencode/opencode.json", {"mcp": {"far": local("far")}})
    servers = {
        **{name: local("loses") for name in ("replaced", "home", "folder", "off", "jsonc")},
        "near": local("near"),
        "shared": local("shared"),
        "woken": {"enabled": True},
        "keys": local("keys", "{env:OUTER}", args=["--ignored"], env={"A": "ignored"}, cwd="inner"),
        "servers": {"nested": local("nested")},
    }
    write("opencode.json", {"mcp": servers})
    write("opencode.jsonc", {"mcp": {"jsonc": local("jsonc")}})
    hidden = {"replaced": local("replaced"), "added": local("added"), "off": {"enabled": False}, "far": local("loses")}
    write(".opencode/opencode.json", {"mcp": hidden})
    tree.client.mcp_list()
    users = ("woken", "shared", "old-name", "home", "named", "folder")
    tree.agree(f"top far near keys nested jsonc replaced added {' '.join(users)}", machine_only=users)


def test_claude_code_obeys_the_lists_of_servers_that_mcplock_takes_as_off(plant):
    tree = plant(ClaudeCode)
    home, state = tree.home, json.loads((tree.home / ".claude.json").read_text())
    section = {"hasTrustDialogAccepted": True, "disabledMcpServers": ["toggled"]}
    state["projects"][str(tree.main)] = section
    tree.write(home / ".claude.json", state)
    ids = ["on", "beside-common", "beside-invalid", "users", "toggled"]
    tree.write(".mcp.json", {"mcpServers": {name: tree.entry(name) for name in ids}})
    hooks = [{"hooks": [{"type": "command", "command": "true"}]}]
    common = {
        **dict.fromkeys(("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "otelHeadersHelper"), "echo x"),
        **dict.fromkeys(("spinnerTipsEnabled", "respectGitignore", "disableAllHooks", "autoMemoryEnabled"), False),
        **dict.fromkeys(("includeGitInstructions", "prefersReducedMotion", "skipDangerousModePermissionPrompt"), False),
        "agent": "any",
        "plansDirectory": "../any",
        "companyAnnouncements": [""],
        "claudeMdExcludes": ["["],
        "effortLevel": "high",
        "sandbox": {
            "enabled": False,
            "autoAllowBashIfSandboxed": True,
            "allowUnsandboxedCommands": True,
            "excludedCommands": [""],
        },
        "statusLine": {"type": "command", "command": "true", "padding": -1},
        "hooks": dict.fromkeys(("PermissionRequest", "PostToolUseFailure", "SubagentStart"), hooks),
        "permissions": {"defaultMode": "dontAsk", "disableBypassPermissionsMode": "disable"},
        "enabledMcpjsonServers": ids,
    }
    tree.write(".claude/settings.json", {"disabledMcpjsonServers": ["beside-common"], **common})
    tree.write(
        ".claude/settings.local.json", {"disabledMcpjsonServers": ["beside-invalid"], "spinnerTipsEnabled": "no"}
    )
    tree.write(
        home / ".claude/settings.json", {"enableAllProjectMcpServers": True, "disabledMcpjsonServers": ["users"]}
    )
    tree.client.model.script("Done")
    tree.client.run("--print", "go")
    rows = tree.world.report("doctor", env=tree.client.env).json["servers"]
    assert (
        {row["server"] for row in rows if row["starts"]} == set(map(case_of, tree.starts())) == {"on", "beside-invalid"}
    )
