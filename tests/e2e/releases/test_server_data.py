"""What a server writes beside its code stays with it, with the real npx, uvx and package managers."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support.client import HELLO
from support.releases import connect, session, whoami
from support.world import REPOSITORY, eventually, need

pytestmark = pytest.mark.registry

NOTES = "kept/deep/notes.txt"


class Server:
    """`notes` is the package `srv`, of npm or of Python."""

    def __init__(self, world, launcher, registry):
        self.world, self.launcher, self.registry = world, launcher, registry
        self.written = ""

    def publish(self, version):
        self.registry.publish_server("srv", version)

    def configure(self, version=None):
        spec = f"srv@{version}" if version else "srv"
        self.world.configure("notes", {"command": self.launcher, "args": ["-y", spec][self.launcher == "uvx" :]})

    def goes_on(self, root=None):
        """A client finds all that was written so far, and adds to it."""
        before, self.written = self.written, f"{self.written}+"
        client = connect(self.world, root).greet()
        assert (whoami(client, read=[NOTES])["read"][0] or "") == before
        facts = whoami(client, write={NOTES: self.written})
        assert client.close() == 0, client.stderr
        return facts

    def after(self, command):
        self.world.run(*command.split(), expect=0)
        return self.goes_on()

    def lock_and_wrap(self):
        self.world.pin("--release")
        return self.after("wrap")


def make_server(request, world, launcher):
    registry = request.getfixturevalue("npm_registry" if launcher == "npx" else "python_index")
    world.env |= registry.env
    server = Server(world, launcher, registry)
    server.publish("1.0.0")
    server.configure()
    return server


@pytest.fixture(params=["npx", "uvx"])
def server(request, world):
    return make_server(request, world, request.param)


@pytest.fixture
def npx(request, world):
    return make_server(request, world, "npx")


def committed(world):
    paths = [*(world.root / "mcp-tools.d").rglob("*"), world.root / ".mcp.json", world.lock]
    return {path.relative_to(world.root): path.read_bytes() for path in paths if path.is_file()}


def check_out(world, files, root=None):
    for name, data in files.items():
        world.write((root or world.root) / name, data)
    ((root or world.root) / ".git").mkdir(exist_ok=True)


def other_project(world, command, *args):
    (root := world.folder / "other").mkdir(exist_ok=True)
    check_out(world, {".mcp.json": {"mcpServers": {"notes": {"command": command, "args": args}}}}, root)
    return root


def starting_with(npx, code, version="1.0.0"):
    """Publishes a server that runs the code at each start."""
    source = (REPOSITORY / "tests/support/npm_server.js").read_text()
    npx.registry.publish_server("srv", version, files={"index.js": f"#!/usr/bin/env node\n{source}\n{code}"})


def as_left_by_0_2(world):
    """In the cache folder, and without a manifest."""
    shutil.rmtree(world.state / "state/data")
    (world.state / "state/installs").rename(earlier := world.state / "cache/installs")
    for each in (*earlier.glob("*/*/manifest.json"), *earlier.glob("*/*.served"), *earlier.glob("*/dataset")):
        each.unlink()
    return earlier


def age_installs(world):
    for ready in (world.state / "state/installs").glob("*/ready"):
        os.utime(ready, (0, 0))


def test_the_data_is_there_after_every_step(world, server):
    server.goes_on()
    server.after("pin --release")
    first = server.after("wrap")
    old = committed(world)
    server.publish("1.1.0")
    assert server.after("pin --upgrade")["version"] == "1.1.0"
    server.after("install --reinstall")
    server.after("verify --strict")
    shutil.rmtree(world.state / "cache")
    server.goes_on()

    new = committed(world)
    check_out(world, old)
    assert server.goes_on()["file"] == first["file"]
    check_out(world, new)
    age_installs(world)
    server.after("install")
    assert not os.path.exists(first["file"])

    server.publish("1.2.0")  # The launcher moves on to it, which is when it drops its own copy's data.
    assert server.after("unwrap")["version"] == "1.2.0"
    assert server.after("wrap")["version"] == "1.1.0"
    assert server.after("pin --no-release")["version"] == "1.2.0"


def test_the_data_follows_an_exact_version_and_a_launcher_that_never_ran(world, server):
    server.configure("1.0.0")
    server.lock_and_wrap()
    server.publish("1.1.0")
    server.configure("1.1.0")
    world.pin()
    assert server.after("wrap")["version"] == "1.1.0"
    assert "installs" not in server.after("unwrap")["file"]


def test_a_pull_may_wrap_and_unwrap_it_without_any_command(world, server):
    plain = committed(world)
    world.pin("--release")
    world.run("wrap", expect=0)
    wrapped = committed(world)
    shutil.rmtree(world.state)
    for files in (plain, wrapped, plain, wrapped):
        check_out(world, files)
        server.goes_on()


def test_projects_share_data_as_they_do_under_the_launcher(world, npx):
    npx.lock_and_wrap()
    check_out(world, committed(world), other := world.folder / "other")
    npx.publish("1.1.0")
    world.pin("--upgrade")
    assert npx.goes_on(other)["version"] != npx.goes_on()["version"]

    here, there = connect(world).greet(), connect(world, other).greet()
    for writer, reader in ((here, there), (there, here)):
        text = whoami(writer)["version"]
        whoami(writer, write={NOTES: text})
        eventually(lambda: whoami(reader, read=[NOTES])["read"] == [text])  # noqa: B023

    (apart := world.folder / "apart" / ".git").mkdir(parents=True)
    world.write(apart.with_name(".mcp.json"), {"mcpServers": {"notes": {"command": "npx", "args": ["srv@1.1.0"]}}})
    world.pin("--release", cwd=apart.parent)
    world.run("wrap", cwd=apart.parent, expect=0)
    assert session(world, apart.parent, read=[NOTES])["read"] == [None]


def test_a_running_guard_takes_the_data_to_the_next_release(world, npx):
    npx.lock_and_wrap()
    client = connect(world).greet()
    npx.publish("1.1.0")
    whoami(client, write={"a.db": "held open"}, open=["a.db"])
    world.pin("--upgrade")
    eventually(lambda: client.heard("notifications/tools/list_changed"))
    facts = whoami(client, read=[NOTES, "a.db"])
    assert (facts["version"], facts["read"]) == ("1.1.0", [npx.written, "held open"])


def test_another_node_gets_the_same_data(world, npx):
    first = npx.lock_and_wrap()
    script = f'#!/bin/sh\n[ "$1" = --version ] && echo v99.0.0 && exit\nexec "{shutil.which("node")}" "$@"\n'
    (other := world.write(world.folder / "programs/node", script)).chmod(0o755)
    assert npx.goes_on()["file"] != first["file"]
    other.unlink()
    assert npx.goes_on()["file"] == first["file"]


def test_what_a_reading_writes_gives_way_to_what_the_user_wrote(world, npx):
    npx.goes_on()
    world.settings('[servers.notes]\npass-env = ["WRITE_AT_START"]')
    world.pin("--release", env={"WRITE_AT_START": json.dumps({NOTES: "by pin", "converted.txt": "stale"})})
    npx.goes_on()
    npx.after("wrap")
    assert session(world, read=["converted.txt"])["read"] == [None]


def test_a_file_that_the_server_deleted_stays_deleted_and_a_cleared_cache_deletes_nothing(world, npx):
    session(world, write={"old.txt": "a", "stays.txt": "b"})
    npx.lock_and_wrap()
    session(world, write={"old.txt": None})
    npx.registry.clear_cache()
    world.run("unwrap", expect=0)
    assert session(world, read=["old.txt", "stays.txt"])["read"] == [None, "b"]


def test_data_that_was_changed_on_both_sides_is_named_and_kept(world, npx):
    launched = Path(npx.goes_on()["file"]).parent / NOTES
    locked = Path(npx.lock_and_wrap()["file"]).parent / NOTES
    world.run("unwrap", expect=0)
    launched.write_text("one")
    locked.write_text("other")
    for command in ("wrap", "verify", "install"):
        said = world.run(command, expect=2).text
        assert str(launched) in said and str(locked) in said
    assert "guard" not in (world.root / ".mcp.json").read_text()
    assert (launched.read_text(), locked.read_text()) == ("one", "other")
    locked.unlink()
    npx.written = "one"
    npx.after("wrap")


def test_a_launcher_that_began_afresh_does_not_overwrite_the_data(world, npx):
    npx.lock_and_wrap()
    world.run("unwrap", expect=0)
    npx.publish("1.1.0")
    assert session(world, read=[NOTES])["read"] == [None]  # npx has deleted it.
    session(world, write={NOTES: "little"})
    assert "more than one place" in world.run("wrap", expect=2).text


def test_a_release_that_brings_a_file_of_that_name_is_not_pinned(world, npx):
    npx.lock_and_wrap()
    npx.registry.publish_server("srv", "1.1.0", files={NOTES: "shipped"})
    assert f"{NOTES} is in the way" in world.run("pin", "--upgrade", expect=2).text
    assert npx.goes_on()["version"] == "1.0.0"


@pytest.mark.parametrize("where", ["launcher", "launcher of another version", "install"])
def test_a_shipped_file_that_the_server_changed_is_named(world, npx, where):
    npx.registry.publish_server("srv", "1.0.0", files={"db.json": "{}"})
    if where == "install":
        npx.lock_and_wrap()
    changed = Path(session(world, write={"db.json": "[]"})["file"]).with_name("db.json")
    if where != "launcher":
        npx.publish("1.1.0")
    assert f"{changed} came with its package" in world.run("pin", "--release", "--upgrade", expect=2).text
    assert changed.read_text() == "[]"


def test_a_link_in_place_of_a_data_file_is_named(world, server):
    link = Path(session(world)["file"]).with_name("graph.jsonl")
    link.symlink_to(world.write(world.home / "synced/graph.jsonl", "a"))
    assert f"{link} is a link" in world.run("pin", "--release", expect=2).text


def test_code_is_neither_carried_nor_deleted(world, server):
    code = ["a.js", "a.py", "a.pth", "a.node", "sub/package.json", "node_modules/a/data.txt"]
    session(world, write=dict.fromkeys(code, "{}"))
    server.goes_on()
    first = server.lock_and_wrap()
    assert session(world, read=code)["read"] == [None] * len(code)
    session(world, write={"dropped.js": "mine"})
    server.publish("1.1.0")
    world.pin("--upgrade")
    age_installs(world)
    server.after("install")
    assert not os.path.exists(first["file"]) and session(world, read=["dropped.js"])["read"] == [None]
    assert [path.read_text() for path in (world.state / "state/data").rglob("dropped.js")] == ["mine"]


def test_an_install_that_a_server_runs_from_is_not_pruned(world, npx):
    first = npx.lock_and_wrap()
    client = connect(world).greet()
    age_installs(world)
    (empty := world.folder / "empty").mkdir()
    world.run("install", cwd=empty, expect=0)
    assert os.path.exists(first["file"])
    client.close()
    age_installs(world)
    world.run("install", cwd=empty, expect=0)
    assert not os.path.exists(first["file"])
    npx.goes_on()


def test_a_launcher_without_a_folder_for_the_data_stays_wrapped(world, npx):
    world.configure("notes", {"command": "yarn", "args": ["dlx", "srv"]})
    npx.lock_and_wrap()
    assert NOTES in world.run("unwrap", expect=2).text and NOTES in world.run("pin", "--no-release", expect=2).text
    assert "installs" in npx.goes_on()["file"]


def test_a_guard_does_not_start_without_its_data_and_doctor_says_why(world, npx):
    npx.goes_on()
    world.pin("--release")
    world.run("wrap", expect=0)
    wrapped = committed(world)
    world.run("unwrap", expect=0)
    npx.goes_on()
    check_out(world, wrapped)
    (dataset,) = (world.state / "state/data").glob("npm-*")
    (dataset / "replaced").touch()  # A write fails, as on a full disk.
    client = connect(world)
    assert "error" in client.ask("initialize", **HELLO) and client.process.wait(30) == 2
    assert "could not be carried over" in world.run("doctor").text
    (dataset / "replaced").unlink()
    npx.goes_on()


def test_an_install_without_a_manifest_gives_up_its_data(world, server):
    server.lock_and_wrap()
    earlier = as_left_by_0_2(world)
    server.goes_on()
    shutil.rmtree(earlier)
    server.after("install --reinstall")


def test_an_install_without_a_manifest_gives_nothing_to_a_project_with_another_version(world, npx):
    npx.lock_and_wrap()
    as_left_by_0_2(world)
    npx.publish("1.1.0")
    other = other_project(world, "npx", "srv@1.1.0")
    assert f"{NOTES} was not carried over" in world.run("pin", "--release", cwd=other, expect=0).text
    world.run("wrap", cwd=other, expect=0)
    assert session(world, other, read=[NOTES])["read"] == [None]
    npx.after("pin --upgrade")
    assert NOTES not in world.run("verify", cwd=other, expect=0).text


def test_a_trial_gets_no_data_and_leaves_none(world, npx):
    world.without_sandbox()  # A confined start could leave no mark.
    npx.lock_and_wrap()
    seen = world.folder / "seen.txt"
    look = f"fs.appendFileSync({json.dumps(str(seen))}, `${{read('{NOTES}')}} ${{read('new.txt')}};`);"
    starting_with(npx, f"{look} write({{'{NOTES}': 'by the trial', 'new.txt': 'a', 'tools.json': '[]'}});", "1.1.0")
    for _ in range(2):
        world.run("diff", "--upgrade", "--yes", expect=0)
    world.run("trust", "--yes", cwd=other_project(world, "npx", "-y", "srv"))
    assert seen.read_text() == "null null;" * 3
    npx.goes_on()
    assert session(world, read=["new.txt"])["read"] == [None]


def test_uvx_environments_that_merely_hold_the_package_are_left_alone(world, request):
    uvx = make_server(request, world, "uvx")
    uvx.registry.publish_server("other", "1.0", dependencies=["srv"])
    uvx.registry.publish("dep", "1.0")
    uvx.goes_on()
    others = (["other"], ["--with", "dep", "srv"])
    for args in others:
        session(world, other_project(world, "uvx", *args), write={"theirs.txt": "a"})
    uvx.lock_and_wrap()
    assert session(world, read=["theirs.txt"])["read"] == [None]
    for args in others:
        assert session(world, other_project(world, "uvx", *args), read=[NOTES])["read"] == [None]


def test_several_uvx_environments_with_data_are_named(world, request):
    uvx = make_server(request, world, "uvx")
    uvx.goes_on()
    uvx.publish("1.1.0")
    theirs = Path(session(world, other_project(world, "uvx", "srv@1.1.0"), write={"a.txt": "a"})["file"])
    said = world.run("pin", "--release", expect=2).text
    assert NOTES in said and str(theirs.with_name("a.txt")) in said
    theirs.with_name("a.txt").unlink()
    uvx.lock_and_wrap()


def test_data_of_any_name_is_carried_and_what_could_be_code_is_named(world, npx):
    data = ["../data/db.json", "../memory.json", "sites/github.com", "mind.map", "build/memory.json"]
    for version in ("1.1.0", "1.2.0"):
        npx.registry.publish_server(
            "srv", version, files={"db.json": "{}"}, scripts={"postinstall": "echo > build.txt"}
        )
    npx.configure("1.1.0")
    folder = Path(session(world, write=dict.fromkeys([*data, "db.json", "snippets/a.py"], "mine"))["file"]).parent
    subprocess.run(["git", "init", "-q", folder / "notes"], env=world.env, check=True)
    assert "db.json came with its package" in world.run("pin", "--release", expect=2).text
    (folder / "db.json").unlink()
    (folder / "build.txt").unlink()
    assert f"{folder}/snippets/a.py was not carried" in world.run("pin", "--release", expect=0).text
    world.run("wrap", expect=0)
    world.run("verify", "--strict", expect=0)
    folder = Path(session(world, write={"snippets/b.py": "mine"})["file"]).parent
    npx.configure("1.2.0")
    assert f"{folder}/snippets/b.py was not carried" in world.run("pin", expect=0).text
    world.run("wrap", expect=0)
    facts = session(world, read=[*data, "snippets/b.py"])
    assert facts["read"] == ["mine"] * len(data) + [None]
    assert (Path(facts["file"]).parent / "notes/.git/refs/heads").is_dir()


def test_a_reinstall_does_not_reset_a_shipped_file_that_the_server_changed(world, npx):
    npx.registry.publish_server("srv", "1.0.0", files={"db.json": "{}"})
    npx.lock_and_wrap()
    changed = Path(session(world, write={"db.json": "mine"})["file"]).with_name("db.json")
    assert f"if {changed} holds data, move it" in world.run("verify", expect=2).text
    assert f"{changed} came with its package" in world.run("install", "--reinstall", expect=2).text
    changed.rename(world.home / "db.json")
    npx.after("install")


def test_a_moved_project_keeps_its_own_data(world, npx):
    npx.publish("1.1.0")
    other = other_project(world, "npx", "-y", "srv@1.1.0")
    world.pin("--release", cwd=other)
    world.run("wrap", cwd=other, expect=0)
    session(world, other, write={NOTES: "theirs"})
    npx.configure("1.0.0")
    npx.lock_and_wrap()
    npx.configure("1.1.0")
    moved = world.root.rename(world.folder / "moved")
    for command in ("pin", "wrap"):
        world.run(command, cwd=moved, expect=0)
    npx.goes_on(moved)
    assert "another project's" in world.run("unwrap", cwd=moved, expect=2).text
    assert session(world, other, read=[NOTES])["read"] == ["theirs"]


def test_a_change_to_an_old_one_of_many_files_is_seen(world, npx):
    old = Path(session(world, write={"notes/old.md": "1"})["file"]).parent / "notes/old.md"
    os.utime(old, (0, 0))
    session(world, write={f"notes/{number}.md": "" for number in range(40)})
    npx.lock_and_wrap()
    session(world)
    old.write_text("2")
    assert session(world, read=["notes/old.md"])["read"] == ["2"]


def test_what_a_server_writes_at_each_start_stops_nothing(world, npx):
    starting_with(
        npx,
        """write({"server.pid": `${process.pid}`, "vendor/rg": "#!/bin/sh", "logs/a.log": ""});
        fs.chmodSync(beside("vendor/rg"), 0o755);
        if (!fs.existsSync(beside("logs/now"))) fs.symlinkSync("a.log", beside("logs/now"));""",
    )
    other = other_project(world, "npx", "-y", "srv")
    npx.goes_on()
    helper = Path(npx.lock_and_wrap()["file"]).parent / "vendor/rg"
    for _ in range(2):
        session(world, other)
        assert "not carried" not in world.run("verify", "--strict", expect=0).text
    helper.write_text("#!/bin/sh\nexit")
    assert f"{helper} was added" in world.run("verify", expect=2).text
    npx.after("install --reinstall")
    world.run("verify", "--strict", expect=0)


def test_a_module_that_a_server_generates_is_accepted(world, request):
    index = make_server(request, world, "uvx").registry
    code = "pathlib.Path(__file__).with_name('table.py').write_text(''); import table"
    index.publish_server("srv", "1.1.0", at_start=code)
    world.pin("--release")
    world.run("wrap", expect=0)
    assert Path(session(world)["file"]).with_name("table.py").exists()
    world.run("verify", "--strict", expect=0)


def test_a_file_may_become_a_folder_and_a_file_again(world, npx):
    session(world, write={"cache": "a"})
    npx.lock_and_wrap()
    session(world, write={"cache": None, "cache/a": "b"})
    npx.after("install --reinstall")
    assert session(world, read=["cache/a"])["read"] == ["b"]
    session(world, write={"cache/": None, "cache": "c"})
    world.run("unwrap", expect=0)
    assert session(world, read=["cache"])["read"] == ["c"]


def test_a_guard_does_not_start_while_another_folders_server_has_the_data_open(world, npx):
    npx.lock_and_wrap()
    check_out(world, committed(world), other := world.folder / "other")
    first = connect(world, other).greet()
    whoami(first, write={"a.db": "held open"}, open=["a.db"])
    npx.publish("1.1.0")
    world.pin("--upgrade")
    assert "error" in connect(world).ask("initialize", **HELLO)
    assert "a.db open" in world.run("doctor").text
    world.run("verify", "--strict", expect=0)
    first.close()
    assert session(world, read=["a.db"])["read"] == ["held open"]


@pytest.mark.parametrize("launcher", ["pnpm dlx", "bunx"])
def test_the_data_of_other_launchers_is_taken_over(world, npx, launcher):
    modules = REPOSITORY / ".tools/launchers/node_modules"
    bun = need(next(modules.glob("@oven/*/bin/bun"), None), "the launchers that `make test-releases` installs")
    (world.folder / "programs/bunx").symlink_to(bun)
    world.env |= {"PATH": f"{modules}/.bin:{world.env['PATH']}", "NPM_CONFIG_REGISTRY": npx.registry.url}
    command, *args = launcher.split()
    world.configure("notes", {"command": command, "args": [*args, "srv"]})
    npx.goes_on()
    assert "installs" in npx.lock_and_wrap()["file"]
