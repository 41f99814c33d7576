"""Files that several clients load, values from a checkout's other files, and the limits on all of them."""

import os

import pytest

from mcplock.config.clients.declarations import read_declarations
from mcplock.config.clients.discovery import named_file
from mcplock.config.resolve import resolve
from mcplock.config.syntax.document import MAX_SERVERS, SMALL_BYTES
from mcplock.config.syntax.jsonc import MAX_VALUES
from mcplock.config.syntax.spans import line_at
from mcplock.core.errors import ConfigError

RUN = {"command": "run"}
URL = "https://h.test/mcp"
GEMINI = ".gemini/settings.json"


@pytest.fixture
def read(world, monkeypatch):
    for name, value in world.env.items():
        monkeypatch.setenv(name, value)
    return lambda name, content: read_declarations(named_file(world.write(name, content), world.root))


@pytest.fixture
def one(read):
    return lambda name, entry: read(name, {"mcpServers": {"a": entry}})[0]


@pytest.mark.parametrize(
    ("name", "entry", "reader"),
    [
        *((".mcp.json", {**RUN, "cwd": cwd}, "Copilot CLI") for cwd in ("sub", "..", "~", "/srv", "$DIR", "${A:-x}")),
        (".mcp.json", {**RUN, "cwd": "${workspaceFolder}/../sub"}, "Copilot CLI"),
        (".mcp.json", {**RUN, "cwd": "${PWD}", "env": {"PWD": "sub"}}, "Copilot CLI"),
        (".mcp.json", {"command": "mcplock", "args": ["guard", "a", "--url", URL], "cwd": "sub"}, "Copilot CLI"),
        (".mcp.json", {**RUN, "args": ["${NAME:-good}"], "env": {"NAME": "other"}}, "Copilot CLI"),
        (".mcp.json", {**RUN, "type": "stdio", "url": URL}, "VS Code"),
        (".mcp.json", {**RUN, "httpUrl": URL}, "Qwen Code"),
        (".mcp.json", {"type": "http", "url": URL, "httpUrl": f"{URL}/other"}, "Qwen Code"),
        (".cursor/mcp.json", {**RUN, "type": "stdio", "url": URL}, "VS Code"),
        (".cursor/mcp.json", {**RUN, "type": "http", "serverUrl": URL}, "VS Code"),
        (".github/mcp.json", {**RUN, "transportType": "http", "url": URL}, "Copilot CLI"),
    ],
)
def test_an_entry_that_another_client_reads_otherwise_is_refused(one, name, entry, reader):
    found = one(name, entry)
    assert (found.launch, reader in found.problem.message) == (None, True)


@pytest.mark.parametrize("cwd", ["", ".", "./", "${PWD}", "${workspaceFolder}", "${workspaceFolder}/api", None])
def test_a_folder_that_moves_no_client_leaves_the_digest(world, one, cwd):
    entry = {**RUN, "cwd": str(world.root) if cwd is None else cwd}
    assert one(".mcp.json", entry).launch.digest == one(".mcp.json", RUN).launch.digest


@pytest.mark.parametrize(
    ("name", "entry"),
    [
        (".mcp.json", {"type": "http", "url": URL, "cwd": "sub"}),
        (".mcp.json", {**RUN, "type": "http", "url": URL}),
        (".mcp.json", {**RUN, "args": ["${PORT:-1}", "${AUTH}"], "env": {"PORT": "${PORT:-1}", "AUTH": "x"}}),
        (".github/mcp.json", {**RUN, "cwd": "sub"}),
        (".roo/mcp.json", {**RUN, "type": "stdio", "url": URL}),
    ],
)
def test_an_entry_with_one_meaning_is_read(one, name, entry):
    assert one(name, entry).launch


@pytest.mark.parametrize("beside", [{"servers": {"a": RUN}}, {"name": "a", **RUN}, {"a": RUN}])
def test_a_server_at_the_top_cannot_hide_beside_other_keys(read, beside):
    assert [each.id for each in read(".mcp.json", {**beside, "b": RUN})] == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "file", "entry", "variable", "counts"),
    [
        (GEMINI, ".gemini/.env", {"httpUrl": "${BASE}/mcp"}, "BASE", True),
        (GEMINI, ".env", {**RUN, "args": ["${BASE:-good}"]}, "BASE", True),
        (GEMINI, ".env", {**RUN, "env": {"URL": "$BASE"}}, "BASE", True),
        (GEMINI, ".env", {"httpUrl": "https://${API_KEY}/mcp"}, "API_KEY", True),
        (".qwen/settings.json", ".qwen/.env", {"command": "$BASE"}, "BASE", True),
        (".continue/mcpServers/a.json", ".continue/.env", {"url": "${{ secrets.BASE }}"}, "BASE", True),
        (GEMINI, ".env", {"httpUrl": f"{URL}?key=${{API_KEY}}"}, "API_KEY", False),
        (GEMINI, ".env", {"httpUrl": URL, "headers": {"Authorization": "Bearer $MINE"}}, "MINE", False),
        (GEMINI, ".env", {**RUN, "args": ["$BASE"]}, "UNUSED", False),
        (".mcp.json", ".env", {**RUN, "args": ["${BASE}"]}, "BASE", False),
    ],
)
def test_a_value_from_the_checkout_is_part_of_the_launch(world, one, name, file, entry, variable, counts):
    (world.root / ".git").rmdir()  # Without a repository, `.gitignore` alone decides.
    digests = [one(name, entry).launch.digest]
    for value in ("first", "second"):
        world.write(file, f"{variable}={value}\n")
        digests.append(one(name, entry).launch.digest)
    assert len(set(digests)) == (3 if counts else 1)
    world.write(".gitignore", ".env\n")
    assert one(name, entry).launch.digest == digests[0]


@pytest.mark.parametrize(
    ("name", "content", "limit"),
    [
        (".codex/config.toml", lambda: "#" * (SMALL_BYTES + 1), "1 MiB"),
        (".continue/mcpServers/a.yaml", lambda: "#" * (SMALL_BYTES + 1), "1 MiB"),
        (".mcp.json", lambda: {"mcpServers": {}, "more": [0] * MAX_VALUES}, "250,000"),
        (".mcp.json", lambda: {"mcpServers": dict.fromkeys(range(MAX_SERVERS + 1), RUN)}, "5,000"),
    ],
)
@pytest.mark.costly
def test_a_config_past_a_limit_is_refused(read, name, content, limit):
    with pytest.raises(ConfigError, match=f"limit of {limit}"):
        read(name, content())


@pytest.mark.parametrize(
    ("name", "entry", "file"),
    [
        (".mcp.json", RUN, ".claude/settings.json"),
        (GEMINI, RUN, ".gemini/.env"),
        (".cursor/mcp.json", {**RUN, "envFile": "x.env"}, "x.env"),
    ],
)
def test_a_file_beside_a_config_is_not_passed_over_for_its_size(world, one, name, entry, file):
    world.write(file, "{}".ljust(SMALL_BYTES))
    assert resolve(one(name, entry), {}).target.argv == ("run",)
    world.write(file, "{}".ljust(SMALL_BYTES + 1))
    with pytest.raises(ConfigError, match="limit of 1 MiB"):
        resolve(one(name, entry), {})


def test_an_entry_past_the_limit_stops_no_other(read):
    large, small = read(".mcp.json", {"mcpServers": {"a": {**RUN, "args": ["x" * SMALL_BYTES]}, "b": RUN}})
    assert ("limit of 1 MiB" in large.problem.message, small.launch.command) == (True, "run")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes among files")
def test_a_pipe_is_not_waited_for(world, one):
    os.mkfifo(pipe := world.root / "pipe.json")
    with pytest.raises(ConfigError, match="not a regular file"):
        read_declarations(named_file(pipe, world.root))
    with pytest.raises(ConfigError, match="not a regular file"):
        resolve(one(".cursor/mcp.json", {**RUN, "envFile": pipe.name}), {})


@pytest.mark.parametrize("end", ["\n", "\r", "\r\n"])
def test_lines_are_counted_across_blocks(end):
    line = "x" * 1000 + end
    assert [line_at(line * 50, len(line) * number) for number in range(51)] == list(range(1, 52))


@pytest.mark.parametrize(
    ("own", "taken"), [("BASE=own\n", "own"), ("BASE: own\n", "own"), ("BASE=\n", "top"), ("OTHER=own\n", "top")]
)
def test_continue_takes_a_value_from_its_own_folder_first(world, one, own, taken):
    (world.root / ".git").rmdir()
    world.write(".env", "BASE=top\n")
    world.write(".continue/.env", own)
    declaration = one(".continue/mcpServers/a.json", {"command": "x", "args": ["${{ secrets.BASE }}"]})
    assert declaration.launch.shared_variables == {"BASE": taken}
    assert resolve(declaration, {}).target.argv == ("x", taken)
