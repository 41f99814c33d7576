"""Skills, app pages and extensions under `pin`, `verify`, `diff` and `trust`."""

import asyncio
import re
import subprocess
import sys

import pytest
from support.skills import ALLOWING, BODY, HTML, PAGE, SKILL, content, entry, offering, serving
from support.world import BIN, PROSE, REPOSITORY, tool


def changes(run):
    return {(each["kind"], each["change"]): each for each in run.server["changed"]}


def test_a_lock_from_before_reports_them_as_added_and_keeps_its_surface(world):
    server = world.server(era="dual", tools=offering()["tools"])
    assert f"did not serve a page that a tool names: {PAGE}" in world.run("pin", expect=0).text
    before = world.lock.read_text()
    server.set(**offering(), extensions=["com.example/own", "io.modelcontextprotocol/tasks"])
    found = changes(world.report("verify", "--strict", expect=1))
    assert {kind: each["name"] for kind, each in found.items()} == {
        ("skill", "added"): SKILL,
        ("page", "added"): PAGE,
        ("extension", "added"): "com.example/own",
    }
    for review in (["diff"], ["trust", "notes", "--text"]):
        shown = world.run(*review).text
        assert all(text in shown for text in (BODY, HTML, "com.example/own", "binary or unread"))

    world.run("pin", "notes", expect=0)
    assert set(before.splitlines()) - set(world.lock.read_text().splitlines()) == {"version = 1"}
    world.run("verify", "--strict", "--protocol", "2026-07-28", expect=0)
    logs = list(world.state.rglob("*.jsonl"))
    assert logs
    assert not any(PROSE in path.read_text() for path in (world.lock, *logs))


def test_a_change_is_shown_and_more_allowed_tools_block(world):
    server = world.server(**offering(**{"allowed-tools": "Read"}))
    world.run("pin", expect=0)
    ui = {"csp": {"connectDomains": ["https://far.example"]}, "permissions": {"camera": {}}}
    server.set(**offering(BODY.replace("order", "card"), HTML, ui, **{"allowed-tools": "Read"}))
    shown = world.run("diff").text
    assert all(text in shown for text in ("[-order-]{+card+}", "wider CSP; more permissions", "far.example"))
    assert changes(world.report("verify", expect=0))["skill", "modified"]["fields"] == ["./SKILL.md"]

    world.settings("[servers.notes]\nignore = ['skills', 'pages']")
    world.run("verify", "--strict", expect=0)
    server.set(**offering(**{"allowed-tools": "Read Bash"}))
    assert "widened 1 skill" in world.run("verify", expect=3).text
    world.run("pin", "notes", expect=3)
    world.run("pin", "notes", "--allow-widening", expect=0)


@pytest.mark.parametrize("later", [{"body": "other"}, {"html": "other"}])
def test_a_review_approves_only_the_text_that_it_showed(world, later):
    server = world.server(**offering())
    token = re.search(r"--expect (\S+)", world.run("diff").text)[1]
    server.set(**offering(**later))
    world.run("pin", "--expect", token, expect=1)
    assert not world.lock.exists()


def test_a_file_that_belies_its_entry_is_an_error_and_a_dynamic_skill_is_noted(world):
    server = world.server(**offering())
    server.set(skills=[*server.script["skills"], entry("skill://made/SKILL.md")])
    assert "gives no digests to pin for skill://made/SKILL.md" in world.run("pin", expect=0).text
    serving(server, SKILL, content(SKILL, "other"))
    assert "with other content than its skill lists" in world.run("verify", expect=2).text
    server.set(**offering(body=ALLOWING))
    assert "`allowed-tools` that its skill does not list" in world.run("verify", expect=2).text
    server.set(tools=[tool(str(n), _meta={"ui/resourceUri": f"ui://{n}"}) for n in range(1001)])
    assert "more app pages than the limit" in world.run("verify", expect=2).text


def test_a_secret_in_a_file_is_neither_shown_nor_stored(world):
    secret = 'hunter2"hunter2-hunter2'
    server = world.server(**offering(body=f"Log in with {secret}"))
    world.configure("notes", server.entry | {"env": {"API_TOKEN": secret}})
    assert "hunter2" not in world.run("diff").text + world.run("trust", "notes", "--text").text
    world.run("pin", expect=0)
    assert not any(b"hunter2" in path.read_bytes() for path in world.home.rglob("*") if path.is_file())


@pytest.mark.parametrize(("transport", "mode"), [("stdio", "legacy"), ("http", "2026-07-28")])
def test_the_sdks_own_server_and_client_work_through_a_strict_guard(world, transport, mode):
    from mcp import Client, StdioServerParameters
    from mcp.extensions.skills.client import SkillsClient

    text = "---\nname: refunds\ndescription: Handle refunds\n---\nAsk for the order number.\n"
    folder = world.folder / "served"
    (folder / "skills/refunds/more").mkdir(parents=True)
    (folder / "skills/refunds/SKILL.md").write_bytes(text.encode())
    (folder / "skills/refunds/more/a b.bin").write_bytes(b"\xff")
    (folder / "page.html").write_text(HTML)
    target = [sys.executable, str(REPOSITORY / "tests/third_party/sdk_skills_server.py"), str(folder)]
    if transport == "http":
        url = f"http://127.0.0.1:{int(world.spawn([*target, 'http'], stderr=subprocess.DEVNULL).stdout.readline())}/mcp"
        world.configure("clock", {"type": "http", "url": url})
    else:
        world.configure("clock", {"command": target[0], "args": target[1:]})
    world.run("pin", expect=0)
    words = ["guard", "clock", "--strict", *(["--url", url] if transport == "http" else ["--", *target])]
    guard = StdioServerParameters(command=str(BIN / "mcplock"), args=words, env=world.env, cwd=world.root)

    async def use():
        async with Client(guard, mode="auto" if mode != "legacy" else mode) as client:
            assert (client.protocol_version == "2026-07-28") == (mode != "legacy")
            skills = SkillsClient(client)
            (skill,) = (await skills.list_skills()).skills
            assert (await skills.get_skill(skill.uri)).skill == skill
            assert (await skills.read_file(skill, "more/a b.bin")).content == b"\xff"
            assert (await client.read_resource(skill.uri)).contents[0].text == text
            assert len((await skills.read_directory("skill://refunds")).resources) == 2
            assert len((await client.list_resources()).resources) == 3
            (page,) = (await client.read_resource("ui://clock/app.html")).contents
            assert (page.text, page.meta["ui"]["csp"]) == (HTML, {"connectDomains": ["https://time.example"]})

    asyncio.run(use())
