"""What the station refuses, without a browser. Foreign hosts and origins are only headers, sent to loopback."""

import base64
import signal
import socket
from urllib.parse import urlsplit

import psutil
import pytest
from support.people import enrol, person
from support.station import Bank, Station
from support.world import World, eventually

READS = ["/api/state", "/api/request?id=0", "/api/outcome?id=0", "/api/receipts", "/api/receipt?id=0"]
WRITES = [f"/api/{name}" for name in ("approve", "deny", "freeze", "thaw", "enrol", "confirm", "end")]
WRITES += [f"/api/{name}" for name in ("unrevoke", "remove", "admit", "discard", "answer", "decline")]


@pytest.fixture(scope="module")
def station(tmp_path_factory):
    world = World(tmp_path_factory.mktemp("station"))
    station = Station(world).connect()
    yield station
    frozen = station.ask("/api/state").json["frozen"]
    world.close()
    assert not frozen


def statuses(station, headers, reads=READS):
    answers = [station.ask(path, None, headers) for path in reads] + [station.ask(p, {}, headers) for p in WRITES]
    return {answer.status for answer in answers}


@pytest.mark.parametrize(
    "host", ["evil.example:{}", "127.0.0.1:{}", "localhost", "localhost:1", "localhost.:{}", "a.localhost:{}", ""]
)
def test_another_host_is_refused(station, host):
    assert statuses(station, {"Host": host.format(station.port)}, ["/", *READS]) == {403}


@pytest.mark.parametrize(
    "origin", ["http://evil.example", "null", "http://localhost", "http://localhost:{}0", "https://localhost:{}", ""]
)
def test_another_origin_is_refused(station, origin):
    assert statuses(station, {"Origin": origin.format(station.port)}, ["/", *READS]) == {403}


def test_a_change_needs_an_origin(station):
    assert statuses(station, {"Origin": None}, []) == {403}


def test_data_needs_a_token_in_the_header(station):
    for token in (None, "", "é", station.token[:-1], urlsplit(station.link).fragment):
        assert statuses(station, {"X-Station-Token": token, "Cookie": f"token={station.token}"}) == {401}


@pytest.mark.parametrize(
    ("path", "body", "headers", "status"),
    [
        ("/api/freeze", None, {}, 405),
        ("/api/freeze", {}, {"Content-Type": "text/plain"}, 415),
        ("/api/freeze", {}, {"Content-Type": None}, 415),
        ("/api/freeze", b"{", {}, 400),
        ("/api/freeze", b"[]", {}, 400),
        ("/api/freeze", b" " * 70_000, {}, 413),
        ("/api/deny", {"id": 1}, {}, 400),
        ("/api/deny", {"id": "../key"}, {}, 409),
        ("/api/request?id=000000000000", None, {}, 409),
        ("/api/enrol", {"name": "a", "publicKey": "é"}, {}, 400),
        ("/api/enrol", {"name": "a", "publicKey": "AAAA", "credential": "AAAA"}, {}, 409),
        ("/api/confirm", {"ticket": "0"}, {}, 409),
        ("/api/enrol", {"name": "a", "sshKey": "ssh-ed25519 é"}, {}, 409),
        ("/api/admit", {"name": "a", "fingerprint": "b"}, {}, 409),
        ("/api/answer", {"id": "../key"}, {}, 409),
        ("/api/unrevoke", {"server": "none"}, {}, 409),
        ("/api/receipt?id=../key", None, {}, 409),
        ("/api/outcome?id=../key", None, {}, 400),
        ("/../routes.py", None, {}, 404),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_input_gets_its_cause(station, path, body, headers, status):
    answer = station.ask(path, body, headers)
    assert (answer.status, bool(answer.json["message"])) == (status, True)


def test_every_answer_is_locked_down(station):
    preflight = {"Origin": "http://evil.example", "Access-Control-Request-Method": "POST"}
    answers = [station.ask(path) for path in ("/", "/station.js", "/api/state", "/none")]
    answers.append(station.ask("/api/freeze", None, preflight, "OPTIONS"))
    assert [answer.status for answer in answers] == [200, 200, 200, 404, 403]
    for answer in answers:
        policy = answer.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        assert answer.headers["Cache-Control"] == "no-store"
        assert not [name for name in answer.headers if name.lower().startswith(("access-control", "set-cookie"))]


def test_a_link_works_once_and_a_fresh_one_is_printed(station):
    used, token = {"X-Station-Token": urlsplit(station.link).fragment}, station.token
    assert station.ask("/api/session", {}, used | {"Origin": "http://evil.example"}).status == 403
    station.connect()
    assert station.ask("/api/session", {}, used).status == 401
    station.connect()
    assert station.ask("/api/state", None, {"X-Station-Token": token}).status == 200


def test_it_listens_on_loopback_alone(station):
    sockets = psutil.Process(station.process.pid).net_connections()
    assert [tuple(each.laddr) for each in sockets if each.status == "LISTEN"] == [("127.0.0.1", station.port)]


def test_a_port_that_is_taken_is_refused(world, station):
    assert f"127.0.0.1:{station.port}" in world.run("station", "--no-browser", "--port", station.port, expect=2).err
    assert "between 0 and 65535" in world.run("station", "--no-browser", "--port", 70000, expect=2).err


def test_nobody_shares_its_port_on_ipv6(world, station):
    try:
        squatter = socket.create_server(("::1", 0), family=socket.AF_INET6)
    except OSError:
        pytest.skip("needs IPv6 on loopback")
    with squatter:
        port = squatter.getsockname()[1]
        assert f"[::1]:{port}" in world.run("station", "--no-browser", "--port", port, expect=2).err
    with pytest.raises(OSError, match="in use"):
        socket.create_server(("::1", station.port), family=socket.AF_INET6)


def test_it_opens_the_browser_and_stops_quietly(world):
    opened = world.folder / "opened"
    browser = world.write(world.folder / "browser", f'#!/bin/sh\necho "$1" > "{opened}"\n')
    browser.chmod(0o755)
    station = Station(world, "--port", "0", env={"BROWSER": str(browser)})
    eventually(lambda: opened.exists() and opened.read_text().strip() == station.link)
    station.connect().process.send_signal(signal.SIGINT)
    assert station.process.wait(20) == 130
    assert b"Traceback" not in station.process.stderr.read()


def test_the_token_can_deny_and_freeze_but_not_approve_or_thaw(world):
    enrol(world, person(world))
    bank, station = Bank(world), Station(world).connect()
    request, call = bank.hold()
    client_data = base64.b64encode(f'{{"origin":"{station.origin}"}}'.encode()).decode()
    made_up = dict.fromkeys(["credential", "authenticatorData", "signature"], "AAAA") | {"clientData": client_data}
    assert "not enrolled" in station.ask("/api/approve", {"id": request, **made_up}).json["message"]
    assert station.ask("/api/deny", {"id": request}).status == 200
    assert bank.client.reply(call)["result"]["isError"] and bank.calls == []

    signers = world.state / "allowed_signers"
    whole = signers.read_text()
    signers.write_text("damaged")
    assert station.ask("/api/freeze", {}).status == 200
    state = station.ask("/api/state").json
    assert state["frozen"] and "allowed_signers:1" in state["faults"][0]["message"]
    signers.write_text(whole)
    assert station.ask("/api/confirm", station.ask("/api/thaw", {}).json | made_up).status == 409
    assert station.ask("/api/state").json["frozen"]
