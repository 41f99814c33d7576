"""Commands say what has happened, also when there was nothing left to do."""

from support.people import enrol, person
from support.signatures import Key
from support.station import Bank
from support.world import tool


def test_ending_a_grant_twice(world):
    enrol(world, alice := person(world))
    bank = Bank(world)
    request, call = bank.hold()
    world.run("airlock", "approve", request, "--for", "5m", "--key", alice.key, "--yes", expect=0)
    bank.client.reply(call)
    assert "Ended grant" in world.run("airlock", "deny", request, expect=0).out
    assert "has ended already" in world.run("airlock", "deny", request, expect=2).err


def test_an_approval_says_whether_the_client_still_waits(world):
    enrol(world, alice := person(world))
    bank = Bank(world, hold=0)
    request, call = bank.hold()
    bank.client.reply(call)
    out = world.run("airlock", "approve", request, "--key", alice.key, "--yes", expect=0).out
    assert "no longer waits, so have the agent repeat" in out and bank.calls == []


def test_a_misspelt_id_lifts_nothing(world):
    world.run("revoke", "bank", expect=0)
    out = world.run("revoke", "--undo", "bnak", expect=0).out
    assert "Lifted" not in out and "no revocation names bnak; the revoked ids are bank" in out


def test_no_hint_asks_for_a_key_file_where_every_signer_has_a_passkey(world):
    world.server(tools=[tool("transfer")])
    world.pin()
    world.write(world.state / "allowed_signers", Key("passkey").line("alice"))
    world.settings('require = ["signature"]\n[servers.notes]\ndual-control = ["transfer"]\n')
    text = "".join(world.run(*each).text for each in (["diff"], ["wrap", "--airlock"], ["doctor"]))
    assert "pin --sign" in text and "pin notes --sign" in text and "signers add NAME" in text
    assert "--key" not in text
