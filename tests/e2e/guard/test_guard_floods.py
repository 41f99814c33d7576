"""Floods through the real guard. `make bench` has the peak memory of larger ones."""

import asyncio
import json
import os
import socket
import subprocess
import time

import httpx2
import psutil
import pytest
from support.bank import Bank, awaited, has_run, refusal
from support.client import HELLO, Client
from support.station import Station
from support.world import eventually, tool

from mcplock.connect.http.pools import new_client
from mcplock.core.errors import MalformedError


def test_repeats_of_a_large_held_call_are_refused_and_the_call_can_still_be_approved(world):
    bank = Bank(world, "airlock = true\nhold = 600\n")
    client = bank.guard()
    calls = [client.begin("tools/call", name="pay", arguments={"text": "x" * 1_000_000}) for _ in range(20)]
    assert all("over the limit" in refusal(client.reply(call)) for call in calls[17:])
    assert has_run(client.call())
    (request,) = eventually(lambda: bank.requests)
    bank.approve(request)
    assert sum(has_run(client.reply(call)) for call in calls) == len(bank.ran) == 1


def test_a_burst_that_is_only_faster_than_the_airlock_is_slowed_down_and_not_refused(world):
    client = Bank(world, "airlock = true\nhold = 0\n").guard()
    request = awaited(refusal(client.call("pay", text="x" * 1_000_000)))
    calls = [client.begin("tools/call", name="pay", arguments={"text": "x" * 1_000_000}) for _ in range(30)]
    assert {awaited(refusal(client.reply(call))) for call in calls} == {request}


def test_cancelled_calls_to_a_remote_server_are_not_kept(world):
    server = world.server(transport="http", hold=["resources/read"])
    world.pin()
    client = Client.guarding(world, server).greet()
    sizes = []
    for _ in range(25):
        request = client.begin("resources/read", uri="x" * 1_000_000)
        eventually(lambda: len(server.received("resources/read")))
        server.forget()
        client.notify("notifications/cancelled", requestId=request)
        client.ask("ping")
        sizes.append(psutil.Process(client.process.pid).memory_info().rss)
    assert sizes[-1] - sizes[4] < 15_000_000


def test_a_client_that_does_not_read_is_not_read_from(world):
    server = world.server(tools=[tool(description="x" * 2**20)])
    world.pin()
    guard = world.start("guard", "notes", "--", server.entry["command"], *server.entry["args"], stdin=subprocess.PIPE)

    def send(**message):
        guard.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        guard.stdin.flush()

    send(id="hello", method="initialize", params=HELLO)
    guard.stdout.readline()
    send(method="notifications/initialized")
    for number in range(12):
        send(id=number, method="tools/list")
    guard.stdout.peek()
    for number in range(12, 24):
        send(id=number, method="tools/list")
        time.sleep(0.05)
    send(method="notifications/last")
    time.sleep(0.5)
    assert not server.received("notifications/last")
    assert all("result" in json.loads(guard.stdout.readline()) for _ in range(24))
    eventually(lambda: server.received("notifications/last"))


def test_a_body_that_the_oauth_library_reads_whole(world, monkeypatch):
    server = world.server(transport="http", body="gzip")
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)

    async def read() -> httpx2.Response:
        async with new_client(lambda url: None) as client:
            return await client.get(server.url)

    with pytest.raises(MalformedError, match="64 MiB"):
        asyncio.run(read())


def test_idle_connections_to_the_station_are_closed_and_keep_nobody_out(world):
    station = Station(world).connect()
    idle = [socket.create_connection(("127.0.0.1", station.port), 20) for _ in range(130)]
    try:
        assert station.ask("/api/state").status == 200 and idle[0].recv(1) == b""
    finally:
        for each in idle:
            each.close()
