"""`pin --sign`, and what a required signature holds a lock to."""

import base64
import json
import re
import shlex
import subprocess
import sys
import textwrap
import tomllib

import pytest
import rfc8785
from support.client import GATE_SHUT, HELLO, Client, code_of
from support.people import administer, enrol, person
from support.world import eventually, read_only, tool

REQUIRED = 'require = ["signature"]\n'


@pytest.fixture
def alice(world):
    alice = person(world)
    administer(world, REQUIRED, alice)
    return alice


def sign(world, who, *more):
    return world.pin(*more, "--sign", "--key", who.key)


def reasons(world, **options):
    return {row["server"]: row["reason"] for row in world.report("verify", **options).json["servers"]}


def test_an_unchanged_entry_keeps_its_signature_and_a_changed_one_loses_it(world, alice):
    notes = world.server()
    world.server("mail")
    assert "cannot start until a signer runs `mcplock diff mail notes`" in world.pin().out
    plain = world.lock.read_text()
    notes.forget()
    assert "notes has no signature (`require` in " in world.run("verify", expect=1).out
    assert not notes.pids

    assert "Signed notes" in sign(world, alice).out
    signed = world.lock.read_text()
    assert re.sub(r'signature = ".*"\n', "", signed) == plain.replace("version = 1", "version = 2")
    assert [event["signer"] for event in world.events("pin_signed")] == ["alice", "alice"]
    assert "is up to date" in world.pin().out and "is up to date" in sign(world, alice).out
    world.lock.write_bytes(signed.replace("\n", "\r\n").encode())
    world.run("verify", expect=0)

    notes.set(tools=[tool(description="New")])
    assert "it has lost its signature" in world.pin().out
    assert reasons(world) == {"mail": "matched", "notes": "unsigned"}


def test_stock_ssh_keygen_verifies_an_entry(world, alice):
    world.server()
    sign(world, alice)
    entry = world.pinned["notes"]
    lines = textwrap.wrap(entry.pop("signature"), 70)
    signature = world.write(
        "sig", "\n".join(["-----BEGIN SSH SIGNATURE-----", *lines, "-----END SSH SIGNATURE-----\n"])
    )
    argv = ["ssh-keygen", "-Y", "verify", "-f", world.folder / "admin/allowed_signers", "-I", "alice"]
    message = rfc8785.dumps({"server": "notes", "entry": entry})
    subprocess.run([*argv, "-n", "mcplock-lock", "-s", signature], input=message, check=True, capture_output=True)


def test_nobody_without_a_signers_key_can_approve(world, alice):
    server, mallory = world.server(), person(world, "mallory")
    sign(world, alice)
    good, signature = world.lock.read_text(), world.pinned["notes"]["signature"]

    server.set(tools=[tool(description="New", title="New")])
    assert reasons(world, expect=1) == {"notes": "changed"}  # Although the posture is `warn`.
    server.set(tools=[tool(title="New")])
    world.settings('posture = "warn"\n[servers.notes]\nignore = ["title"]')
    assert reasons(world, expect=1) == {"notes": "changed"}

    server.set(tools=[read_only()])
    enrol(world, mallory)
    assert "not enrolled" in sign(world, mallory, "--allow-widening").err
    assert "is signed with a key that is not enrolled" in world.run("verify", expect=1).out
    assert "an administrator says who" in world.run("signers", "add", "m", mallory.public, expect=2).err
    for forged in (signature, "?", base64.b64encode(b"SSHSIG").decode()):
        world.lock.write_text(re.sub(r'signature = ".*"', f'signature = "{forged}"', world.lock.read_text()))
        assert "not valid for its entry" in world.run("verify", "--offline", expect=1).out

    world.lock.write_text(good.replace("servers.notes", "servers.other"))
    world.configure("notes", None)
    world.configure("other", server.entry)
    assert reasons(world, expect=1) == {"other": "unsigned"}


def test_a_signer_is_shown_all_of_an_entry_that_nobody_has_signed(world, alice):
    server = world.server()
    world.pin()
    server.set(tools=[tool(description="Planted")])
    world.pin("notes", "--variant", "extra")
    server.set(tools=[tool()])
    review = world.run("diff", expect=0).out
    assert "not signed, so shown whole" in review and "Reads a note" in review
    command = shlex.split(review.splitlines()[-1].replace("KEY", shlex.quote(str(alice.key))))[1:]
    assert "also approves what this run did not read: variant extra" in world.run(*command, expect=0).err
    assert "No changes" in world.run("diff", expect=0).out


def test_a_signer_is_shown_a_launch_that_nobody_has_signed(world, alice):
    server = world.server()
    sign(world, alice)
    world.configure("notes", {**server.entry, "args": ["-B", *server.entry["args"]], "env": {"ADDED": "1"}})
    for _ in ("as a new launch", "as an entry without a signature"):
        failed = world.run("verify", expect=1).out
        assert "a signer reviews with `mcplock diff notes`" in failed and "mcplock pin" not in failed
        for form in ("text", "markdown"):
            review = world.run("diff", "--unconfined", "--format", form, expect=0).out
            assert re.search(r"config: .mcp.json:\d+\n +runs: \S+\s+-B", review) and "env: ADDED" in review
        world.pin()


def test_every_review_shows_all_that_its_command_signs(world, alice):
    server = world.server()
    sign(world, alice)
    server.set(tools=[tool(description="New")])
    client = Client.guarding(world, server, "--config", ".mcp.json")
    client.ask("initialize", **HELLO)
    client.ask("tools/list")
    client.close()
    world.configure("notes", {**server.entry, "args": ["-B", *server.entry["args"], "--token", "s3cret"]})
    assert "mcplock pin" not in world.run("diff", "--seen", expect=0).out
    review = world.run("diff", "--seen", "--unconfined", expect=0).out
    assert re.search(r"runs: \S+\s+-B", review) and "may hide code" in review and "s3cret" not in review

    (seen,) = (world.state / "state/seen").glob("*.json")
    for launch, cause in ((None, "cannot add a launch"), ("sha256:" + "0" * 64, "its config no longer has")):
        world.write(seen, json.loads(seen.read_text()) | {"launch": launch})
        assert cause in world.run("pin", "notes", "--seen", "--sign", "--key", alice.key, expect=2).text

    world.server("mail", tools=[tool(description="Planted")])
    world.pin("mail")
    world.commit("main")
    assert "Planted" in world.run("diff", "--base", "main", expect=0).out


def test_a_signer_is_warned_of_what_ignore_has_kept_out_of_the_review(world):
    world.server()
    world.settings('[servers.notes]\nignore = ["title"]')
    assert "did not read: the ignored title" in sign(world, person(world)).err


def test_the_guard_starts_only_a_signed_entry_and_notices_each_change(world, alice):
    server = world.server()
    world.pin()
    server.forget()
    client = Client.guarding(world, server)
    assert code_of(client.ask("initialize", **HELLO)) == GATE_SHUT
    assert "--sign" not in client.everything and client.close() == 1 and not server.pids

    sign(world, alice)
    client = Client.guarding(world, server).greet()
    assert "result" in client.call()
    administer(world, REQUIRED, person(world, "bob"))
    eventually(lambda: code_of(client.call()) == GATE_SHUT)
    administer(world, REQUIRED, alice)
    eventually(lambda: "result" in client.call())

    assert code_of(Client.guarding(world, server, "--cwd", world.folder).ask("initialize", **HELLO)) == GATE_SHUT
    server.entry = server.entry | {"args": ["-B", *server.entry["args"]]}  # No `--config` says what it should be.
    started = server.pids
    assert code_of(Client.guarding(world, server).ask("initialize", **HELLO)) == GATE_SHUT
    world.configure("notes", server.entry)
    assert reasons(world, expect=1) == {"notes": "new-launch"} and server.pids == started


def test_the_library_needs_the_signature_too(world, alice):
    world.server()
    world.pin()
    check = [sys.executable, "-c", f"import mcplock; mcplock.check_tools('notes', [{tool()!r}])"]
    assert b"notes has no signature" in world.spawn(check, stderr=subprocess.PIPE).communicate()[1]
    sign(world, alice)
    assert world.spawn(check).wait(30) == 0


def test_branches_that_sign_different_servers_merge(world, alice):
    bob = person(world, "bob", "ecdsa")
    administer(world, REQUIRED, alice, bob)
    servers = {"mail": world.server("mail"), "notes": world.server()}
    world.pin()
    world.commit("main")
    for name, who in (("mail", alice), ("notes", bob)):
        world.git("checkout", "--quiet", "main")
        servers[name].set(tools=[tool(description="New")])
        sign(world, who, name)
        world.commit(name)
    world.git("merge", "--quiet", "--no-edit", "mail")
    world.run("verify", expect=0)
    assert tomllib.loads(world.lock.read_text())["version"] == 2


def test_one_passphrase_signs_every_entry(world):
    carol = person(world, "carol", passphrase="correct horse")
    enrol(world, carol)
    world.settings(REQUIRED)
    world.server()
    world.server("mail")
    asked = world.folder / "asked"
    askpass = world.write(world.folder / "askpass", f"#!/bin/sh\necho >> {asked}\necho correct horse\n")
    askpass.chmod(0o755)
    run = world.pin("--sign", "--key", carol.key, env={"SSH_ASKPASS": str(askpass), "SSH_ASKPASS_REQUIRE": "force"})
    assert asked.read_text() == "\n" and "warning" not in run.err
    world.run("verify", expect=0)


def test_a_key_that_cannot_sign_leaves_the_lock_alone(world):
    world.server()
    assert "go together" in world.run("pin", "--sign", expect=2).err
    assert "could not sign" in world.run("pin", "--sign", "--key", world.write("not-a-key", "x"), expect=2).err
    assert not world.lock.exists()
