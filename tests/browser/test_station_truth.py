"""The page says what is so, whatever has become of a call or of the station."""

import signal
import time

import pytest
from playwright.sync_api import expect
from support.browser import Tab
from support.people import enrol, person, sign_in_place
from support.station import Bank, Station

from mcplock.airlock.request import ApprovalRequest

# Counts the passkey prompts that are open.
COUNT_PROMPTS = """() => {
  const get = navigator.credentials.get.bind(navigator.credentials);
  window.prompts = 0;
  navigator.credentials.get = (options) => (prompts++, get(options).finally(() => prompts--));
}"""


def test_a_prompt_ends_when_its_request_leaves_the_screen_or_is_closed(world, tab):
    tab.enrol()
    bank = Bank(world)
    first, second = (bank.hold("pay", {"n": number})[0] for number in range(2))
    tab.page.evaluate(COUNT_PROMPTS)
    tab.hesitate()
    for leave in (
        tab[f'[data-id="{second}"]'].click,
        tab["#next"].click,
        tab["#tab-receipts"].click,
        lambda: world.run("airlock", "deny", first, expect=0),
    ):
        tab.show(first)
        tab["#approve"].click()
        expect(tab["#progress"]).to_contain_text("Confirm with your passkey")
        assert tab.page.evaluate("prompts") == 1
        leave()
        expect(tab["#notice:visible"]).to_contain_text("prompt was cancelled")
        assert tab.page.evaluate("prompts") == 0
    tab.hesitate(False)
    tab.show(second)
    tab["#approve"].click()
    expect(tab["#progress"]).to_contain_text("The call ran")
    assert [call["arguments"] for call in bank.calls] == [{"n": 1}]


def test_next_goes_through_twenty_and_wraps(world, tab):
    enrol(world, person(world))
    bank = Bank(world)
    requests = [bank.hold("pay", {"n": number})[0] for number in range(20)]
    expect(tab["#count"]).to_have_text("20")
    for request in [*requests[1:], requests[0]]:
        tab["#next"].click()
        expect(tab["#facts"]).to_contain_text(request)
        expect(tab[f'[data-id="{request}"]']).to_be_in_viewport()


def test_a_suspended_station_is_not_taken_for_a_healthy_one(tab, station):
    expect(tab["#count"]).to_have_text("0")
    station.process.send_signal(signal.SIGSTOP)
    try:
        tab["#freeze"].click()
        expect(tab["#notice"]).to_contain_text("nothing is known to be frozen. Run `mcplock freeze`")
        expect(tab["#faults"]).to_contain_text("does not answer")
        expect(tab["#count"]).to_have_text("?")
        expect(tab["#empty"]).to_be_hidden()
    finally:
        station.process.send_signal(signal.SIGCONT)
    expect(tab["#frozen"]).to_be_visible()
    expect(tab["#notice"]).to_contain_text("answers again")
    expect(tab["#faults"]).to_be_hidden()


def test_an_unconnected_tab_claims_nothing_and_a_reconnected_one_works(world, tab, station):
    stranger = Tab(tab.page.context, station.origin)
    stranger["#freeze"].click()
    expect(stranger["#notice"]).to_contain_text("Nothing was frozen")
    expect(stranger["#faults"]).to_contain_text("not connected")
    assert stranger["#list"].evaluate("list => getComputedStyle(list, '::before').content") == "none"
    stranger.page.close()

    tab.enrol()
    bank = Bank(world)
    (first, _), (second, call) = bank.hold("pay", {"n": 1}), bank.hold("pay", {"n": 2})
    tab.show(second)
    tab.show(first)
    station.process.terminate()
    station.process.wait()
    expect(tab["#progress"]).to_contain_text("When last heard")
    tab[f'[data-id="{second}"]'].click()
    expect(tab["#body"]).to_contain_text("does not answer")
    tab.page.goto(Station(world, "--no-browser", "--port", station.port).link)
    expect(tab["#body dd"]).to_have_text(["2"])
    expect(tab["#faults"]).to_be_hidden()
    tab["#approve"].click()
    assert not bank.client.reply(call)["result"].get("isError")


@pytest.mark.parametrize("revoked", ["bank", "copy"])
def test_a_call_to_a_revoked_server_is_not_offered(world, tab, revoked):
    enrol(world, alice := person(world))
    bank = Bank(world)
    world.configure("copy", bank.server.entry)
    request, _ = bank.hold()
    world.run("revoke", revoked, expect=0)
    tab.show(request)
    expect(tab["#progress"]).to_contain_text("revoked, so the call cannot run")
    expect(tab["#approve"]).to_be_disabled()
    assert "is revoked" in world.run("airlock", "list", expect=0).err
    assert "is revoked" in world.run("airlock", "approve", request, "--key", alice.key, "--yes", expect=2).err


def test_a_hold_that_has_run_out_then_a_denial_and_an_expiry(world, tab):
    tab.enrol()
    bank = Bank(world, hold=0)
    request, call = bank.hold("pay", {"n": 1})
    bank.client.reply(call)
    expect(tab["#list"]).to_contain_text("No longer waits")
    tab["#approve"].click()
    expect(tab["#progress"]).to_have_text("Signed by alice. It has not run yet: have the agent repeat the call.")
    tab.page.evaluate("for (const _ of 'ab') document.getElementById('deny').click()")
    expect(tab["#progress"]).to_contain_text("The approval by alice is void. Repeats are refused")
    expect(tab["#notice"]).to_be_hidden()
    assert "repeats are refused" in world.run("airlock", "deny", request, expect=2).err
    assert "alice, before the denial" in world.run("receipts", "list", expect=0).out

    other, call = bank.hold("pay", {"n": 2})
    bank.client.reply(call)
    tab.show(other)
    stored = world.state / "state/airlock/requests" / other / "request.json"
    world.write(stored, ApprovalRequest.decoded(stored.read_bytes())._replace(expires=int(time.time()) + 3).encoded())
    expect(tab["#progress"]).to_contain_text("The request expired, and the call did not run. If it is still wanted")
    tab["#tab-receipts"].click()
    expect(tab[".receipt"]).to_contain_text("Signed by alice, before the denial")


def test_a_running_call_is_told_from_one_whose_guard_has_gone(world, tab):
    enrol(world, alice := person(world))
    bank = Bank(world)
    bank.server.set(hold=["tools/call"])
    request, _ = bank.hold()
    expect(tab["#progress"]).to_have_text("Nobody has signed yet.")
    sign_in_place(world, request, alice)
    expect(tab["#progress"]).to_contain_text("still working on it")
    expect(tab["#deny"]).to_be_disabled()
    bank.client.process.terminate()
    expect(tab["#progress"]).to_contain_text("Check whether it took effect")


def test_a_call_that_ran_and_its_receipt_show_what_was_approved(world, tab):
    enrol(world, alice := person(world))
    bank = Bank(world)
    other, (request, call) = bank.hold("pay", {"to": "carol"})[0], bank.hold("pay", {"to": "bob"})
    tab.show(request)
    tab.show(other)
    sign_in_place(world, request, alice)
    bank.client.reply(call)
    tab["#list button"].filter(has_text="Ran").click()
    expect(tab["#body dd"]).to_have_text(["bob"])
    expect(tab["#approve"]).to_be_disabled()
    tab["#tab-receipts"].click()
    tab[".receipt > summary"].click()
    expect(tab[".receipt .arguments dd"]).to_have_text(["bob"])

    payload = world.state / "state/airlock/receipts" / request / "payload.json"
    for change, said in [
        (lambda: world.write(payload, payload.read_text().replace("bob", "eve")), "damaged"),
        (lambda: world.run("receipts", "forget", request, expect=0), "payload has been removed"),
    ]:
        tab[".receipt > summary"].click()
        change()
        tab[".receipt > summary"].click()
        expect(tab[".receipt"]).to_contain_text(said)


def test_the_payload_is_readable_in_a_small_window(world, tab):
    tab.enrol()
    bank = Bank(world)
    request, _ = bank.hold("pay", {f"field{number}": "text " * 9 for number in range(30)})
    bank.hold()
    tab.show(request)
    tab["#length"].select_option(index=1)
    for width, height in [(400, 700), (900, 400)]:
        tab.page.set_viewport_size({"width": width, "height": height})
        assert tab["#reading"].bounding_box()["height"] >= 190
        assert tab.page.evaluate("document.documentElement.scrollWidth") <= width
        tab["#approve"].scroll_into_view_if_needed()
        expect(tab["#approve"]).to_be_in_viewport(ratio=0.99)
