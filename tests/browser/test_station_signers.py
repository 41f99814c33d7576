"""Whatever needs a signer works with a passkey alone, in the page and from a terminal."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect
from support.browser import Tab
from support.people import person
from support.station import Bank
from support.world import tool

NAMES = "#signer-list td:first-child"


@pytest.fixture
def terminal(world):
    with ThreadPoolExecutor() as pool:
        yield lambda *arguments: pool.submit(world.at_terminal, *arguments, env={"NO_COLOR": "1"})
        for process in world.processes:
            process.terminate()


def add_ssh_key(tab, who):
    tab["#tab-signers"].click()
    tab["#name"].fill(who.name)
    tab["#ssh-key"].fill(who.public.read_text())
    tab.page.get_by_role("button", name="Add SSH key").click()


def test_a_passkey_adds_and_removes_signers_and_lifts_a_revocation(world, tab):
    tab.enrol()
    bob = person(world, "bob")
    world.write(world.env["HOME"] + "/.ssh/id_ed25519", bob.key.read_text())
    add_ssh_key(tab, bob)
    expect(tab["#notice"]).to_contain_text("signs without asking")
    expect(tab["#pending"]).to_be_hidden()
    add_ssh_key(tab, person(world, "carol", passphrase="a passphrase"))
    tab[".confirm"].click()
    expect(tab[NAMES]).to_have_text(["alice", "carol"])
    tab.page.get_by_role("button", name="Remove carol").click()
    expect(tab[NAMES]).to_have_text(["alice"])
    expect(tab["#pending"]).to_be_hidden()

    assert "`mcplock revoke --undo bank`" in world.run("revoke", "bank", expect=0).out
    refusal = world.run("revoke", "--undo", "bank", expect=2).err
    assert "`mcplock station`" in refusal and "--key" not in refusal
    tab.page.get_by_role("button", name="Lift the revocation of bank").click()
    expect(tab["#revoked"]).to_be_hidden()
    kinds = ("signer_added", "signer_removed", "revocation_lifted")
    assert [world.events(kind)[-1]["by"] for kind in kinds] == ["alice"] * 3


def test_commands_in_a_terminal_wait_for_the_passkey(world, tab, terminal):
    tab.enrol()
    tab["#tab-signers"].click()
    bob = person(world, "bob")
    world.server("bank", tools=[tool("pay")])
    world.run("revoke", "other", expect=0)
    world.run("freeze", expect=0)

    declined = terminal("freeze", "--undo")
    tab[".decline"].click()
    assert declined.result().code == 2 and "declined" in declined.result().out
    expect(tab["#pending"]).to_be_hidden()
    expect(tab["#frozen"]).to_be_visible()

    for command, words, said in [
        (["signers", "add", "bob", bob.public, "--unattended"], "signs without asking", "Enrolled bob"),
        (["signers", "remove", "bob"], "Remove the signer bob", "Removed bob"),
        (["revoke", "--undo", "other"], "Lift the revocation of other", "Lifted the revocation"),
        (["freeze", "--undo"], "Lift the freeze", "Lifted the freeze"),
        (["pin", "--sign"], "Sign the lock's entry of bank", "1 tool; signed"),
    ]:
        running = terminal(*command)
        tab[".card"].filter(has_text=words).locator(".confirm").click()
        result = running.result()
        assert result.code == 0 and said in result.out and "under Signers" in result.out, result
    world.settings('require = ["signature"]\n')
    world.run("verify", expect=0)


def test_any_signers_tab_confirms_a_second_person_on_another_device(world, tab, station):
    tab.enrol()
    tab.create_passkey("bob")
    expect(tab["#notice"]).to_contain_text("one device must not count as two people")

    bobs = Tab(tab.page.context, station.next_link())
    expect(bobs["#count"]).to_have_text("0")
    bobs.create_passkey("bob")
    expect(bobs["#notice"]).to_contain_text("waits for a present signer")
    fingerprint = bobs["#notice-text"].inner_text().split()[-1]
    tab.page.bring_to_front()
    expect(tab["#waiting-count"]).to_have_text("1")
    expect(tab[".card p"]).to_contain_text(["second person under dual control", fingerprint])
    assert "bob" not in (world.state / "allowed_signers").read_text()
    tab[".confirm"].click()
    expect(bobs["#notice"]).to_contain_text("bob can now approve")
    assert [event["by"] for event in world.events("signer_added")] == [None, "alice"]

    bank = Bank(world)
    request, call = bank.hold("transfer")
    tab.show(request)
    tab["#approve"].click()
    tab.page.get_by_role("button", name="Approve as second person").click()
    expect(tab["#notice"]).to_contain_text(
        "signature of alice already, and nobody counts twice. It needs the passkey of bob"
    )
    assert bank.calls == []
    bobs.page.bring_to_front()
    bobs.show(request)
    bobs["#approve"].click()
    assert not bank.client.reply(call)["result"].get("isError")
