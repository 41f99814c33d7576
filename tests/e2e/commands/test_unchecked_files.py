"""Which files count as unchecked."""

import json
import os
import subprocess

import pytest
from support.world import REPOSITORY

from mcplock.project import Project
from mcplock.store.lockfile import read_lock, render_lock

ENTRY = {"command": "node", "args": ["server.js"]}
CONFIG = json.dumps({"mcpServers": {"a": ENTRY}})


@pytest.fixture(scope="module")
def lock():
    """One that pins `a`."""
    return render_lock({"a": next(iter(read_lock(REPOSITORY / "mcp-tools.lock", "").values()))})


def unchecked(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return {each.shown: each.servers for each in Project(root, root / "mcp-tools.lock").unchecked_configs}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("svc/api/.mcp.json", CONFIG),
        ("svc/.mcp.json", {"a": ENTRY}),
        ("svc/.MCP.json", {"a": ENTRY}),
        ("svc/.codex/config.toml", '[mcp_servers.a]\ncommand = "node"'),
        ("svc/.vscode/mcp.json", {"servers": {"a": ENTRY}}),
        ("new/agent.json", CONFIG),
        ("skills/x/mcp.json", {"a": ENTRY}),
        (".vscode/settings.json", {"mcp.servers": {"b": ENTRY}, "other.mcpServers": {"a": ENTRY}}),
        ("svc/.vscode/settings.json", {"other.mcpServers": {"a": ENTRY}}),
        ("new/agent.json", CONFIG.replace("mcpS", r"\u006dcp\u0053")),
        ("new/agent.json", CONFIG.encode("utf-16")),
        ("new/agent.json", CONFIG.encode("utf-8-sig")),
        pytest.param("new/agent.json", " " * 2_000_000 + CONFIG, id="padded"),
        ("new/agent.jsonc", "// ours\n" + CONFIG),
        ("new/agent.json", {"deep": {"tool.mcpServers": {"a": {"url": "https://example.com"}}}}),
        ("new/agent.json", {"servers": {"a": {"type": "stdio", **ENTRY}}}),
        ("new/agent.json", {"mcp": {"a": {"type": "local", "command": ["node"]}}}),
        ("new/agent.yaml", "mcpServers:\n- name: a\n  command: node"),
        ("new/recipe.yaml", "extensions:\n- type: stdio\n  name: a\n  cmd: node"),
        ("new/agent.toml", '[[mcp_servers]]\nname = "a"\ncommand = "node"'),
        ("svc/.claude/agents/x.md", "---\nmcpServers:\n- named\n- a:\n    command: node\n---\n"),
        ("svc/.gemini/agents/x.md", "---\nmcp_servers:\n  a:\n    http_url: https://example.com\n---\n"),
        ("svc/.codex/agents/x.toml", '[mcp_servers.a]\ncommand = "node"'),
        (".github/agents/x.agent.md", "---\nmcp-servers:\n  a:\n    command: node\n---\nHello"),
        ("caf\u00e9 \n/x.json", CONFIG),
    ],
)
def test_a_file_that_declares_servers_is_found(tmp_path, name, content):
    assert unchecked(tmp_path, {name: content}) == {name: ("a",)}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (".mcp.json", CONFIG),
        (".mcp.json", "{"),
        (".vscode/settings.json", {"mcp.servers": {"a": ENTRY}, "amp.mcpServers": {"b": ENTRY}}),
        ("catalogue/mcp.json", {"name": "x", "repository": {"url": "https://example.com/mcp-x", "type": "git"}}),
        ("README.md", f"```json\n{CONFIG}\n```"),
        ("node_modules/x/.mcp.json", CONFIG),
        ("svc/.mcp.json", {"mcpServers": {}}),
        ("svc/.vscode/settings.json", '{"editor.tabSize": 2'),
        ("package-lock.json", {"packages": {"node_modules/mcp": {"url": "x"}}}),
        ("package.json", {"scripts": {"mcp": "node x"}, "repository": {"url": "x"}}),
        ("openapi.yaml", "openapi: 3.1.0\nservers:\n- url: https://example.com/mcp"),
        ("asyncapi.json", {"asyncapi": "3", "servers": {"a": {"url": "https://example.com/mcp"}}}),
        ("schema.json", {"properties": {"mcpServers": {"default": ENTRY, "properties": {"command": {}}}}}),
        ("lsp.json", {"servers": {"python": {"command": "pylsp"}}}),
        ("compose.yaml", "services:\n  mcp:\n    command: node\n    healthcheck:\n      command: x"),
        ("chart.yaml", "mcp:\n  image: x\n  database:\n    url: postgres://db"),
        ("template.yaml", "mcpServers: {{ .Values.command }}\n{{- end }}"),
        ("data/mcp.json", [1, 2]),
    ],
)
def test_a_lookalike_is_not(tmp_path, name, content):
    assert unchecked(tmp_path, {name: content}) == {}


def test_a_clients_file_that_does_not_parse_is_reported(tmp_path):
    assert unchecked(tmp_path, {"svc/.mcp.json": CONFIG + "}"}) == {"svc/.mcp.json": ()}


def test_a_lock_covers_its_folder_unless_that_is_the_clients_own(tmp_path, lock):
    locks = dict.fromkeys(("a/mcp-tools.lock", "b/.cursor/mcp-tools.lock"), lock)
    configs = dict.fromkeys(("a/.mcp.json", "a/deep/x.json", "ab/.mcp.json", "b/.cursor/mcp.json"), CONFIG)
    assert list(unchecked(tmp_path, locks | configs)) == ["ab/.mcp.json", "b/.cursor/mcp.json"]


@pytest.mark.parametrize(
    ("files", "left"),
    [
        ({"svc/mcp-tools.lock": ""}, ["svc/.mcp.json"]),
        ({"svc/mcp-tools.lock": "version = 1"}, ["svc/.mcp.json"]),
        ({"svc/.mcp.json": {"mcpServers": {"a": ENTRY, "b": ENTRY}}}, ["svc/.mcp.json"]),
        ({"svc/.mcp.json": CONFIG + "}"}, ["svc/.mcp.json"]),
        ({"svc/deep/x.json": {"mcpServers": {"b": ENTRY}}}, ["svc/deep/x.json"]),
        ({"svc/deep/x.json": {"mcpServers": {"b": ENTRY}}, "svc/mcplock.toml": 'exclude = ["/deep"]'}, []),
        ({"svc/.roo/mcp.json": {"mcpServers": {"b": {**ENTRY, "disabled": True}}}}, []),
        ({"svc/opencode.json": {"mcp": {"b": {"enabled": True}}}}, []),
        ({"svc/.mcp.json": {"mcpServers": {"b": {"type": "ws", "url": "ws://localhost"}}}}, []),
    ],
)
def test_a_lock_below_covers_only_the_servers_that_it_pins(tmp_path, lock, files, left):
    assert list(unchecked(tmp_path, {"svc/mcp-tools.lock": lock, "svc/.mcp.json": CONFIG} | files)) == left


@pytest.mark.parametrize(
    ("exclude", "left"),
    [
        (["a"], ["b/x.json"]),
        (["./a/"], ["b/x.json"]),
        (["a/**"], ["b/x.json"]),
        (["a/*"], ["b/x.json"]),
        (["b/x.json"], ["a/deep/.mcp.json"]),
        (["*.json", "!b/*.json"], ["b/x.json"]),
    ],
)
def test_exclude_takes_patterns_as_gitignore_does(tmp_path, exclude, left):
    files = {"mcplock.toml": f"exclude = {json.dumps(exclude)}", "a/deep/.mcp.json": CONFIG, "b/x.json": CONFIG}
    assert list(unchecked(tmp_path, files)) == left


@pytest.mark.parametrize("git", ["a repository", "no repository", "not installed"])
def test_what_git_ignores_is_left_out(tmp_path, monkeypatch, git):
    for folder in (tmp_path, tmp_path / "nested") if git != "no repository" else ():
        subprocess.run(["git", "init", "--quiet", folder], check=True)
    if git == "not installed":
        monkeypatch.setenv("PATH", "")
    ignores = {".gitignore": "build/\n*.local.json", "a/.gitignore": "!kept.local.json"}
    names = ("build/.mcp.json", "x.local.json", "a/kept.local.json", "nested/.mcp.json")
    assert list(unchecked(tmp_path, ignores | dict.fromkeys(names, CONFIG))) == list(names[2:])


@pytest.mark.skipif(os.name == "nt", reason="needs links and pipes")
def test_links_and_pipes(tmp_path):
    (tmp_path / "svc").mkdir()
    os.mkfifo(tmp_path / "pipe.json")
    for link, target in ((".mcp.json", "shared.json"), ("svc/.mcp.json", "../shared.json"), ("svc/loop", "..")):
        (tmp_path / link).symlink_to(target)
    assert list(unchecked(tmp_path, {"shared.json": CONFIG})) == ["svc/.mcp.json"]
