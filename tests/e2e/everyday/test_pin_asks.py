"""`pin` and its hints approve only what was shown, and do not exit with 0 after doing nothing."""

import pytest
from support.hints import hinted
from support.world import tool

DRIFTED = [tool(description="Drifted.")]


@pytest.mark.parametrize(("answer", "code"), [("y", 0), ("n", 1)])
def test_at_a_terminal_changed_text_is_shown_and_asked_about(world, answer, code):
    server, other = world.server(), world.server("other")
    world.pin()
    server.set(tools=DRIFTED)
    run = world.at_terminal("pin", answers=[("Pin notes with these changes? [y/N]", answer)])
    assert (run.code, run.out.count("[y/N]"), bool(other.pids)) == (code, 1, True)
    assert run.out.index("Drifted.") < run.out.index("[y/N]")
    world.run("verify", "--strict", expect=code)


@pytest.mark.parametrize("by", ["--yes", "--expect"])
def test_a_token_or_yes_is_the_answer(world, by):
    server = world.server()
    world.pin()
    server.set(tools=DRIFTED)
    arguments = hinted(world.run("diff").out)[0] if by == "--expect" else ["pin", "--yes"]
    run = world.at_terminal(*arguments)
    assert (run.code, "[y/N]" in run.out) == (0, False)


def test_a_review_offers_to_approve_only_text_that_it_has_shown(world):
    server = world.server()
    world.pin()
    server.set(tools=DRIFTED)
    assert hinted(world.run("diff", "--stat").out) == [["diff", "notes"]]
    trust = world.run("trust").out
    assert "Drifted." in trust and hinted(trust)[-1][:2] == ["pin", "--expect"]


def test_a_hint_names_only_the_server_at_issue_and_keeps_the_flags_that_its_command_takes(world):
    server, _, gone = world.server(), world.server("other"), world.server("gone")
    flags = ["--lock", "own.lock", "--as", "vscode", "--timeout", "90"]
    world.pin(*flags)
    server.set(tools=DRIFTED)
    world.configure("gone", None)
    remove, pin = hinted(world.run("diff", *flags).out)
    assert (remove, pin[:-2], bool(gone.pids)) == (["remove", "gone", *flags[:2]], ["pin", "notes", *flags], True)


@pytest.mark.parametrize(
    "command",
    [
        "pin gone",
        "pin docs --skip docs",
        "pin docs --release",
        "pin docs --upgrade",
        "install docs",
        "outdated docs",
        "wrap socket",
    ],
)
def test_a_command_that_did_nothing_of_what_it_was_asked_fails(world, command):
    world.server("docs", "http")
    world.server("gone")
    world.pin()
    world.configure("gone", None)
    world.configure("socket", {"type": "ws", "url": world.entries["docs"]["url"].replace("http", "ws")})
    world.run(*command.split(), expect=2)


def test_a_review_shows_a_changed_launch(world):
    entry = world.server().entry
    world.pin()
    world.configure("notes", entry | {"env": {"LOADS": "x"}})
    assert f"runs: {entry['command']}" in (review := world.run("diff").out) and "env: LOADS" in review


@pytest.mark.parametrize(("answer", "code"), [("y", 0), ("n", 1)])
def test_at_a_terminal_no_release_is_dropped_unasked(world, npm_project, answer, code):
    world.pin("--release")
    world.configure("notes", None)
    assert world.at_terminal("pin", answers=[("Drop it and its release", answer)]).code == code
    assert npm_project.folder.exists() == bool(code)
