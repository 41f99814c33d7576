"""Public servers in the sandbox, from this machine's own registries. None of them ever runs outside it."""

import json
import os
import shutil
import sys

import pytest
from support.client import Client
from support.confining import Door
from support.hints import follow
from support.world import need, need_sandbox

pytestmark = [pytest.mark.registry, pytest.mark.timeout(900), pytest.mark.usefixtures("own_npm_registry")]

OFFICIAL = "npx -y @modelcontextprotocol/server-"
WORKING = {
    "filesystem": f"{OFFICIAL}filesystem@2026.8.31 docs",
    "memory": f"{OFFICIAL}memory@2026.8.31",
    "git": "uvx mcp-server-git@2026.10.19 --repository .",
    "fetch": "uvx mcp-server-fetch@2026.10.24 --allow-private-ips",
    "playwright": "npx -y @playwright/mcp@0.0.86 --headless --no-sandbox --output-dir shots --executable-path {path}",
}
# Each with the variable that its token would be in.
OTHERS = {
    "everything": (f"{OFFICIAL}everything@2026.8.31", ""),
    "thinking": (f"{OFFICIAL}sequential-thinking@2026.8.31", ""),
    "github": (f"{OFFICIAL}github@2025.4.8", "GITHUB_PERSONAL_ACCESS_TOKEN"),
    "context7": ("npx -y @upstash/context7-mcp@4.7.1", ""),
    "notion": ("npx -y @notionhq/notion-mcp-server@2.5.2", "NOTION_TOKEN"),
    "tavily": ("npx -y tavily-mcp@0.2.22", "TAVILY_API_KEY"),
    "time": ("uvx mcp-server-time@2026.10.19", ""),
}
PAGE = b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nConnection: close\r\n\r\n<title>On loopback</title>"


@pytest.fixture
def world(world, tmp_path_factory):
    need_sandbox()
    world.env |= {name: value for name, value in os.environ.items() if name.upper().startswith(("UV_", "SSL_"))}
    world.env |= {
        "XDG_CONFIG_HOME": os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"),
        "UV_CACHE_DIR": str(tmp_path_factory.getbasetemp() / "uv-cache"),
        "UV_PYTHON": os.path.realpath(sys.executable),
    }
    for name in ("docs/page", "shots/.keep", ".env"):
        world.write(name, "TOKEN=1")
    world.write(".gitignore", ".env")
    world.write(world.home / ".gitconfig", "[user]\nname = Real Author\nemail = author@example.com\n")
    world.commit("main")
    return world


def configure(world, name, launch, variable=""):
    browser = need(shutil.which("chromium") or shutil.which("google-chrome"), "Chromium")
    command, *args = launch.format(path=browser).split()
    world.configure(name, {"command": command, "args": args, "env": {variable: f"${{{variable}}}"} if variable else {}})


def calls(world, name, **tools):
    """The texts of these calls, in one session. A call that fails gives None."""
    entry = json.loads((world.root / ".mcp.json").read_text())["mcpServers"][name]
    client = Client(world, [entry["command"], *entry["args"]], identity=("bare", {})).greet()
    ids = (client.begin("tools/call", name=tool, arguments=arguments) for tool, arguments in tools.items())
    results = [client.reply(each, 120)["result"] for each in ids]
    assert client.close() == 0, client.stderr
    return [None if each.get("isError") else each["content"][0]["text"] for each in results]


def reviewed(world):
    rows = world.report("trust", "--jobs", "2", expect=0).json["servers"]
    assert [(row["server"], row["trial"]) for row in rows] == [(name, True) for name in sorted(world.entries)]
    assert all(row["toolCount"] and "in the sandbox" in str(row["notes"]) for row in rows)
    assert {each["target"] for row in rows for each in row["refused"]} <= {".env", "~/.gitconfig"}


def test_they_are_reviewed_with_no_question(world):
    for name, launch in OTHERS.items():
        configure(world, name, *launch)
    reviewed(world)


def test_they_do_real_work_from_two_rounds_of_drafts(world):
    for name, launch in WORKING.items():
        configure(world, name, launch)
    reviewed(world)
    follow(world, world.run("sandbox", "--yes", expect=0))
    world.run("verify", "--strict", expect=0)

    note = str(world.root / "docs/note")
    assert all(calls(world, "filesystem", write_file={"path": note, "content": "x"}, read_text_file={"path": note}))
    calls(world, "memory", create_entities={"entities": [{"name": "kept", "entityType": "t", "observations": []}]})
    assert "kept" in calls(world, "memory", read_graph={})[0]
    here = {"repo_path": "."}
    assert all(calls(world, "git", git_add=here | {"files": ["docs"]}, git_commit=here | {"message": "Confined"}))
    assert world.git("log", "-1", "--format=%an: %s") == "Real Author: Confined\n"

    site, other = (Door(reply=lambda connection, heard: connection.sendall(PAGE)) for _ in range(2))
    url, elsewhere = ({"url": f"http://127.0.0.1:{each.port}/"} for each in (site, other))
    assert calls(world, "fetch", fetch=url) == calls(world, "playwright", browser_navigate=url) == [None]
    assert not site.visits
    follow(world, world.run("sandbox", "--yes", expect=0))
    assert "On loopback" in calls(world, "fetch", fetch=url | {"raw": True})[0]
    assert "On loopback" in calls(world, "playwright", browser_navigate=url, browser_take_screenshot={})[0]
    assert list((world.root / "shots").glob("*.png"))
    assert calls(world, "playwright", browser_navigate=elsewhere) == [None] and not other.visits
    site.close()
    other.close()
