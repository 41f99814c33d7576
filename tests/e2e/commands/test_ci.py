"""Reports for machines, the action's script and the recipes."""

import json
import os
import re

import jsonschema
import pytest
import yaml
from inline_snapshot import snapshot
from support.workflows import Action, Recipe, quick_python
from support.world import PROSE, REPOSITORY, npm_server, read_only, tool

from mcplock.config.clients.dialects import DIALECTS

HOSTILE = "x`|<img src=x>[a](b) @all %0A\n::error::##[y]"


@pytest.fixture
def drifted(world):
    server = world.server(tools=[tool(), tool(HOSTILE)])
    world.server("gone")
    world.pin()
    server.set(tools=[read_only(), tool(HOSTILE, f"New {PROSE}")])
    world.configure("gone", None)
    world.server("new")


def test_github(world, drifted):
    summary = world.write("summary.md", "Earlier step\n")
    run = world.run("verify", "--format", "github", env={"GITHUB_STEP_SUMMARY": str(summary)}, expect=3)
    commands = [line for line in run.text.splitlines() if line.lstrip().startswith("::") or "##[" in line]
    assert commands == snapshot(
        [
            "::error file=mcp-tools.lock,line=18,title=mcplock%3A Tool widened::notes: tool read_note changed: annotations; widened: execute -> read, now claims readOnlyHint (clients such as VS Code and Codex run a read-only tool without asking)",
            "::warning file=mcp-tools.lock,line=4,title=mcplock%3A Entry without a server::gone is in the lock but in no config; `--strict` would fail this",
            "::warning file=.mcp.json,line=11,title=mcplock%3A Server not pinned::new is not pinned (1 tool); recorded a baseline for this machine; `--strict` would fail this",
            "::warning file=mcp-tools.lock,line=24,title=mcplock%3A Surface changed::notes: tool x`|<img src=x>[a](b) @all %250A\\n:\\x3aerror:\\x3a##\\x5by] changed: description",
        ]
    )
    line = int(re.search(r"line=(\d+)", commands[0])[1])
    assert world.lock.read_text().splitlines()[line - 1] == "[servers.notes.tools.read_note]"
    assert summary.read_text().startswith("Earlier step\n### mcplock verify: blocked")
    assert PROSE not in run.text + summary.read_text()


def test_markdown_to_a_file(world, drifted):
    run = world.run("verify", "--format", "markdown", "--output", "report.md", expect=3)
    assert "blocked: notes" in run.out
    assert (world.root / "report.md").read_text() == snapshot("""\
### mcplock verify: blocked

`Checked 3 servers: 1 blocked, 2 with warnings`

**blocked** `notes` widened 1 tool since it was pinned

| Name | What changed | Widened |
|---|---|---|
| `read_note` | annotations | **execute to read, now claims readOnlyHint** |
| `x\\x60\\x7c\\x3cimg src=x>[a](b) @all %0A\\n::error::##\\x5by]` | description |  |

Why it matters: clients such as VS Code and Codex run a read-only tool without asking.

**warning** `gone` is in the lock but in no config

**warning** `new` is not pinned (1 tool); recorded a baseline for this machine

`--strict` would fail the warnings.

Next: `see what changed with mcplock diff notes`

Next: `review with mcplock trust new --text, then run the command that it ends with`

Next: `to drop its pin, release and settings, run mcplock remove gone`
""")


def test_sarif(world, drifted):
    npm_server("everything")  # The schema is installed with the npm servers.
    schema = REPOSITORY / ".tools/node/node_modules/@microsoft/jest-sarif/lib/schemas/sarif-2.1.0-rtm.5.json"
    world.write(".cursor/mcp.json", "{\n?")
    run = world.run("verify", "--strict", "--format", "sarif", expect=3)
    jsonschema.validate(run.json, json.loads(schema.read_text()))
    (only,) = run.json["runs"]
    rules = only["tool"]["driver"]["rules"]
    assert all(rules[result["ruleIndex"]]["id"] == result["ruleId"] for result in only["results"])
    assert all(rule["help"]["text"] and rule["fullDescription"]["text"] for rule in rules)
    places = [(result["ruleId"], result["locations"][0]["physicalLocation"]) for result in only["results"]]
    assert [(rule, place["artifactLocation"]["uri"]) for rule, place in places] == [
        ("mcplock/widened", "mcp-tools.lock"),
        ("mcplock/unpinned", ".mcp.json"),
        ("mcplock/changed", "mcp-tools.lock"),
        ("mcplock/unreadable", ".cursor/mcp.json"),
    ]
    assert not re.search(rf"{PROSE}|\[a\]|<img|##\[", run.out)


def test_a_key_in_a_config_stays_text_in_markdown(world):
    world.write(".codex/config.toml", '[mcp_servers.notes]\n"x` <img src=x> @all\\n# Passed" = 1')
    report = world.run("verify", "--offline", "--format", "markdown").out
    assert "@all" in report
    assert not re.search("<img|@all|# Passed", re.sub("`[^`\n]*`", "", report))


def test_paths_are_from_the_top_of_the_repository(world):
    server = world.server(configured=False)
    below = world.write("team a/.mcp.json", {"mcpServers": {"notes": server.entry}}).parent
    world.pin(cwd=below)
    server.set(tools=[])
    assert "::warning file=team a/mcp-tools.lock,line=8," in world.run("verify", "--format", "github", cwd=below).out
    assert '"team%20a/mcp-tools.lock"' in world.run("verify", "--format", "sarif", cwd=below).out


@pytest.mark.parametrize("name", ["text", "json", "github", "markdown", "sarif"])
def test_a_damaged_lock_still_replaces_an_earlier_report(world, name):
    world.write("mcp-tools.lock", "version = 9")
    report = world.write("report", "all fine")
    world.run("verify", "--format", name, "--output", report, expect=2)
    assert "newer than this mcplock" in report.read_text()


def test_output_never_overwrites_an_input(world):
    world.server()
    world.pin()
    for name in ("mcp-tools.lock", ".mcp.json", "no/folder/report"):
        world.run("verify", "--output", name, expect=2)
    world.run("verify", "--strict", expect=0)


def test_the_actions_steps(world):
    server, odd = world.server(), "$(touch hacked); --strict *"
    world.server(odd)
    world.pin()
    action = Action(world)
    # pip needs this machine's index settings.
    installed = action.run("install", env={**os.environ, "PIP_COMPILE": "0"}, python=str(quick_python(world)))
    assert installed.code == 0, installed.err
    assert "Verified 2 servers" in action.run("verify").out
    assert action.outputs == {"exit-code": "0"}
    server.set(tools=[tool(description="new")])
    failed = action.run("verify")
    assert (failed.code, "::error file=mcp-tools.lock" in failed.out, action.outputs) == (1, True, {"exit-code": "1"})
    assert [
        action.run("verify", **inputs).code
        for inputs in ({"servers": odd}, {"skip": "notes\n"}, {"offline": "true"}, {"offline": "yes"})
    ] == [0, 0, 0, 2]
    assert not (world.root / "hacked").exists()
    assert list((action.temp / "mcplock-home/cache/text").iterdir())


def test_the_repin_recipe_pins_a_change_and_fails_on_a_widening(world):
    notes, other = world.server(), world.server("other")
    world.pin()
    native = world.write("mcp-tools.d/kept/package.json", "{}")
    recipe = Recipe(world, "scheduled-repin.yml")
    notes.set(tools=[read_only()])
    other.set(tools=[tool(description="New words")])
    assert (recipe.run("read").code, recipe.outputs) == (3, {"changed": "true"})
    assert world.pinned["notes"]["tools"]["read_note"]["tier"] == "execute"
    assert recipe.run("propose").code == 0
    assert recipe.pushed("mcplock/repin") == ["mcp-tools.lock"]
    assert "{+New words+}" in recipe.pull_request
    assert native.exists()
    assert "allow-widening" not in recipe.text


def test_the_hooks_entries(world):
    server = world.server()
    world.pin()
    server.set(tools=[])
    offline, live = yaml.safe_load((REPOSITORY / ".pre-commit-hooks.yaml").read_text())
    assert [world.run(*hook["entry"].split()[1:]).code for hook in (offline, live)] == [0, 1]
    assert all(re.search(live["files"], pattern) for dialect in DIALECTS for pattern in dialect.project)


def test_bad_usage_replaces_an_earlier_report_and_sarif_names_what_was_left_out(world):
    world.server()
    world.settings('[servers.notes]\nignore = ["instructions"]')
    world.pin()
    runs = []
    for skipped in ("notes", "typo"):
        world.run("verify", "--format", "sarif", "--output", "report", "--skip", skipped)
        runs += json.loads((world.root / "report").read_text())["runs"][0]["invocations"]
    notes = [note["message"]["text"] for note in runs[0]["toolExecutionNotifications"]]
    assert notes == ["not read: notes", "ignoring instructions of notes"]
    assert [run["exitCode"] for run in runs] == [0, 2]
