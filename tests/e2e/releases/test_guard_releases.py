"""The guard runs exactly the locked tree. The real npm installs it from a loopback registry."""

import os
import signal
from pathlib import Path

import psutil
import pytest
from support.client import GATE_SHUT, HELLO, code_of
from support.npm_registry import STARTS_FILE, WHOAMI
from support.releases import session, versions, whoami
from support.world import eventually, is_running


@pytest.fixture(scope="module")
def pinned_files():
    """Each test's registry serves the same bytes, so one `pin` does for all."""
    return {}


@pytest.fixture
def locked(world, npm_project, pinned_files):
    """Locked and wrapped elsewhere. Newer releases have come out since."""
    # The lock is shared among tests, so the launch must hold no path of this one's.
    world.configure("notes", npm_project.entry("srv", "--flag", "a b") | {"env": {STARTS_FILE: "../starts.jsonl"}})
    if not pinned_files:
        world.pin("--release")
        pinned_files |= npm_project.committed
    for name, data in pinned_files.items():
        world.write(name, data)
    world.run("wrap", expect=0)
    npm_project.publish("1.1.0", tools=[{**WHOAMI, "description": "New."}])
    npm_project.registry.publish("dep", "1.1.0")
    npm_project.on_fresh_machine()
    return npm_project


def stalled(project):
    project.registry.stall()
    client = project.client()
    client.begin("initialize", **HELLO)
    eventually(lambda: project.registry.downloads)
    return client


def installers(world):
    def is_ours(process):
        return "mcplock.guard.background" in (process.info["cmdline"] or ()) and process.info["cwd"] == str(world.root)

    return list(filter(is_ours, psutil.process_iter(["cmdline", "cwd"])))


def test_a_fresh_machine_runs_the_locked_tree_and_then_needs_no_network(world, locked):
    client = locked.client("--strict").greet()
    facts = whoami(client)
    assert versions(facts) == ("1.0.0", "1.0.0")
    assert (facts["argv"], facts["cwd"]) == (["--flag", "a b"], str(world.root))
    assert client.close() == 0 and "installing npm:srv 1.0.0" in client.stderr
    assert world.events()[-1]["release"]["version"] == "1.0.0"

    locked.registry.stop()
    locked.registry.clear_cache()
    again = locked.client().greet()
    assert whoami(again)["file"] == facts["file"]
    assert again.close() == 0 and not again.stderr


def test_other_bytes_under_the_same_version_never_run(world, locked):
    locked.registry.tamper("dep", "1.0.0")
    client = locked.client()
    assert "error" in client.ask("initialize", **HELLO)
    assert client.process.wait(30) == 2 and "bytes" in client.stderr
    assert not locked.starts and not list(locked.installs.glob("*/ready"))


def test_ten_guards_make_one_install(world, locked):
    clients = [locked.client() for _ in range(10)]
    assert len({whoami(client.greet())["file"] for client in clients}) == 1
    assert len(locked.registry.downloads) == 2 and len(world.events("mcp_release_install")) == 1
    (event,) = world.events("mcp_release_install")
    assert event["project"] == str(world.root) and "client" in event


@pytest.mark.parametrize("ending", ["input closed", "tree killed"])
def test_an_install_outlasts_the_clients_patience(world, locked, ending):
    client = stalled(locked)
    if ending == "input closed":
        client.close()
    else:
        for process in (*psutil.Process(client.process.pid).children(recursive=True), client.process):
            process.kill()
        client.process.wait(30)
    assert "the install still finishes" in client.stderr
    locked.registry.release()
    assert "`notes` is installed now" in eventually(lambda: world.notifications)[0]
    assert not locked.starts
    locked.registry.stop()
    assert versions(whoami(locked.client().greet())) == ("1.0.0", "1.0.0")


def test_a_killed_install_leaves_nothing_that_is_trusted(world, locked):
    client = stalled(locked)
    client.process.kill()
    (installer,) = installers(world)
    npm = installer.children(recursive=True)
    os.kill(installer.pid, signal.SIGKILL)
    locked.registry.release()  # Its npm goes on, and fills the folder.
    eventually(lambda: not any(is_running(process.pid) for process in npm))
    (left,) = locked.installs.glob("*/*/node_modules")
    assert not whoami(locked.client().greet())["file"].startswith(str(left))
    assert not left.exists()


def test_a_server_revoked_during_its_install_is_not_started(world, locked):
    client = stalled(locked)
    world.run("revoke", "notes", expect=0)
    eventually(lambda: client.replies(1))
    eventually(lambda: not installers(world))
    assert client.close() == 3 and not locked.starts
    world.run("revoke", "--undo", "notes", expect=0)
    assert "could not be started" not in world.run("doctor").text


@pytest.mark.parametrize("guard", ["running", "gone"])
@pytest.mark.parametrize("ban", ["revoke", "deny"])
def test_a_ban_ends_the_script_of_a_background_install(world, npm_project, ban, guard):
    def pid():
        return "".join(file.read_text() for file in npm_project.installs.glob("*/*/node_modules/dep/pid"))

    script = 'if [ -n "$npm_config_slow" ]; then echo $$ > pid; exec sleep 600; fi'
    npm_project.registry.publish("dep", "1.0.0", scripts={"postinstall": script})
    world.pin("--release", "--allow-scripts", "dep")
    world.run("wrap", expect=0)
    npm_project.on_fresh_machine()
    world.write(".npmrc", "slow=yes\n")
    client = npm_project.client()
    client.begin("initialize", **HELLO)
    running = int(eventually(pid))
    if guard == "gone":
        client.process.kill()
    if ban == "revoke":
        world.run("revoke", "notes", expect=0)
    else:
        world.settings('deny = ["npm:dep"]')
    eventually(lambda: not is_running(running) and not installers(world))
    assert not list(npm_project.installs.glob("*/*/node_modules")) and not npm_project.starts
    assert not any("install" in notice for notice in world.notifications)


@pytest.mark.parametrize("fault", ["exec bit", "interpreter", "crash"])
def test_a_release_that_fails_at_its_start_is_reported_until_it_has_started(world, locked, fault):
    program = Path(session(world)["file"])
    text = program.read_text()
    world.run("doctor", expect=0)
    if fault == "exec bit":
        program.chmod(0o644)
    else:
        program.write_text("#!/absent/node\n" if fault == "interpreter" else "#!/usr/bin/env node\nthrow 1")
    client = locked.client()
    client.begin("initialize", **HELLO)
    assert client.process.wait(30)
    report = world.run("doctor")
    assert report.code and "could not be started by a guard" in report.text

    program.write_text(text)
    program.chmod(0o755)
    session(world)
    world.run("doctor", expect=0)


def test_a_client_that_leaves_before_the_answer_is_no_failed_start(world, locked):
    world.run("install", expect=0)
    assert locked.client().close() == 0
    assert "could not be started" not in world.run("doctor", expect=0).text


def test_the_lock_may_get_another_release_while_the_client_waits_for_an_install(world, locked):
    old = locked.committed
    world.pin("--upgrade")
    new = locked.committed
    for name, data in old.items():
        world.write(name, data)
    locked.registry.requests.clear()
    client = stalled(locked)
    for name, data in reversed(new.items()):  # The lock comes last.
        world.write(name, data)
    assert "result" in eventually(lambda: client.replies(1))[0]
    locked.registry.release()
    eventually(lambda: "installed npm:srv 1.0.0" in client.stderr)
    assert whoami(client)["version"] == "1.1.0" and {start["version"] for start in locked.starts} == {"1.1.0"}


def test_an_interrupted_install_does_not_keep_the_projects_npmrc(world, locked):
    world.write(".npmrc", "//example.test/:_authToken=s3cret\n")
    locked.registry.stall()
    process = world.start("install")
    eventually(lambda: locked.registry.downloads)
    assert list(locked.installs.rglob(".npmrc"))
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=60)
    assert process.returncode == 130
    assert not list(locked.installs.rglob(".npmrc"))


def test_a_running_guard_follows_the_lock_and_never_falls_back_to_the_launcher(world, locked):
    client = locked.client("--strict").greet()
    first = whoami(client)
    world.pin("--upgrade")
    eventually(lambda: client.heard("notifications/tools/list_changed"))
    assert client.tools()[0]["description"] == "New."
    second = whoami(client)
    assert versions(second) == ("1.1.0", "1.1.0") and not is_running(first["pid"])
    assert {event["outcome"] for event in world.events() if event["command"] == "guard"} == {"pass"}

    world.pin("--no-release")
    assert whoami(client)["pid"] == second["pid"]


def test_a_command_that_names_another_version_is_not_the_locked_one(world, locked):
    config = world.root / ".mcp.json"
    config.write_text(config.read_text().replace('"srv"', '"srv@1.1.0"'))
    for flags in ((), ("--strict",)):
        client = locked.client(*flags)
        refusal = client.ask("initialize", **HELLO)
        assert code_of(refusal) == GATE_SHUT and "it is not what was approved" in refusal["error"]["message"]
        assert client.close() == 1 and not locked.starts and not locked.registry.requests
        assert (world.events()[-1]["outcome"], world.events()[-1]["reason"]) == ("fail", "new-launch")
    assert not locked.installs.exists()
