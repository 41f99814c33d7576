"""Adding a server to a config and taking it out: the client's own spelling, and every other byte kept."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.config_rows import ROWS

from mcplock.config.clients.declarations import read_declarations
from mcplock.config.clients.dialects import DIALECT_BY_KEY
from mcplock.config.clients.discovery import ConfigFile
from mcplock.config.clients.new_entries import NewServer, with_server, without_server
from mcplock.config.resolve import resolve
from mcplock.config.settings_edits import SettingsText
from mcplock.core.errors import ConfigError
from mcplock.core.launch import UnsupportedError

LOCAL = NewServer("fresh", ("npx", "-y", 'a "b"'), {"PLAIN": "é"})
WITH_VARIABLE = NewServer("fresh", ("npx", "srv"), {"KEY": "${KEY}"})
REMOTE = NewServer("fresh", url="https://example.com/mcp", headers={"Authorization": "Bearer ${KEY}", "X-A": "b"})
NO_VARIABLES = ("zed", "claude-desktop", "junie")


def config(name, client):
    root = Path("/project").absolute()
    return ConfigFile(root / name.removeprefix("~/"), name, root, DIALECT_BY_KEY[client], named_by_user=True)


@pytest.mark.parametrize(("client", "name"), [row[:2] for row in ROWS])
@pytest.mark.parametrize("server", [LOCAL, WITH_VARIABLE, REMOTE], ids=["local", "variable", "remote"])
def test_each_client_reads_back_what_was_asked_for(client, name, server):
    file = config(name, client)
    if client in NO_VARIABLES and server is not LOCAL:
        with pytest.raises(UnsupportedError, match="cannot fill in"):
            with_server(file, "", server)
        return
    (declared,) = read_declarations(file, with_server(file, "", server))
    target, _, notes = resolve(declared, {"KEY": "value"})
    assert (declared.id, declared.notes, notes) == ("fresh", (), ())
    assert (target.argv, target.url) == (server.words, server.url)
    asked = {name: value.replace("${KEY}", "value") for name, value in {**server.env, **server.headers}.items()}
    assert asked.items() <= {**target.env, **target.headers}.items()


TEXTS = [
    (".mcp.json", "claude-code", '{"mcpServers": {}}'),
    (".mcp.json", "claude-code", '{"mcpServers":{"a":{"command":"x"}}}\n'),
    (".mcp.json", "claude-code", json.dumps({"mcpServers": {"a": {"command": "x"}, "z": {"command": "y"}}}, indent=4)),
    (
        ".mcp.json",
        "claude-code",
        json.dumps({"mcpServers": {"y": {"command": "x"}, "z": {"command": "y"}}}, indent="\t"),
    ),
    (".vscode/mcp.json", "vscode", '{\n  // Ours.\n  "servers": {\n    "a": {"command": "x"}, // First.\n  },\n}\n'),
    (".vscode/mcp.json", "vscode", '{\n  "servers": {\n    "a": {"command": "x"} // First.\n    // The end.\n  }\n}\n'),
    (".codex/config.toml", "codex", 'model = "m"\n\n[mcp_servers.a]\ncommand = "x" # Why.\n\n# Last.\n[tui]\nx = 1\n'),
    (".codex/config.toml", "codex", '[mcp_servers.a]\ncommand = "x"'),
    (".codex/config.toml", "codex", 'mcp_servers = { a = { command = "x" } }\n'),
    (".codex/config.toml", "codex", 'mcp_servers.a.command = "x"\n'),
    (
        ".continue/mcpServers/t.yaml",
        "continue",
        "name: t\nmcpServers:\n  - name: a # One.\n    command: x\nversion: 1\n",
    ),
    (".continue/mcpServers/t.yaml", "continue", "mcpServers:\n- name: a\n  command: x\n"),
    (".continue/mcpServers/t.yaml", "continue", "name: t\nmcpServers: []\n"),
    ("config.yaml", "goose", "extensions:\n    a:\n        cmd: x\n# More.\nother: 1\n"),
]


@pytest.mark.parametrize(("name", "client", "text"), TEXTS)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_removing_what_was_added_restores_the_bytes(name, client, text, newline):
    file, text = config(name, client), text.replace("\n", newline)
    before = [each.id for each in read_declarations(file, text)]
    added = with_server(file, text, LOCAL)
    assert sorted(each.id for each in read_declarations(file, added)) == sorted([*before, "fresh"])
    assert "\r\n" not in text or "\n" not in added.replace("\r\n", "")
    assert without_server(file, added, "fresh") == text
    for server in before:
        added = without_server(file, added, server)
    assert [each.id for each in read_declarations(file, added)] == ["fresh"]
    assert read_declarations(file, without_server(file, added, "fresh")) == []


@given(st.lists(st.sampled_from("abcdef"), unique=True, min_size=1), st.sampled_from([None, 2, "\t"]), st.data())
def test_any_entry_of_a_json_file_goes_as_if_it_had_never_been_there(names, indent, data):
    def text(kept):
        return json.dumps({"mcpServers": {name: {"command": name} for name in kept}}, indent=indent)

    gone = data.draw(st.sampled_from(names))
    file = config(".mcp.json", "claude-code")
    assert without_server(file, text(names), gone) == text([name for name in names if name != gone])


def test_sorted_ids_stay_sorted():
    file = config(".mcp.json", "claude-code")
    assert list(json.loads(with_server(file, TEXTS[2][2], LOCAL))["mcpServers"]) == ["a", "fresh", "z"]


def test_a_toml_entry_goes_with_its_scattered_tables_and_leaves_its_neighbours_comments():
    other = '# About b.\n[mcp_servers.b]\ncommand = "y"\n'
    text = f'[mcp_servers.a]\n# Inside.\ncommand = "x"\n\n{other}\n[mcp_servers.a.env]\nK = "v"\n'
    assert without_server(config(".codex/config.toml", "codex"), text, "a") == other


def test_an_entry_that_another_needs_is_not_cut():
    text = "extensions:\n  a: &base\n    cmd: x\n  b: *base\n"
    with pytest.raises(ConfigError, match="cannot take the entry out"):
        without_server(config("config.yaml", "goose"), text, "a")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("mcplock.toml", "# On ID.\n[servers.ID]\ntimeout = 5 # Slow.\n\n[servers.other]\ntimeout = 1\n"),
        ("mcplock.toml", 'servers.ID.timeout = 5\nservers.other.timeout = 1\nservers.ID.posture = "strict"\n'),
        ("mcplock.toml", "[servers]\nID = { timeout = 5 }\n"),
        ("pyproject.toml", '[project]\nname = "x"\n\n[tool.mcplock.servers.ID]\ntimeout = 5\n'),
    ],
)
def test_a_servers_settings_are_renamed_in_place(name, text):
    def with_id(server):
        return text.replace("servers.ID", f"servers.{server}").replace("\nID", f"\n{server}")

    settings = SettingsText(Path(name), name, with_id("old"))
    settings.rename_server("old", "new name")
    assert settings.text == with_id('"new name"')
