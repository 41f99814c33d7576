"""A server that three clients declare, each in its own spelling, is one server."""

import json

import pytest


@pytest.fixture
def declared(world):
    world.env |= {"NOTES_TOKEN": "a-long-secret-value", "FOLDER": "docs"}
    local, remote = world.server(configured=False), world.server(transport="http", configured=False)
    command, args = local.entry["command"], local.entry["args"]

    def entries(spelling):
        token = spelling % "NOTES_TOKEN"
        return {
            "notes": {"command": command, "args": args, "env": {"NOTES_TOKEN": token}},
            "far": {"type": "http", "url": remote.url, "headers": {"Authorization": f"Bearer {token}"}},
        }

    world.write(".mcp.json", {"mcpServers": entries("${%s}")})
    world.write(".vscode/mcp.json", {"servers": entries("${env:%s}")})
    world.write(
        ".codex/config.toml",
        f'[mcp_servers.notes]\ncommand = {json.dumps(command)}\nargs = {json.dumps(args)}\nenv_vars = ["NOTES_TOKEN"]\n'
        f'[mcp_servers.far]\nurl = "{remote.url}"\nbearer_token_env_var = "NOTES_TOKEN"\n',
    )


def table_of(text):
    return [line.split() for line in text.partition("\n\n")[0].splitlines()[1:]]


def test_trust_has_one_row_that_says_where_it_can_connect(world, declared):
    for flag in ("--offline", "--yes"):
        table = table_of(world.run("trust", flag, expect=0).out)
        assert [(row[0], row[3]) for row in table] == [("far", "127.0.0.1"), ("notes", "anywhere")]
    rows = world.report("trust", "--offline").json["servers"]
    assert {(row["egress"], row["serverHost"]) for row in rows} == {("any host", "127.0.0.1"), ("local", None)}


def test_only_another_value_makes_another_row(world):
    def declare(theirs):
        world.configure("web", {"command": "npx", "args": ["web", "${FOLDER}"]})
        world.write(".vscode/mcp.json", {"servers": {"web": {"command": "npx", "args": ["web", theirs]}}})
        return table_of(world.run("trust", "--offline", expect=0).out)

    assert (len(declare("${env:FOLDER}")), len(declare("${env:OTHER}"))) == (1, 2)


def test_a_question_lists_it_once_with_its_places(world, declared):
    screen = world.at_terminal("trust", answers=[("Start it?", "y"), ("Send them?", "y")]).out
    for server in ("notes", "far"):
        (line,) = (line for line in screen.splitlines() if line.startswith("  ") and server in line and "(." in line)
        assert all(config in line for config in (".mcp.json:", ".vscode/mcp.json:", ".codex/config.toml:"))


def test_summaries_count_it_once(world, declared):
    assert "Checked 2 servers in 3 clients: 4 problems" in world.run("doctor", expect=1).out
    assert "2 servers" in world.pin().out
    world.run("wrap", expect=0)
    assert "Verified 2 servers" in world.run("verify", "--strict", expect=0).out
    assert "Protected: 2 servers in 3 clients" in world.run("doctor", expect=0).out


def test_doctor_names_a_problem_once_with_its_places(world):
    world.configure("far", {"type": "http", "url": "https://${UNSET}/mcp"})
    world.write(".vscode/mcp.json", {"servers": {"far": {"type": "http", "url": "https://${env:UNSET}/mcp"}}})
    world.settings('egress = ["127.0.0.1"]')
    problems = [line for line in world.run("doctor", expect=1).out.splitlines() if line.startswith("problem:")]
    assert problems == [
        "problem: far cannot be checked: .mcp.json:3, .vscode/mcp.json:3: the variable UNSET is not set"
    ]
