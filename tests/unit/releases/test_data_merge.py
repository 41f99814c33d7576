"""Which files beside a server's code are data, and which version of one holds."""

import pytest

from mcplock.releases.data.rules import Side, is_data, merged

SHIPPED = {f"node_modules/@a/srv/{name}" for name in ("package.json", "util.js", "lib/index.js")}


@pytest.mark.parametrize(
    "name", ["memory.jsonl", "dist/state.json", "data/a.db-wal", "token", "a.com", ".env", "util.txt"]
)
def test_data(name):
    assert is_data(f"node_modules/@a/srv/{name}", SHIPPED)
    assert is_data(f"env/lib/python/site-packages/srv/{name}", ())


@pytest.mark.parametrize(
    "name",
    [
        *(f"node_modules/@a/srv/{name}" for name in ("a.js", "A.MJS", "a.node", "b/package.json", "util", "lib")),
        *("node_modules/@a/srv/node_modules/b.json", "node_modules/@a/srv/node_modules/b/index.json"),
        *(
            "node_modules/other/index.json",
            "node_modules/@a/srv.json",
            "node_modules/socket.io",
            "node_modules/.bin/git",
        ),
        *(f"env/lib/python/site-packages/{name}" for name in ("a.pth", "a.pyc", "a.so.1", "a.dist-info/METADATA")),
        "env/pyvenv.cfg",
    ],
)
def test_code(name):
    assert not is_data(name, SHIPPED)


def files(version):
    return {} if version == "-" else {"f": version}


@pytest.mark.parametrize(
    ("agreed", "sides", "outcome"),
    [
        # A side is its version before and now, `-` for none, and `?` if it is scratch.
        ("-", "-1 --", "1"),
        ("1", "12 11", "2"),
        ("1", "12 12", "2"),
        ("2", "11 22", "2"),
        ("1", "1- 11", "-"),
        ("1", "1- 12", "2"),
        ("2", "1- 22", "2"),
        ("1", "-- 11", "1"),
        ("2", "13 2-", "3"),
        ("1", "12 13", "conflict"),
        ("-", "-1 -2", "conflict"),
        ("2", "13 22", "conflict"),
        ("1", "-2 11", "conflict"),
        ("1", "12? 11", "2"),
        ("1", "12? 13", "3"),
        ("2", "13? 22", "2"),
    ],
)
def test_which_version_holds(agreed, sides, outcome):
    given = {str(at): Side(files(each[0]), files(each[1]), "?" in each) for at, each in enumerate(sides.split())}
    merge = merged(files(agreed), given)
    if outcome == "conflict":
        assert merge.conflicts == {"f": ["0", "1"]}
    else:
        assert merge == (files(outcome), {})


@pytest.mark.parametrize(
    ("name", "conflicts"),
    [("server.log", False), ("a.pid", False), ("a.db-shm", False), ("db/000003.log", True), ("a.db-wal", True)],
)
def test_only_what_any_start_rewrites_may_differ(name, conflicts):
    sides = {each: Side({}, {name: each}) for each in "ab"}
    assert bool(merged({}, sides).conflicts) == conflicts
