"""A revocation follows the server to other ids and to its tokens, and lifting it takes a signer."""

import http.client
import json
import re
import shlex
import shutil

import pytest
from support.client import Client
from support.people import enrol, person
from support.world import eventually, is_running, tool

import mcplock
from mcplock.core.launch import Launch

NOTIFICATION = json.dumps({"jsonrpc": "2.0", "method": "notifications/initialized"})


def hinted(text):
    return shlex.split(re.search(r"mcplock (revoke --undo[^`\n]*)", text)[1])


def answer_to(server, path, body=NOTIFICATION, **headers):
    connection = http.client.HTTPConnection(server.origin.removeprefix("http://"))
    connection.request("POST", path, body, headers)
    status = connection.getresponse().status
    connection.close()
    return status


def accepted(server):
    """Whether the last access token, and the last refresh token, still work. Trying the second renews them."""
    access, refresh = server.logged("issued")[-1]["issued"]
    return (
        answer_to(server, "/mcp", authorization=f"Bearer {access}") != 401,
        answer_to(server, "/token", f"grant_type=refresh_token&refresh_token={refresh}") == 200,
    )


def logins(world):
    return list((world.state / "state/logins").iterdir())


def signed_in(world, name="notes", **oauth):
    server = world.server(name, transport="http", oauth=oauth)
    world.run("login", name, env=world.browser(), expect=0)
    return server


def test_it_covers_the_launch_under_another_id_until_that_one_is_undone(world, monkeypatch):
    server, other = world.server(), world.server("other")
    world.configure("copy", {**server.entry, "env": {"API_TOKEN": "hunter2-hunter2"}})
    client, bystander = Client.guarding(world, server, name="third"), Client.guarding(world, other, name="other")
    assert "result" in client.greet().call()
    assert "also covers copy, third" in world.run("revoke", "notes", expect=0).out
    assert "same launch as `notes`" in client.call()["error"]["message"]
    assert "result" in bystander.greet().call()
    eventually(lambda: not any(map(is_running, server.pids)))
    stored = [world.state / "state/revoked.json", *(world.state / "state/launches").rglob("*.json")]
    assert not any(word in path.read_text() for path in stored for word in ("hunter2", "script"))

    world.configure("notes", None)
    said = world.run("verify", expect=3).out
    assert hinted(said) == ["revoke", "--undo", "notes"]
    monkeypatch.chdir(world.root)
    for name in ("HOME", "MCPLOCK_HOME"):
        monkeypatch.setenv(name, world.env[name])
    with pytest.raises(mcplock.Blocked, match="same launch as `notes`"):
        mcplock.check_tools("copy", [tool()])
    assert "copy is still revoked" in world.run("revoke", "--undo", "copy", expect=0).out
    assert "error" in client.call()
    world.run(*hinted(said), expect=0)
    eventually(lambda: "result" in client.call())


def test_a_past_guard_makes_the_launch_known_in_any_folder_whatever_is_broken(world):
    server = world.server(configured=False)
    assert Client.guarding(world, server).greet().close() == 0
    client = Client.guarding(world, server, name="renamed").greet()
    world.settings("nonsense")
    world.lock.write_text("<<<<<<< HEAD\n")
    said = world.run("revoke", "notes", "typo", cwd=world.home, expect=0).out
    assert "also covers renamed" in said
    assert "no launch of `typo` is known" in said
    assert "was revoked" in client.call()["error"]["message"]


def test_the_lock_knows_a_removed_entry_and_a_script_belongs_to_its_project(world):
    entries = {"notes": {"command": "node", "args": ["server.js"]}, "far": {"command": "npx", "args": ["pkg"]}}
    world.server()
    world.server("far")
    world.pin()
    digests = iter(Launch(command=each["command"], args=each["args"]).digest for _, each in sorted(entries.items()))
    world.lock.write_text(
        re.sub(r"(?m)(?<=^launch)(.*)sha256:\w+", lambda m: m[1] + next(digests), world.lock.read_text())
    )
    config = {"mcpServers": {f"new-{name}": entry for name, entry in entries.items()}}
    world.write(".mcp.json", config)
    world.run("revoke", "notes", "far", expect=0)
    world.lock.unlink()
    elsewhere = world.write(world.folder / "elsewhere/.mcp.json", config).parent
    for folder, denied in ((world.root, ["new-far", "new-notes"]), (elsewhere, ["new-far"])):
        rows = world.report("verify", "--offline", cwd=folder).json["servers"]
        assert [row["server"] for row in rows if row["outcome"] == "block"] == denied


def test_logout_kills_both_tokens_of_a_login_whose_declaration_is_gone(world):
    server, other = signed_in(world), signed_in(world, "other")
    world.configure("notes", None)
    assert "Signed out of notes" in world.run("revoke", "notes", "--logout", expect=0).out
    assert (accepted(server), len(logins(world)), other.logged("revoked")) == ((False, False), 1, [])
    assert [(each["server"], each["outcome"]) for each in world.events("login_revocation")] == [("notes", "revoked")]

    world.configure("other", None)
    shutil.rmtree(world.state / "state/launches")
    world.configure("keyed", {"type": "http", "url": server.url, "headers": {"Authorization": "Bearer hunter2"}})
    said = world.run("revoke", "--all", "--logout", expect=0).out
    assert (accepted(other), logins(world)) == ((False, False), [])
    assert "keyed  the header `Authorization`" in said
    assert "hunter2" not in said


def test_tokens_that_were_not_revoked_are_kept_for_another_try(world):
    server = signed_in(world)
    for oauth, settings, cause in [
        ({}, 'egress = ["example.test"]', "not in `egress`"),
        ({"revocation": 503}, "", "unavailable"),
        ({"refuses": "access_token"}, "", "refused to revoke the access token"),
    ]:
        server.set(oauth=oauth)
        world.settings(settings)
        assert cause in world.run("revoke", "notes", "--logout", expect=2).err
        assert json.loads((world.state / "state/revoked.json").read_text())["servers"] == ["notes"]
    assert accepted(server) == (True, False)
    server.set(oauth={})
    assert world.run("logout", "notes", expect=0).out == "Signed out of notes\n"
    assert (accepted(server), logins(world)) == ((False, False), [])


def test_an_authorization_server_that_cannot_revoke(world):
    server = signed_in(world, revocation="absent")
    assert "no revocation endpoint" in world.run("revoke", "notes", "--logout", expect=2).err
    assert (accepted(server), len(logins(world))) == ((True, True), 1)


def test_once_a_signer_is_enrolled_lifting_needs_a_key_and_every_hint_gives_it(world):
    world.server()
    alice, stranger = person(world), person(world, "mallory")
    enrol(world, alice)
    world.write(world.home / ".ssh/id_ed25519.pub", alice.public.read_text())
    shutil.copy(alice.key, world.home / ".ssh/id_ed25519")
    command = hinted(world.run("revoke", "--all", expect=0).out)
    assert "needs the key" in world.run("revoke", "--undo", "--all", expect=2).err
    world.run("revoke", "--undo", "--all", "--key", stranger.key, expect=2)
    assert command == hinted(world.run("verify", expect=3).out) == hinted(world.run("doctor").out)
    world.run(*command, expect=0)
    assert [event["by"] for event in world.events("revocation_lifted")] == ["alice"]


def test_an_empty_id_does_not_pass_for_all_servers(world):
    for flags in ((), ("--undo",)):
        assert "id is empty" in world.run("revoke", *flags, "", expect=2).err
    assert not world.audit_log.exists()
    world.server()
    world.run("revoke", "", "notes", expect=0)
    assert [event["server"] for event in world.events("revocation")] == ["notes"]
