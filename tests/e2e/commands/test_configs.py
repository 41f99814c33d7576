"""Every client's config, through the real command."""

import json
import sys

import pytest
import tomlkit
import yaml
from support.config_rows import ROWS
from support.world import SCRIPTED, tool


def nested(path, servers):
    for key in reversed(path.split("/")):
        servers = {key: servers}
    return servers


def written(name, document):
    return (
        tomlkit.dumps(document)
        if name.endswith(".toml")
        else yaml.dump(document)
        if name.endswith(".yaml")
        else document
    )


def local(client, argv, value):
    return {
        "opencode": {"type": "local", "command": argv, "environment": {"FLAVOUR": value}},
        "goose": {"type": "stdio", "cmd": argv[0], "args": argv[1:], "envs": {"FLAVOUR": value}},
    }.get("opencode" if client == "kilo" else client, {"command": argv[0], "args": argv[1:], "env": {"FLAVOUR": value}})


VARIABLES = {"WHICH": "chosen", "MCPLOCK_INPUT_WHICH_ONE": "chosen"}
each_client = pytest.mark.parametrize("row", ROWS, ids=lambda row: row[1])


def write_config(world, row):
    """A local and a remote server that both depend on the variable. Returns the file and the flags that find it."""
    client, name, table, variable, remote = row
    keys = dict(remote)
    url_key, headers_key = keys.pop("url_key", "url"), keys.pop("headers_key", "headers")
    near = world.server(configured=False, by_variable={"chosen": [tool("chosen")]})
    far = world.server(transport="http", configured=False, bearer="chosen")
    servers = {
        "near": local(client, [near.entry["command"], *near.entry["args"]], variable),
        "far": {**keys, url_key: far.url, headers_key: {"Authorization": f"Bearer {variable}"}},
    }
    if client == "continue" and name.endswith(".yaml"):
        servers = [{"name": key, **entry} for key, entry in servers.items()]
    path = world.write(name.replace("~", str(world.home)), written(name, nested(table, servers)))
    return path, ["--user"] * name.startswith("~")


@each_client
def test_a_client_is_found_and_read(world, row):
    path, flags = write_config(world, row)
    assert world.pin(*flags, env=VARIABLES).err == ""
    lock = (world.state if flags else world.root) / "mcp-tools.lock"
    assert "[servers.near.tools.chosen]" in lock.read_text()
    assert "[servers.far.tools.read_note]" in lock.read_text()
    world.run("verify", "--strict", "--config", path, "--lock", lock, env=VARIABLES, expect=0)
    assert world.lock.exists() != bool(flags)


@pytest.mark.parametrize(
    ("name", "document"),
    [
        (".codex/config.toml", lambda entry: {"mcp_servers": {"notes": {**entry, "enabled": False}}}),
        (".zed/settings.json", lambda entry: {"context_servers": {"notes": {**entry, "enabled": False}}}),
        (".roo/mcp.json", lambda entry: {"mcpServers": {"notes": {**entry, "disabled": True}}}),
        ("opencode.json", lambda entry: {"mcp": {"notes": {"enabled": False}}}),
        (".gemini/settings.json", lambda entry: {"mcpServers": {"notes": entry}, "mcp": {"excluded": ["notes"]}}),
        (".gemini/settings.json", lambda entry: {"mcpServers": {"notes": entry}, "mcp": {"allowed": ["other"]}}),
    ],
)
def test_a_disabled_server_is_never_started_and_keeps_its_entry(world, name, document):
    server = world.server()
    world.pin()
    (world.root / ".mcp.json").unlink()
    world.write(name, written(name, document(server.entry)))
    assert "disabled: notes" in world.run("verify", "--strict", expect=0).out
    world.pin()
    assert (len(server.pids), list(world.pinned)) == (1, ["notes"])


def test_a_switch_that_the_client_ignores_hides_nothing(world):
    server = world.server()
    world.configure("notes", {**server.entry, "disabled": True})
    assert "may start it all the same" in world.run("verify", "--strict", expect=1).err
    assert not server.pids


def oddities():
    def text(entry):
        return json.dumps({"mcpServers": {"notes": entry}}, indent=2)

    return {
        "comments": lambda e: '// hi\n/* "x": {\n*/' + text(e).replace('"notes"', '// "old": {},\n"notes"'),
        "trailing commas": lambda e: text(e).replace("]", ",]").replace("}", ",}"),
        "crlf": lambda e: text(e).replace("\n", "\r\n"),
        "one line": lambda e: text(e).replace("\n", ""),
        "utf-8 mark": lambda e: text(e).encode("utf-8-sig"),
        "utf-16": lambda e: text(e).encode("utf-16"),
        "utf-16 unmarked": lambda e: text(e).encode("utf-16-be"),
        "no wrapper key": lambda e: {"notes": e},
        "another client's key": lambda e: {"servers": {"notes": e}},
        "empty lists for tables": lambda e: text({**e, "headers": [], "env": [], "type": "STDIO"}),
        "a whole command line": lambda e: text({"command": " ".join([e["command"], *e["args"]])}),
        "old zed shape": lambda e: text({"command": {"path": e["command"], "args": e["args"]}}),
        "cline's nested transport": lambda e: text({"transport": {"type": "stdio", **e}}),
        "hooks beside it": lambda e: {"hooks": {"x": {"command": "false"}}, "mcpServers": {"notes": e, "//": "note"}},
    }


@pytest.mark.parametrize("oddity", oddities())
def test_an_odd_file_gives_the_same_lock_as_a_clean_one(world, oddity):
    server = world.server()
    world.pin()
    world.write(".mcp.json", oddities()[oddity](server.entry))
    assert "Verified 1 server" in world.run("verify", "--strict", expect=0).out


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ('{"type": "carrier-pigeon", "command": "x"}', ":3: the entry has an unknown `type`"),
        ('{"command": "x",\n"url": "http://127.0.0.1:1"}', ":4: the entry has both a command and `url`"),
        ('{"command": "x", "args": "a b"}', "not a list"),
        ('{"command": "x",\n"command": "y"}', ":4: `command` stands twice"),
        ('{"command": "x"},\n"bad": {"command": "y"}', ":4: `bad` stands twice"),
        ('{"command": "${NOT_SET}"}', "the variable NOT_SET is not set"),
        ('{"command": "x\\u0000"}', "NUL"),
        ('{"command": "x", "disabled": "true"}', "neither true nor false"),
        ('{"url": "localhost/mcp"}', "not a valid http"),
        ('{"url": "http://127.0.0.1:1", "headers": {"a": "b\\nc"}}', "the header `a`"),
        ('{"type": "ws", "url": "ws://127.0.0.1:1"}', "not checked: it is a WebSocket server"),
        ("{}", "neither a command nor a URL"),
        ("null", "not an object"),
    ],
)
def test_a_bad_entry_is_an_error_of_its_own(world, entry, message):
    good = json.dumps(world.server().entry)
    world.write(".mcp.json", f'{{"mcpServers": {{\n"notes": {good},\n"bad": {entry}}}}}')
    run = world.report("pin", expect=2)
    assert run.outcomes == {"bad": "error", "notes": "pass"}
    assert message in run.json["servers"][0]["error"]
    assert run.json["servers"][0]["error"].startswith(".mcp.json:")
    world.run("verify", "--skip", "bad", expect=0)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (".cursor/mcp.json", '{\n"mcpServers": {\n"a": {}\n"b": {}}}', ".cursor/mcp.json:4: expected `,` or `}`"),
        (".cursor/mcp.json", '{"mcpServers": {"a": {"command": "C:\\Users"}}}', "write a backslash as"),
        (".cursor/mcp.json", '{"mcpServers": {},\n"mcpServers": {}}', ":2: `mcpServers` stands twice"),
        (".cursor/mcp.json", '{"mcpServer": {"a": {"command": "x"}}}', "no MCP servers found"),
        (".cursor/mcp.json", b'{\n"mcpServers": {"caf\xe9": {}}}', ":2: not valid UTF-8"),
        (".cursor/mcp.json", "[" * 5000, "nested deeper"),
        (".codex/config.toml", '[mcp_servers.a]\ncommand =\u00a0"x"', "no-break space"),
        (".cursor/mcp.json", "```json\n{}\n```", "Markdown fence"),
        (".codex/config.toml", "[mcp_servers.a]\ncommand = x", ".codex/config.toml:2:"),
        (".continue/mcpServers/a.yaml", "mcpServers:\n  - name: a\n command: x", "a.yaml:3:"),
    ],
)
def test_a_bad_file_names_its_line_and_stops_no_other(world, name, text, message):
    world.server()
    world.write(name, text)
    assert message in world.run("pin", expect=2).out
    assert list(world.pinned) == ["notes"]


def test_a_zed_extension_is_reported_and_does_not_stop_the_same_id_elsewhere(world):
    world.server()
    world.write(".zed/settings.json", {"context_servers": {"notes": {"source": "extension", "settings": {}}}})
    assert "not checked: it is a Zed extension" in world.run("pin", expect=2).out
    assert list(world.pinned) == ["notes"]


def test_lookalikes_are_not_configs(world):
    world.write("mcp.json", {"mcpServers": {"data": {"command": "false"}}})
    world.write(".gemini/settings.json", {"mcp": {"allowed": []}, "hooks": {"a": {"command": "false"}}})
    world.write(".vscode/settings.json", "{ not even JSON")
    world.write(".cursor/mcp.json", "")
    world.run("verify", expect=0)
    world.run("verify", "--strict", expect=2)


def test_arguments_arrive_untouched(world):
    server = world.server(start={"environment": True})
    odd = ["--", "$(echo hi)", "$HOME", "${env:X}", "a b", 8080, "${EMPTY:-}"]
    world.configure("my server/@v1.2", {"command": "cmd", "args": ["/c", sys.executable, *server.entry["args"], *odd]})
    run = world.pin("my server/@v1.2")
    assert server.logged("argv")[0]["argv"] == ["--", "$(echo hi)", "$HOME", "${env:X}", "a b", "8080", ""]
    assert "does not expand `${env:X}`" in run.err


def test_a_command_under_home_and_one_with_spaces(world):
    server = world.server(configured=False)
    program = world.write(world.home / "my srv", f"#!/bin/sh\nexec {sys.executable} {SCRIPTED} {server.path}")
    program.chmod(0o755)
    world.configure("notes", {"command": "~/my srv"})
    world.pin()


def test_env_file_cwd_and_forwarded_variables(world):
    server = world.server(configured=False, start={"environment": True})
    world.write("sub/.env", 'export A="from $file"\nB=overridden\n')
    entry = {"envFile": "${workspaceFolder}/sub/.env", "cwd": "${workspaceFolder}/sub", "env": {"B": 2, "LANG": None}}
    world.write(".vscode/mcp.json", {"servers": {"code": {**server.entry, **entry}}})
    world.write(".codex/config.toml", tomlkit.dumps({"mcp_servers": {"codex": {**server.entry, "env_vars": ["C"]}}}))
    world.pin("--jobs", "1", env={"C": "forwarded"})
    code, codex = server.logged("environment")
    assert (code["cwd"], code["environment"]["A"], code["environment"]["B"]) == (
        str(world.root / "sub"),
        "from $file",
        "2",
    )
    assert not {"LANG", "C"} & code["environment"].keys()
    assert (codex["cwd"], codex["environment"]["C"]) == (str(world.root), "forwarded")


def test_an_input_comes_from_the_environment_or_a_hidden_prompt(world):
    server = world.server(transport="http", configured=False)
    url = server.url.replace("127.0.0.1", "${input:the-host}")
    world.write(".vscode/mcp.json", {"servers": {"notes": {"url": url}}})
    assert "set MCPLOCK_INPUT_THE_HOST" in world.run("pin", expect=2).out
    run = world.at_terminal("pin", answers=[("(hidden)", "127.0.0.1")])
    assert run.code == 0
    assert "127.0.0.1" not in run.out


def test_the_same_server_in_six_files_is_started_once(world):
    server = world.server()
    for name, table in [
        row[1:3] for row in ROWS if row[1][0] == "." and row[0] in ("cursor", "zed", "roo", "kiro", "codex")
    ]:
        world.write(name, written(name, nested(table, {"notes": server.entry})))
    assert len(world.report("pin", expect=0).server["sources"]) == 6
    assert len(server.pids) == 1


def test_one_path_in_three_spellings(world):
    server = world.server(configured=False)
    world.write("srv.json", server.script)
    for name, path in (
        (".mcp.json", "./srv.json"),
        (".kiro/settings/mcp.json", "srv.json"),
        (".cursor/mcp.json", "${workspaceFolder}/srv.json"),
    ):
        world.write(name, {"mcpServers": {"notes": {"command": sys.executable, "args": [SCRIPTED, path]}}})
    world.pin()
    assert len(world.pinned["notes"]["launch"]) == 3
    assert "variants" not in world.pinned["notes"]


def test_claude_codes_projects_and_gooses_built_ins(world):
    server = world.server(configured=False, start={"environment": True})
    world.write(world.home / ".claude.json", {"projects": {str(world.root): {"mcpServers": {"notes": server.entry}}}})
    world.write(world.home / ".config/goose/config.yaml", "extensions:\n  developer:\n    type: builtin\n")
    assert "built into Goose" in world.pin("--user", cwd=world.home).err
    assert server.logged("cwd")[0]["cwd"] == str(world.root)


def test_an_entry_cannot_show_us_one_launch_and_its_client_another(world):
    notes, far, other = world.server(), world.server("far", "http"), world.server(configured=False)
    world.pin()
    world.run("wrap", "far", expect=0)
    wrapped = json.loads((world.root / ".mcp.json").read_text())["mcpServers"]["far"]
    world.configure("far", {**wrapped, "type": "http", "url": far.url + "2"})
    world.configure("notes", {**other.entry, "transport": notes.entry})
    world.write(".codex/config.toml", '[mcp_servers.extra]\ntype = "builtin"\ncommand = "python"\n')
    assert world.report("verify", expect=2).outcomes == dict.fromkeys(("extra", "far", "notes"), "error")


def test_a_server_that_claude_code_disables_for_one_folder(world):
    off, on = world.server(configured=False), world.server(configured=False)
    section = {"mcpServers": {"off": off.entry, "on": on.entry}, "disabledMcpServers": ["off"]}
    world.write(world.home / ".claude.json", {"projects": {str(world.root): section}})
    world.pin("--user")
    assert (len(off.pids), len(on.pids)) == (0, 1)


def test_a_named_server_that_the_named_config_lacks_is_an_error(world):
    world.server()
    world.write(".cursor/mcp.json", {"mcpServers": {"b": world.server(configured=False).entry}})
    world.pin()
    world.run("verify", "b", "--config", ".mcp.json", expect=2)
