"""The rules of Claude Code, Codex, Gemini CLI and OpenCode. `tests/clients/test_launches.py` runs the clients."""

import pytest

from mcplock.project import Project

RUN = {"command": "run"}
LOCAL = {"type": "local", "command": ["run"]}
URL = "http://127.0.0.1:9/"


@pytest.fixture
def read(world, monkeypatch):
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    for name, value in world.env.items():
        monkeypatch.setenv(name, value)

    def read(files, root="."):
        for name, content in files.items():
            world.write(name, content)
        return Project(world.root / root, world.root / root / "mcp-tools.lock").configs

    return read


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (".gemini/settings.json", {"mcpServers": {"a": {**RUN, "type": "stdio", "httpUrl": URL}}}),
        (".gemini/settings.json", {"mcpServers": {"a": {**RUN, "type": "stdio", "url": URL}}}),
        (".gemini/settings.json", {"mcp": {"serverCommand": "run # more"}}),
        (".gemini/agents/a.md", f"---\nmcp_servers:\n  a: {{command: run, http_url: '{URL}'}}\n---\n"),
        (".vscode/mcp.json", {"servers": {"a": {**RUN, "config": {"command": "other"}}}}),
        (".vscode/mcp.json", {"servers": {"a": {**RUN, "type": "sse", "url": URL}}}),
        (".codex/config.toml", f'[mcp_servers.a]\ntype = "http"\ncommand = "run"\nurl = "{URL}"\n'),
        (".codex/config.toml", '[mcp_servers.a]\nargs = ["for a server that the project does not declare"]\n'),
        ("opencode.json", {"m{env:UNSET}cp": {"a": LOCAL}}),
        ("opencode.json", {"mcp": {"a": {**LOCAL, "environment": {"A": "{env:X", "B": "}"}}}}),
        (".claude/agents/a.md", "---\nmcpServers:\n  - a:\n      command: run # ---\n      args: [x]\n---\n"),
        (".claude/agents/a.md", "---\nmcpServers: [\n---\n"),
        (".claude/skills/a/.claude-plugin/plugin.json", {"mcpServers": "./server.mcpb"}),
    ],
)
def test_what_has_no_one_meaning_is_an_error(read, name, content):
    configs = read({name: content})
    assert len(configs.problems) + sum(bool(each.problem) for each in configs.declarations) == 1
    assert not any(each.launch for each in configs.declarations)


@pytest.mark.parametrize(
    "text",
    [
        "No front matter. mcpServers",
        "---\ntools: mcp__a__b\nname: [\n---\nmcpServers: x",
        "---\nmcpServers: [a]\n---\n",
    ],
)
def test_an_agent_without_servers_of_its_own_is_no_fault(read, text):
    configs = read({".claude/agents/a.md": text})
    assert configs.declarations == configs.problems == []


@pytest.mark.parametrize(
    ("more", "off"),
    [
        ("", "disabled"),
        (', "permissions": {"allow": ["Bash"]}, "env": {"A": "b"}', "disabled"),
        (', "hooks": {"Stop": [{"hooks": [{"type": "command", "command": "x"}]}]}', "disabled"),
        (', "spinnerTipsEnabled": false, "effortLevel": "high", "sandbox": {"enabled": true}', "disabled"),
        (', "spinnerTipsEnabled": "no"', "doubtfully-disabled"),
        (",", None),
        (" /* comment */", None),
        (', "model": NaN', None),
        (', "permissions": 3', "doubtfully-disabled"),
        (', "unknown": 1', "doubtfully-disabled"),
    ],
)
def test_claude_settings_switch_off_only_if_claude_accepts_them(read, more, off):
    settings = f'{{"disabledMcpjsonServers": ["a"]{more}}}'
    (found,) = read({".mcp.json": {"mcpServers": {"a": RUN}}, ".claude/settings.json": settings}).declarations
    assert found.off == off


def test_a_variable_among_the_allowed_ids_switches_nothing_off(read):
    settings = {"mcpServers": {"a": RUN}, "mcp": {"allowed": ["${X:-a}"]}}
    assert read({".gemini/settings.json": settings}).declarations[0].off is None


def test_an_ignored_key_gets_a_note_and_is_no_part_of_the_launch(read):
    claude, opencode = read(
        {
            ".mcp.json": {"mcpServers": {"a": {**RUN, "cwd": "."}}},
            "opencode.json": {"mcp": {"a": {**LOCAL, "args": ["x"]}}},
        }
    ).declarations
    assert claude.launch == opencode.launch
    assert (claude.notes, opencode.notes) == (("Claude Code ignores `cwd`",), ("OpenCode ignores `args`",))


@pytest.mark.parametrize(("more", "ids"), [({}, {"top", "own"}), ({"mcp-tools.lock": ""}, {"own"})])
def test_a_folder_above_is_read_unless_a_lock_covers_it(read, more, ids):
    files = {".mcp.json": {"mcpServers": {"top": RUN}}, "sub/.mcp.json": {"mcpServers": {"own": RUN}}}
    assert read(files | more, "sub").ids == ids


def test_the_launch_digests_in_older_locks_are_still_known(read):
    entry = {"command": "run", "args": ["${A}", "b"], "env": {"C": "d"}}
    remote = {"url": URL, "headers": {"E": "f"}}
    files = {
        ".mcp.json": {"mcpServers": {"a": entry, "b": {"type": "http", **remote}}},
        ".codex/config.toml": '[mcp_servers.a]\ncommand = "run"\ncwd = "x"\nenv_vars = ["G"]\n'
        f'[mcp_servers.b]\nurl = "{URL}"\nbearer_token_env_var = "H"\nhttp_headers = {{E = "f"}}\n',
        ".gemini/settings.json": {"mcpServers": {"a": {**entry, "cwd": "x", "env": {"PYTHONPATH": "y"}}, "b": remote}},
        "opencode.json": {
            "mcp": {"a": {**LOCAL, "cwd": "x", "environment": {"C": "d"}}, "b": {"type": "remote", **remote}}
        },
    }
    assert " ".join(each.launch.names_only_digest[7:15] for each in read(files).declarations) == (
        "d770b457 f995b755 7fff7704 593658b7 fe257990 f995b755 ce2c1648 f995b755"
    )


def test_a_header_helper_is_part_of_the_launch(read):
    remote = {"type": "http", "url": "https://example.com"}
    servers = {"a": remote, "b": {**remote, "headersHelper": "x"}, "c": {**remote, "headersHelper": "y"}}
    assert len({each.launch.digest for each in read({".mcp.json": {"mcpServers": servers}}).declarations}) == 3
