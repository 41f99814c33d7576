"""Servers that we did not write, from this machine's own package index."""

import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from support.client import Client

pytestmark = pytest.mark.registry

_SETTINGS = ("UV_", "SSL_", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")


class Page(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/plain")
        self.end_headers()
        self.wfile.write(b"A page on loopback.")

    def log_message(self, *args):
        pass


@pytest.fixture
def page():
    with HTTPServer(("127.0.0.1", 0), Page) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture
def world(world, tmp_path_factory):
    world.env |= {name: value for name, value in os.environ.items() if name.upper().startswith(_SETTINGS)}
    world.env |= {
        "XDG_CONFIG_HOME": os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"),
        "UV_CACHE_DIR": str(tmp_path_factory.getbasetemp() / "uv-cache"),
        "UV_PYTHON_DOWNLOADS": "never",
        "UV_PYTHON": os.path.realpath(sys.executable),
    }
    return world


def call(world, tool, **arguments):
    """Through the wrapped declaration, as a client would."""
    world.run("wrap", "real", expect=0)
    entry = json.loads((world.root / ".mcp.json").read_text())["mcpServers"]["real"]
    client = Client(world, [entry["command"], *entry["args"]], env={"UV_OFFLINE": "1"})
    client.greet()
    result = client.call(tool, **arguments)["result"]
    client.close()
    assert not result.get("isError"), result
    return result["content"][0]["text"]


def lock(world, package, *args):
    world.configure("real", {"command": "uvx", "args": [package, *args]})
    world.pin("--release")
    assert world.pinned["real"]["release"]["package"] == f"pypi:{package}"
    assert "://" not in (world.root / "mcp-tools.d/real/requirements.txt").read_text()


def test_time(world):
    lock(world, "mcp-server-time", "--local-timezone", "UTC")
    assert "Asia/Tokyo" in call(world, "get_current_time", timezone="Asia/Tokyo")


def test_git(world):
    lock(world, "mcp-server-git")
    world.commit("locked")
    assert "On branch locked" in call(world, "git_status", repo_path=str(world.root))


def test_fetch(world, page):
    lock(world, "mcp-server-fetch", "--ignore-robots-txt", "--allow-private-ips")
    assert "A page on loopback." in call(world, "fetch", url=page, raw=True)


def test_an_old_release_works_with_the_dependencies_of_its_own_time(world):
    world.configure("real", {"command": "uvx", "args": ["mcp-server-time==2025.9.25", "--local-timezone", "UTC"]})
    assert "ImportError" in world.run("pin", "--release", expect=2).err
    world.pin("--release", "--as-of", "2025-09-26")
    assert "Asia/Tokyo" in call(world, "get_current_time", timezone="Asia/Tokyo")
