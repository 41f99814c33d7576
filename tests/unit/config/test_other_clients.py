"""The places where the clients that cannot be run here keep their servers."""

import json

import pytest

from mcplock.config.clients.discovery import named_file, project_files, user_files
from mcplock.project import read_configs

ENTRY = {"command": "node"}
SERVERS = {"a": ENTRY}
CONTAINER = ".devcontainer/devcontainer.json"


def read(root, name, document, files=project_files):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / name).write_text(json.dumps(document))
    return read_configs(files(root))


@pytest.mark.parametrize(
    ("client", "name", "document"),
    [
        ("vscode", "x.code-workspace", {"settings": {"mcp": {"servers": SERVERS}}}),
        ("vscode", "x.code-workspace", {"settings.mcp.servers": SERVERS}),
        ("vscode", ".vscode/x.code-workspace", {"settings": {"mcp.servers.a": ENTRY}}),
        ("vscode", ".vscode/settings.json", {"mcp.servers.a": ENTRY}),
        ("vscode", ".vscode/settings.json", {"mcp": {"servers.a": ENTRY}}),
        ("devcontainer", CONTAINER, {"customizations": {"vscode": {"settings": {"mcp.servers": SERVERS}}}}),
        ("devcontainer", CONTAINER, {"settings": {"mcp.servers.a": ENTRY}}),
        ("amp", CONTAINER, {"customizations": {"vscode": {"settings": {"amp.mcpServers": SERVERS}}}}),
        ("amp", ".vscode/settings.json", {"amp.mcpServers": SERVERS}),
        ("amp", "x.code-workspace", {"settings": {"amp": {"mcpServers": SERVERS}}}),
        ("amp", ".amp/settings.jsonc", {"amp.mcpServers": SERVERS}),
        ("amp", ".agents/skills/x/mcp.json", SERVERS),
        ("zed", ".zed/settings.json", {"linux": {"context_servers": SERVERS}}),
        ("amazonq", ".amazonq/default.json", {"mcpServers": SERVERS}),
        ("amazonq", ".amazonq/agents/default.json", {"mcpServers": SERVERS}),
        ("continue", ".continue/agents/x.yaml", {"mcpServers": [{"name": "a", **ENTRY}]}),
        ("windsurf", ".devin/mcp_config.json", {"mcpServers": SERVERS}),
        ("kilo", ".kilo/kilo.jsonc", {"mcp": {"a": {"type": "local", "command": ["node"]}}}),
        ("kilo", "kilo.json", {"mcp": {"a": {"type": "local", "command": ["node"]}}}),
    ],
)
def test_a_projects_place_is_read_once(tmp_path, client, name, document):
    for files in (project_files, lambda root: [named_file(root / name, root)]):
        (found,) = read(tmp_path, name, document, files).declarations
        assert (found.id, found.client, found.launch.command, found.workspace) == ("a", client, "node", tmp_path)


@pytest.mark.parametrize(
    ("client", "name"),
    [
        ("vscode", ".vscode-server/data/User/mcp.json"),
        ("kilocode", ".kilocode/cli/global/settings/mcp_settings.json"),
        ("qwen", ".qwen/settings.json"),
        ("junie", ".junie/mcp/mcp.json"),
        ("factory", ".factory/mcp.json"),
    ],
)
def test_a_users_place_is_read(tmp_path, monkeypatch, client, name):
    for variable in ("HOME", "USERPROFILE", "XDG_CONFIG_HOME", "APPDATA"):
        monkeypatch.setenv(variable, str(tmp_path))
    found = read(tmp_path, name, {"servers": SERVERS, "mcpServers": SERVERS}, lambda _: user_files()).declarations
    assert {each.client for each in found if each.path == tmp_path / name} == {client}


def test_qwens_server_command_is_read(tmp_path):
    (found,) = read(tmp_path, ".qwen/settings.json", {"mcp": {"serverCommand": "node x.js"}}).declarations
    assert (found.id, found.launch.command, found.launch.args) == ("mcp", "node", ("x.js",))


def test_a_dotted_key_that_overrides_a_part_of_a_server_is_an_error(tmp_path):
    document = {"mcp": {"servers": SERVERS}, "mcp.servers.a.command": "other"}
    (problem,) = read(tmp_path, ".vscode/settings.json", document).problems
    assert "`mcp.servers.a.command` sets a part of a server" in problem.message


def test_a_workspace_file_belongs_to_its_first_folder(tmp_path):
    document = {"folders": [{"path": "svc"}], "settings": {"mcp.servers": SERVERS}}
    assert read(tmp_path, "x.code-workspace", document).declarations[0].workspace == tmp_path / "svc"


def test_a_workspace_file_without_servers_is_no_config(tmp_path):
    assert read(tmp_path, "x.code-workspace", {"extensions": {}, "settings": {}}) == ([], [], [])


@pytest.mark.parametrize(("name", "client"), [("mcp_settings.json", "roo"), ("default.json", None)])
def test_a_copied_file_keeps_its_client(tmp_path, name, client):
    dialect = named_file(tmp_path / name, tmp_path).dialect
    assert (dialect and dialect.key) == client
