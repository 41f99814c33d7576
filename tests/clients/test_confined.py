"""Real servers in the sandbox, with the grants that `mcplock sandbox` drafted, in each real client."""

import os
import shutil

import pytest
from support.confining import Door
from support.hints import follow
from support.world import BIN, REPOSITORY, need, need_sandbox, npm_server

from clients.drivers import ClaudeCode
from clients.model import Call, Offered

PAGE = b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nConnection: close\r\n\r\n<title>On loopback</title>"
LIBRARIES = b'HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{"results": [{"id": "/from/loopback", "title": "T"}]}'


def confine(world, client, **servers):
    need_sandbox()
    client.configure(**servers)
    follow(world, world.run("sandbox", "--yes", expect=0))
    world.run("verify", "--strict", expect=0)


def test_a_confined_server_works_and_a_person_hears_of_a_refusal(world, client):
    docs = world.write("docs/page", "the page").parent
    world.write("docs/secret/.keep", "")
    files = npm_server("filesystem-new")
    confine(world, client, files=files | {"args": [*files["args"], str(docs)]})
    read = Call("read_text_file", {"path": str(docs / "page")})
    planted = Call("create_directory", {"path": str(docs / "secret/.cursor")})
    client.converse(Offered("create_directory"), read, planted)
    assert "the page" in str(read.result) and "EACCES" in str(planted.result)
    assert not (docs / "secret/.cursor").exists()
    assert any("its sandbox refused" in each for each in world.notifications)


@pytest.mark.parametrize("client", [ClaudeCode], indirect=True)
def test_memory_git_context7_and_a_browser_do_real_work(world, client):
    site = Door(reply=lambda connection, heard: connection.sendall(PAGE))
    api = Door(reply=lambda connection, heard: connection.sendall(LIBRARIES))
    url, browser = (
        f"http://127.0.0.1:{site.port}",
        need(shutil.which("chromium") or shutil.which("google-chrome"), "Chromium"),
    )
    world.write(world.home / ".gitconfig", "[user]\nname = Real Author\nemail = author@example.com\n")
    for name in ("data/memory.jsonl", "shots/.keep"):
        world.write(name, "")
    world.commit("main")
    playwright = [str(REPOSITORY / ".tools/node/node_modules/@playwright/mcp/cli.js"), "--headless", "--no-sandbox"]
    playwright += ["--executable-path", os.path.abspath(browser), "--output-dir", "shots", "--allowed-origins", url]
    confine(
        world,
        client,
        memory=npm_server("memory-new") | {"env": {"MEMORY_FILE_PATH": str(world.root / "data/memory.jsonl")}},
        git={"command": str(BIN / "mcp-server-git"), "args": ["--repository", "."]},
        docs=npm_server("context7") | {"env": {"CONTEXT7_API_URL": f"http://127.0.0.1:{api.port}"}},
        browser={"command": "node", "args": playwright},
    )
    here = {"repo_path": str(world.root)}
    remember = Call("create_entities", {"entities": [{"name": "kept", "entityType": "t", "observations": []}]})
    steps = [remember, Call("git_add", here | {"files": ["data"]}), Call("git_commit", here | {"message": "Confined"})]
    visit = Call("browser_navigate", {"url": url})
    search = Call("resolve-library-id", {"query": "q", "libraryName": "l"})
    offered = map(Offered, ("create_entities", "git_commit", "browser_navigate", "resolve-library-id"))
    client.converse(*offered, *steps, visit, search)
    assert "kept" in world.git("show", "HEAD:data/memory.jsonl")
    assert world.git("log", "-1", "--format=%an: %s") == "Real Author: Confined\n"
    assert "On loopback" in str(visit.result)
    assert "/from/loopback" in str(search.result)
    site.close()
    api.close()
