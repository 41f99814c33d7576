"""Which launches a revocation takes for one server."""

import posixpath
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcplock.admission.revocations import Revocations
from mcplock.admission.same_launch import Disk, command_keys, url_key
from mcplock.report.wording import undo_command

FILES = {"/a/own", "/b/src/own", "/a/dist", "/b/dist", "/a/mcp", "/a/bin/run", "/b/bin/run"}
DISK = Disk(
    lambda folder, name: posixpath.normpath(posixpath.join(folder, name)),
    FILES.__contains__,
    {"srv": "/usr/bin/srv"}.get,
)


def keys(line, folder):
    return {url_key(line)} if line.lower().startswith("http") else command_keys(shlex.split(line), folder, DISK)


# The first runs in /a, and the second in /b.
SAME = [
    ("npx pkg", "npx -y pkg"),
    ("npx pkg mcp", "/usr/bin/npx --yes pkg@1.2.3 mcp"),
    ("npx -y @s/pkg", "cmd /c npx.cmd @s/pkg@latest"),
    ("npx pkg", "cmd.exe /d /s /C 'npx pkg'"),
    ("npx pkg x", "npm exec -- pkg x"),
    ("npx @s/pkg", "bunx -p @s/pkg pkg"),
    ("npx pkg", "env A=b pnpm dlx pkg"),
    ("npx pkg", "bash -lc 'source .env && exec npx pkg'"),
    ("npx pkg --port 1", "npx pkg --port=1 --api-key other"),
    ("npx pkg owner/repo", "npx pkg owner/repo"),
    ("npx pkg postgres://u:one@h/db", "npx pkg postgres://u:two@h/db"),
    ("uvx Some_Pkg", "pipx run some-pkg==1.0"),
    ("uvx pkg", "uv tool run --from pkg pkg"),
    ("docker run -i mcp/x", "podman run --rm -i -e TOKEN docker.io/mcp/x:1.2.3"),
    ("docker run -v ./d:/d img", "docker run --volume /a/d:/d img:latest"),
    ("node server.js", "/usr/bin/node --no-warnings /a/./server.js"),
    ("node server.js", "sh -c 'cd ../a; node server.js'"),
    ("python s.py", "uv --directory /a run s.py"),
    ("python3.12 -u s.py", "uv run python /a/s.py"),
    ("./s.py", "python /a/s.py"),
    ("npx tsx s.ts", "tsx /a/s.ts"),
    ("python -m installed", "/usr/bin/python3 -m installed"),
    ("python -m mcp", "/a/.venv/bin/python -m mcp"),
    ("npm start", "npm --prefix /a start"),
    ("srv --stdio", "/usr/bin/srv --stdio"),
    ("bin/run", "/a/bin/run"),
    ("https://h.test/mcp", "HTTPS://H.Test.:443/MCP/#x"),
    ("https://h.test/mcp?a=1&b=2", "http://u:p@h.test/mcp?b=2&a=1&api_key=k"),
    ("http://localhost:1/", "http://127.0.0.1:1"),
    ("https://h.test/mcp", "npx -y mcp-remote https://h.test/mcp/ --header 'A: b'"),
]
OTHER = [
    ("npx one", "npx two"),
    ("npx pkg", "uvx pkg"),
    ("npx pkg /x", "npx pkg /y"),
    ("npx -p pkg one", "npx -p pkg two"),
    ("npx tsx s.ts", "npx tsx s.ts"),
    ("npx ./pkg", "npx ./pkg"),
    ("uvx --from . srv", "uvx --from . srv"),
    ("uvx fastmcp run s.py:app", "uvx fastmcp run s.py:app"),
    ("npx mcp-remote https://one.test", "npx mcp-remote https://two.test"),
    ("mcp-proxy --allow-origin https://h.test one", "mcp-proxy --allow-origin https://h.test two"),
    ("npx runner --no-token one", "npx runner --no-token two"),
    ("npx pkg --keyspace one", "npx pkg --keyspace two"),
    ("python -m one", "python -m two"),
    ("python -m own", "python -m own"),
    ("node server.js", "node server.js"),
    ("node dist", "node dist"),
    ("node --import tsx s.ts", "node --import tsx s.ts"),
    ("sh -c 'source .env && node s.js'", "sh -c 'source .env && node s.js'"),
    ("bin/run", "bin/run"),
    ("npm start", "npm start"),
    ("uv run srv", "uv run srv"),
    ("docker compose run mcp", "docker compose run mcp"),
    ("docker run -v .:/app node:20 node /app/s.js", "docker run -v .:/app node:20 node /app/s.js"),
    ("docker run img:one", "docker run img:two"),
    ("https://h.test/one", "https://h.test/two"),
    ("https://h.test/?server=one", "https://h.test/?server=two"),
    ("http://localhost:1/", "http://localhost:2/"),
]


@pytest.mark.parametrize(("one", "other"), SAME)
def test_a_respelling_is_the_same_launch(one, other):
    assert keys(one, "/a") & keys(other, "/b")


@pytest.mark.parametrize(("one", "other"), OTHER)
def test_another_server_is_not(one, other):
    assert not keys(one, "/a") & keys(other, "/b")


WORDS = sorted({word for pair in SAME + OTHER for line in pair for word in shlex.split(line)})


@given(st.lists(st.sampled_from([*WORDS, "", "http://[", "--key", "\ud800"]) | st.text(max_size=4), max_size=6))
def test_any_command_line_gives_only_digests(argv):
    assert all(len(key) == len("sha256:") + 64 for key in command_keys(argv, "/a", DISK))


def test_lifting_takes_only_what_that_id_added():
    shared = frozenset({"shared"})
    both = Revocations().adding(["a", "b"]).following({"a": shared | {"own"}, "b": shared, "lifted": shared})
    assert both.lifting(["a"]).launches == {"b": shared}
    assert both.lifting([]).launches == {}


@pytest.mark.parametrize(
    ("ids", "words"),
    [([], "--all --key K"), (["a b"], "'a b' --key K"), (["-a"], "--key K -- -a")],
)
def test_the_command_that_lifts_it(ids, words):
    assert undo_command(ids, " --key K") == f"mcplock revoke --undo {words}"
