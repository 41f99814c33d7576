"""Each limit, from both sides, with 1 GiB of address space."""

import json
import resource

import pytest
from support.client import Client, code_of
from support.world import tool

MIB = 2**20


def cap():
    resource.setrlimit(resource.RLIMIT_AS, (1024 * MIB, 1024 * MIB))


CAPPED = {"preexec_fn": cap}


def nested(depth):
    """A tool is one level itself."""
    return {"tools": [{"name": "t", "inputSchema": json.loads("[" * (depth - 1) + "]" * (depth - 1))}]}


def from_file(world, listing):
    listing = listing if isinstance(listing, str) else json.dumps(listing)
    return {"raw_file": {"tools/list": str(world.write(world.folder / "listing", listing))}}


def one_text(world, size):
    return from_file(world, '{"tools":[{"name":"t","description":"' + "x" * size + '"}]}')


def many_schemas(world, size):
    schema = {f"p{n}": {"type": "string", "description": "x" * 120} for n in range(20)}
    each = json.dumps({"name": "NAME", "inputSchema": {"properties": schema}})
    tools = (each.replace("NAME", f"{n:05}") for n in range(size // (len(each) + 2)))
    return from_file(world, '{"tools":[' + ",".join(tools) + "]}")


LIMITS = {
    "message": (one_text, 64 * MIB - 200, 64 * MIB, "64 MiB"),
    "schemas": (many_schemas, 64 * MIB - 200, 65 * MIB, "64 MiB"),
    "tools": (lambda _, n: {"tools": [{"name": str(i)} for i in range(n)]}, 20_000, 20_001, "20,000"),
    "pages": (lambda _, n: {"page_count": n}, 2000, 2001, "2,000"),
    "nesting": (lambda _, n: nested(n), 100, 101, "limit of 100"),
    "tool name": (lambda _, n: {"tools": [tool("n" * n)]}, 256, 257, "256 characters"),
    "prompt name": (lambda _, n: {"prompts": [{"name": "n" * n}]}, 256, 257, "256 characters"),
}


@pytest.mark.parametrize("limit", LIMITS)
def test_just_below_works_and_just_above_is_refused(world, transport, limit):
    script, below, above, words = LIMITS[limit]
    server = world.server(transport=transport, json_replies=limit == "schemas", **script(world, below))
    world.pin(**CAPPED)
    world.run("verify", "--strict", expect=0, **CAPPED)
    server.set(**script(world, above))
    assert words in world.report("verify", expect=2, **CAPPED).server["error"]


def test_pages_count_towards_one_listing(world, transport):
    world.server(transport=transport, **from_file(world, {"tools": [tool("t", "x" * 9 * MIB)], "nextCursor": "@ID@"}))
    assert "listing over the limit of 64 MiB" in world.report("verify", expect=2, **CAPPED).server["error"]


@pytest.mark.parametrize("body", ["endless", "gzip", "event", "gzip event"])
def test_an_endless_or_compressed_body(world, body):
    world.server(transport="http", body=body)
    world.server("fine")
    rows = world.report("verify", expect=2, **CAPPED).json["servers"]
    assert (rows[0]["toolCount"], "64 MiB" in rows[1]["error"]) == (1, True)


@pytest.mark.parametrize(
    ("unit", "count", "words"),
    [("{},", 21 * MIB, "memory"), ("[", 30 * MIB, "limit of 100"), ("9", 60 * MIB, "too large")],
    ids=["objects", "brackets", "digits"],
)
def test_small_enough_on_the_wire_but_not_once_parsed(world, transport, unit, count, words):
    world.server(transport=transport, **from_file(world, '{"tools":[{"name":"t","x":[' + unit * count + "0]}]}"))
    assert words in world.report("verify", expect=2, **CAPPED).server["error"]


ENDLESS = {
    "stdio": {"start": {"flood": "x"}},
    "body": {"transport": "http", "body": "endless"},
    "event": {"transport": "http", "body": "event"},
}


@pytest.mark.parametrize("kind", ENDLESS)
def test_many_endless_servers_at_once(world, kind):
    for number in range(20):
        world.server(f"s{number}", **ENDLESS[kind])
    world.server("well", **one_text(world, 5 * MIB))
    *endless, well = world.report("verify", expect=2, **CAPPED).json["servers"]
    assert (well["error"], well["toolCount"]) == (None, 1)
    assert ["64 MiB" in row["error"] for row in endless] == [True] * 20


@pytest.mark.parametrize("name", [".mcp.json", "mcp-tools.lock", "mcplock.toml"])
def test_input_files(world, name):
    world.server()
    world.settings("")
    world.pin()
    path = world.root / name
    comment = b"" if name.endswith(".json") else b"#"  # tomllib takes seconds to step over so many spaces.
    path.write_bytes((path.read_bytes() + comment).ljust(64 * MIB))
    world.run("verify", "--strict", expect=0, **CAPPED)
    path.write_bytes(path.read_bytes() + b" ")
    assert "over the limit of 64 MiB" in world.run("verify", expect=2, **CAPPED).text
    path.unlink()
    path.symlink_to("/dev/zero")
    world.run("verify", "--strict", expect=2, **CAPPED)


def test_the_guard_refuses_what_is_over_a_limit(world, transport):
    server = world.server(transport=transport)
    world.pin()
    server.set(**one_text(world, 64 * MIB))
    client = Client.guarding(world, server, **CAPPED).greet()
    assert (code_of(client.call()) is not None, server.received("tools/call")) == (True, [])
    client.close()
    assert ("64 MiB" in client.stderr, "Traceback" in client.stderr) == (True, False)


def test_a_diff_of_two_texts_just_below_the_limit(world):
    server = world.server(**from_file(world, {"tools": [tool("t", "a b " * 15 * MIB)]}))
    world.pin()
    server.set(**from_file(world, {"tools": [tool("t", "c d " * 15 * MIB)]}))
    shown = world.run("diff", expect=0, **CAPPED).out
    assert ("[-a b a b" in shown, len(shown) < 100_000) == (True, True)
