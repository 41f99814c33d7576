"""Each server of each project has a login of its own, and a logout ends all of its tokens."""

import hashlib
import json
import shutil

import pytest
from support.client import Client
from support.world import BIN, tool
from test_revoke import answer_to, logins

from mcplock.connect.http.tokens import signs_in
from mcplock.core.launch import Owner, Target


def log_in(world, server, *arguments, **options):
    """Returns the new access token and refresh token."""
    world.run("login", *arguments, env=world.browser(), expect=0, **options)
    return server.logged("issued")[-1]["issued"]


def last_token(server):
    return server.logged("request")[-1]["headers"].get("authorization", "").removeprefix("Bearer ")


def token_of(world, server, *arguments, **options):
    """The one with which `verify` reads the server; empty if it has none."""
    world.run("verify", *arguments, **options)
    return last_token(server)


def alive(server):
    """Every token ever issued that still works. Trying a refresh token uses it up."""
    issued = [record["issued"] for record in server.logged("issued")]
    return [access for access, _ in issued if answer_to(server, "/mcp", authorization=f"Bearer {access}") != 401] + [
        refresh
        for _, refresh in issued
        if answer_to(server, "/token", f"grant_type=refresh_token&refresh_token={refresh}") == 200
    ]


def project_with(world, server, name="elsewhere"):
    return world.write(world.folder / name / ".mcp.json", {"mcpServers": {"notes": server.entry}}).parent


@pytest.fixture
def server(world):
    return world.server(transport="http", oauth={})


def test_two_ids_and_two_projects_each_keep_their_own(world, server):
    world.configure("second", server.entry)
    elsewhere = project_with(world, server)
    owners = [("notes", world.root), ("second", world.root), ("notes", elsewhere)]
    tokens = []
    for name, folder in owners:
        assert f"mcplock login {name}" in world.run("verify", name, cwd=folder, expect=2).out
        tokens.append(log_in(world, server, name, cwd=folder)[0])
    assert [token_of(world, server, name, cwd=folder) for name, folder in owners] == tokens
    server.forget()
    world.pin()
    assert {each["headers"]["authorization"][7:] for each in server.logged("request")} == set(tokens[:2])
    assert Client.guarding(world, server, name="second").greet().tools() == [tool()]
    assert last_token(server) == tokens[1]

    world.run("logout", "notes", expect=0)
    assert [token_of(world, server, name, cwd=folder) for name, folder in owners] == ["", *tokens[1:]]


def test_a_project_is_the_same_through_a_link(world, server):
    (link := world.folder / "link").symlink_to(world.root)
    access, _ = log_in(world, server, "notes", "--config", link / ".mcp.json", cwd=world.home)
    assert token_of(world, server) == access


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_users_login_follows_its_guard_into_any_folder(world, by_hand):
    server = world.server(transport="http", oauth={}, configured=False)
    entry = {"command": str(BIN / "mcplock"), "args": ["guard", "notes", "--url", server.url]}
    config = world.write(world.home / ".cursor/mcp.json", {"mcpServers": {"notes": entry if by_hand else server.entry}})
    access, _ = log_in(world, server, "notes", "--user")
    world.pin("--user")
    world.run("wrap", "--user", expect=0)
    entry = json.loads(config.read_text())["mcpServers"]["notes"]
    assert Client(world, [entry["command"], *entry["args"]]).greet().tools() == [tool()]
    assert last_token(server) == access
    assert token_of(world, server, cwd=project_with(world, server)) == ""


def test_each_folders_section_of_a_users_file_has_its_own(world):
    server = world.server(transport="http", oauth={}, configured=False)
    folders = [world.write(world.folder / name / "file", "").parent for name in ("work", "hobby")]
    sections = {str(folder): {"mcpServers": {"notes": server.entry}} for folder in folders}
    config = world.write(world.home / ".claude.json", {"projects": sections})
    tokens = [log_in(world, server, "notes", "--user", cwd=folder)[0] for folder in folders]
    world.pin("--user")
    world.run("wrap", "--user", expect=0)
    for folder, access in zip(folders, tokens, strict=True):
        entry = json.loads(config.read_text())["projects"][str(folder)]["mcpServers"]["notes"]
        assert Client(world, [entry["command"], *entry["args"]], cwd=folder).greet().tools() == [tool()]
        assert last_token(server) == access


def test_only_a_finished_login_for_that_very_url_counts_as_one(world, server, monkeypatch):
    monkeypatch.setenv("MCPLOCK_HOME", str(world.state))

    def has(url=server.url):
        return signs_in(Target("http", url=url, owner=Owner(world.root, "notes")))

    world.run("login", "notes", "--no-browser", "--timeout", "0.1", expect=2)
    assert (has(), logins(world)) == (False, [])
    log_in(world, server, "notes")
    assert (has(), has(f"{server.url}/other")) == (True, False)


@pytest.mark.parametrize("command", [["logout", "notes"], ["revoke", "notes", "--logout"]])
def test_the_tokens_of_every_earlier_login_die_too(world, server, command):
    log_in(world, server, "notes")
    server.set(oauth={"revocation": 503})
    log_in(world, server, "notes")
    server.set(oauth={"generation": 1})
    world.pin()  # A refresh leaves the earlier access token valid too.
    server.set(oauth={})
    world.run(*command, expect=0)
    assert (len(server.logged("issued")), alive(server), logins(world)) == (3, [], [])
    assert {access for access, _ in (each["issued"] for each in server.logged("issued"))} <= {
        each["revoked"] for each in server.logged("revoked")
    }


def test_a_revocation_ends_the_logins_of_every_owner_that_it_covers(world, server):
    world.configure("second", server.entry)
    log_in(world, server, "notes")
    log_in(world, server, "second")
    log_in(world, server, "notes", cwd=project_with(world, server))
    world.run("revoke", "notes", "--logout", expect=0)
    assert (alive(server), logins(world)) == ([], [])


def test_a_logout_covers_the_url_that_the_server_had_before(world, server):
    log_in(world, server, "notes")
    world.server(transport="http", oauth={})
    world.run("logout", "notes", expect=0)
    assert alive(server) == []


def test_a_logout_that_cannot_revoke_fails_but_ends_the_use_of_the_tokens(world, server):
    log_in(world, server, "notes")
    client = Client.guarding(world, server).greet()
    assert "result" in client.call()
    server.set(oauth={"revocation": 503})
    failed = world.run("logout", "notes", expect=2)
    assert ("may still be valid" in failed.err, failed.out) == (True, "")
    assert ("error" in client.call(), token_of(world, server)) == (True, "")
    server.set(oauth={})
    log_in(world, server, "notes")
    world.run("logout", "notes", expect=0)
    assert alive(server) == []


def test_tokens_that_can_never_be_revoked_are_removed_and_that_is_no_success(world):
    server = world.server(transport="http", oauth={"revocation": "absent"})
    log_in(world, server, "notes")
    assert "no revocation endpoint" in world.run("logout", "notes", expect=2).err
    assert logins(world) == []


def as_stored_by(release, world, server, *users):
    """Leaves one login, and the records of its `users`, as that release wrote them. Returns the access token."""
    access, _ = log_in(world, server, "notes")
    (folder,) = logins(world)
    folder.rename(folder.with_name(hashlib.sha256(server.url.encode()).hexdigest()))
    canonical = json.dumps({"url": server.url}, separators=(",", ":"))
    launch, records = "sha256:" + hashlib.sha256(canonical.encode()).hexdigest(), []
    for name, project in users:
        record = {"event": "mcp_tool_surface", "server": name, "surfaceDigest": "sha256:" + "0" * 64, "launch": launch}
        records.append(record | ({"project": str(project)} if release == "0.2.0" else {}))
        key = hashlib.sha256(json.dumps([str(project / "mcp-tools.lock"), name]).encode()).hexdigest()
        world.write(world.state / f"state/approvals/{key}.json", {"version": 1, "time": "2026-01-01T00:00:00.000Z"})
    world.write(world.audit_log, "".join(json.dumps(record) + "\n" for record in records))
    if release == "0.1.0":
        shutil.rmtree(world.state / "state/launches")
    return access


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_an_earlier_releases_login_serves_those_who_used_it_and_nobody_else(world, server, release):
    elsewhere, stranger = project_with(world, server), project_with(world, server, "stranger")
    world.configure("second", server.entry)
    access = as_stored_by(release, world, server, ("notes", world.root), ("notes", elsewhere))
    assert token_of(world, server, cwd=stranger) == token_of(world, server, "second") == ""
    assert token_of(world, server, "notes") == token_of(world, server, cwd=elsewhere) == access

    server.set(oauth={"generation": 1})  # Both need the one refresh token, which works once.
    checks = [world.start("verify", "notes", cwd=folder) for folder in (world.root, elsewhere)]
    assert [check.wait(60) for check in checks] == [0, 0]
    shared = server.logged("issued")[-1]["issued"][0]

    own, _ = log_in(world, server, "notes")
    assert token_of(world, server, "notes") == own
    world.run("logout", "notes", expect=0)
    assert (token_of(world, server, "notes"), token_of(world, server, cwd=elsewhere)) == ("", shared)
    log_in(world, server, "notes", cwd=elsewhere)
    world.run("logout", "notes", cwd=elsewhere, expect=0)
    assert (alive(server), logins(world)) == ([], [])


def test_nothing_that_a_project_does_later_makes_it_an_heir(world, server):
    as_stored_by("0.2.0", world, server, ("notes", world.root))
    stranger = project_with(world, server, "stranger")
    del server.script["oauth"]  # Some servers list their tools to anyone.
    server.set()
    world.pin(cwd=stranger)
    assert token_of(world, server, cwd=stranger) == ""


def test_an_earlier_login_that_was_never_used_goes_to_the_server_that_it_was_made_for(world, server):
    world.configure("second", server.entry)
    access = as_stored_by("0.2.0", world, server)
    assert token_of(world, server, cwd=project_with(world, server)) == token_of(world, server, "second") == ""
    assert token_of(world, server, "notes") == access


def test_an_earlier_login_that_nobody_has_inherited_is_revoked_too(world, server):
    as_stored_by("0.1.0", world, server)
    world.run("revoke", "notes", "--logout", expect=0)
    assert (alive(server), logins(world)) == ([], [])


def test_a_login_that_a_rename_has_left_behind_can_be_ended(world, server):
    log_in(world, server, "notes")
    world.configure("notes", None)
    world.configure("renamed", server.entry)
    assert "Signed out of notes" in world.run("logout", "notes", expect=0).out
    assert alive(server) == []
    assert "no config names" in world.run("logout", "notes", expect=2).err
