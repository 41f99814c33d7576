"""`pin`, `verify`, `diff`, `outdated` and `install` on releases, with the real npm and a loopback registry."""

import json
import os
import re
import shlex
import shutil
import time
import tomllib
from datetime import timedelta

import pytest
from support.npm_registry import WHOAMI
from support.releases import versions
from support.world import BIN, eventually

from mcplock.core.release import tree_digest

HOUR = timedelta(hours=1)


def hinted(run):
    return shlex.split(run.out.splitlines()[-1])[1:]


def test_a_release_is_locked_kept_and_given_up(world, npm_project):
    world.server("plain", transport="http")
    world.pin()
    first = world.lock.read_bytes()
    pinned = world.pin("--release")
    assert "release: npm:srv 1.0.0 is newly locked; dependencies: 1 added" in pinned.out
    assert "plain has no release to lock" in pinned.out and "run `mcplock wrap notes`" in pinned.out
    assert tomllib.loads(world.lock.read_text())["version"] == 2
    assert npm_project.release == {"package": "npm:srv", "version": "1.0.0", "tree": npm_project.release["tree"]}
    committed = npm_project.committed
    assert set(committed) == {"mcp-tools.lock", *(f"mcp-tools.d/notes/package{end}.json" for end in ("", "-lock"))}
    assert not any(b"127.0.0.1" in data for data in committed.values())

    npm_project.publish("1.1.0")
    npm_project.registry.requests.clear()
    assert "is up to date" in world.pin().out
    assert npm_project.committed == committed and not npm_project.registry.requests

    assert "npm:srv 1.0.0 is no longer locked" in world.pin("--no-release").out
    assert world.lock.read_bytes() == first and not (world.root / "mcp-tools.d").exists()


def test_an_entry_without_its_guard_is_unenforced_in_every_format(world, npm_project):
    world.settings("release = true")
    world.pin()
    warned = world.run("verify", expect=0)
    assert "warning: notes has a locked release" in warned.out and "`mcplock wrap notes`" in warned.out
    report = world.report("verify", "--strict", expect=1).server
    assert (report["reason"], report["release"]["version"]) == ("unenforced", "1.0.0")
    assert world.events()[-1]["release"] == report["release"]
    offline = ("verify", "--strict", "--offline", "--format")
    (result,) = world.run(*offline, "sarif", expect=1).json["runs"][0]["results"]
    assert result["ruleId"] == "mcplock/unenforced"
    assert "::error file=.mcp.json" in world.run(*offline, "github", expect=1).out
    assert "it is not wrapped" in world.run(*offline, "markdown", expect=1).out
    assert "No changes" in world.run("diff", "--exit-code", expect=0).out
    assert "release = true" in world.run("pin", "--no-release", expect=2).out

    world.run("wrap", expect=0)
    assert "Verified 1 server (1 tool, 1 release)" in world.run("verify", "--strict", expect=0).out
    config = world.root / ".mcp.json"
    config.write_text(config.read_text().replace("mcp-tools.lock", "other.lock"))
    for wrong in ("its guard is given another lock", "it is not wrapped"):
        failed = world.run("verify", "--strict", "--offline", expect=1).out
        assert wrong in failed and "`mcplock wrap notes`" in failed
        world.run("wrap", "notes", expect=0)
        world.run("verify", "--strict", "--offline", expect=0)
        config.write_text(re.sub(r'("guard",\s*)"notes"', r'\1"old"', config.read_text()))


def test_a_config_that_names_another_version_never_gets_the_locked_install(world, npm_project):
    world.without_sandbox()  # A confined start could leave no mark.
    npm_project.configure("srv@1.0.0")
    world.pin("--release")
    npm_project.publish("2.0.0")
    npm_project.registry.publish("dep", "1.1.0")
    npm_project.configure("srv@2.0.0")
    npm_project.forget_starts()
    assert world.report("verify", "--strict", expect=1).server["reason"] == "new-launch"
    assert "another package or version" in world.run("install", expect=2).err
    assert world.report("verify", expect=0).server["reason"] == "new-launch"
    assert not npm_project.starts

    review = world.run("diff", "--yes", expect=0)
    assert "npm:srv 1.0.0 -> 2.0.0" in review.out
    world.run(*hinted(review), expect=0)
    assert versions(npm_project.starts[-1]) == ("2.0.0", "1.0.0")  # Only what has to move.

    world.configure("notes", world.server(transport="http", configured=False).entry)
    assert "--no-release" in world.run("pin", expect=2).out
    assert npm_project.release["version"] == "2.0.0"


def test_a_version_in_a_variable_is_held_to_the_release(world, npm_project):
    npm_project.configure("srv@${VERSION}")
    world.pin("--release", env={"VERSION": "1.0.0"})
    world.run("wrap", expect=0)
    assert world.report("verify", "--strict", env={"VERSION": "2.0.0"}).server["reason"] == "new-launch"
    world.run("verify", "--strict", "--offline", expect=0)


def test_an_upgrade_is_found_reviewed_and_approved_exactly(world, npm_project):
    world.without_sandbox()  # A confined start could leave no mark.
    registry = npm_project.registry
    world.pin("--release")
    world.commit("main")
    assert "1 release up to date" in world.run("outdated", "--exit-code", expect=0).out

    registry.publish("dep", "1.1.0")
    registry.publish("extra", "3.0.0", scripts={"postinstall": "exit 1"})
    tools = [{**WHOAMI, "description": "Says what is running now."}]
    npm_project.publish("1.1.0", tools=tools, dependencies={"dep": "^1.0.0", "extra": "*"}, age=timedelta(days=3))
    before = (npm_project.committed, world.audit_log.read_bytes(), npm_project.starts)
    row = world.report("outdated", "--exit-code", expect=1).server
    assert (row["locked"], row["newest"], row["moved"], row["outdated"]) == ("1.0.0", "1.1.0", 2, True)
    assert re.search(r"notes +npm:srv +1.0.0 +1.1.0 +3 days +2 would move", world.run("outdated", expect=0).out)
    assert (npm_project.committed, world.audit_log.read_bytes(), npm_project.starts) == before

    review = world.run("diff", "--upgrade", "--yes", expect=0)
    shown = ("1.0.0 -> 1.1.0", "{+", "extra has a new install script", "1 added (extra), 1 moved")
    assert sorted(shown, key=review.out.index) == list(shown)
    assert npm_project.committed == before[0]

    registry.publish("dep", "1.2.0")  # The tools are the same, and the tree is not.
    assert "not what the token approves" in world.run(*hinted(review), expect=1).out
    assert npm_project.committed == before[0]
    world.run(*hinted(world.run("diff", "--upgrade", "--yes")), expect=0)
    assert versions(npm_project.starts[-1]) == ("1.1.0", "1.2.0")

    npm_project.on_fresh_machine()
    between = world.run("diff", "--base", "main", "--run-base", "--all", expect=0).out
    assert "~ dep 1.0.0 -> 1.2.0" in between and "{+" in between
    assert versions(npm_project.starts[-1]) == ("1.0.0", "1.0.0")


def test_other_bytes_under_the_same_version_run_in_no_upgrade(world, npm_project):
    world.without_sandbox()  # A confined start could leave no mark.
    world.pin("--release")
    world.commit("main")
    npm_project.registry.tamper("dep", "1.0.0")
    npm_project.on_fresh_machine()
    for command in ("verify", "pin", "install"):
        world.run(command, expect=2)
    npm_project.publish("1.1.0")
    for command in ("outdated", "diff --upgrade", "pin --upgrade", "pin --as-of 2100-01-01"):
        assert "other bytes for dep 1.0.0" in world.run(*command.split(), expect=2).text
    assert not npm_project.starts

    shutil.rmtree(npm_project.folder)
    assert "`mcplock diff notes --upgrade`" in world.run("verify", expect=2).out
    world.run(*hinted(world.run("diff", "notes", "--upgrade", "--yes")), expect=0)
    change = world.report("diff", "--base", "main", "--offline").server["releaseChange"]
    assert change["otherBytes"] == ["dep 1.0.0"]


def test_a_bundled_package_follows_the_archive_that_holds_it(world, npm_project):
    def publish(version):
        files = {
            "node_modules/dep/package.json": '{"name": "dep", "version": "1.0.0"}',
            "node_modules/dep/index.js": "",
        }
        npm_project.publish(version, bundleDependencies=["dep"], files=files)

    publish("1.1.0")
    world.pin("--release")
    publish("1.2.0")
    assert "other bytes" not in world.pin("--upgrade").out and npm_project.release["version"] == "1.2.0"


def test_an_upgrade_goes_back_from_a_young_dependency_only_once_that_is_withdrawn(world, npm_project):
    registry = npm_project.registry
    registry.publish("dep", "1.1.0", age=HOUR)
    world.settings('min-age = "0"')
    world.pin("--release")
    world.settings("")
    world.run("outdated", "--exit-code", expect=0)
    assert "is up to date" in world.pin("--upgrade").out

    registry.withdraw("dep", "1.1.0")
    npm_project.on_fresh_machine()
    assert "if it was withdrawn" in world.run("install", expect=2).err
    world.pin("--upgrade")
    assert versions(npm_project.starts[-1]) == ("1.0.0", "1.0.0")


def test_a_release_outlasts_a_new_id_with_other_arguments(world, npm_project):
    world.without_sandbox()  # A confined start could leave no mark.
    world.pin("--release")
    release = npm_project.release
    npm_project.publish("1.1.0")
    world.configure("notes", None)
    npm_project.configure("srv", "--other", name="files")
    honest = npm_project.registry.packages["dep"]["1.0.0"]
    npm_project.registry.tamper("dep", "1.0.0")
    assert "other bytes for dep" in world.run("diff", "--upgrade", expect=2).out
    npm_project.registry.packages["dep"]["1.0.0"] = honest
    assert "renamed from notes" in world.pin().out
    assert world.pinned["files"]["release"] == release
    assert {start["version"] for start in npm_project.starts} == {"1.0.0"}


def test_a_pin_does_not_undo_an_upgrade_that_was_made_meanwhile(world, npm_project):
    world.pin("--release")
    old = npm_project.committed
    npm_project.publish("1.1.0")
    world.pin("--upgrade")
    new = npm_project.committed
    for name, data in old.items():
        world.write(name, data)
    npm_project.on_fresh_machine()
    npm_project.registry.stall()
    slow = world.start("pin")
    eventually(lambda: npm_project.registry.downloads)
    for name, data in new.items():
        world.write(name, data)
    npm_project.registry.release()
    assert b"has changed its release meanwhile" in slow.communicate(timeout=100)[0]
    assert slow.returncode == 2 and npm_project.committed == new


def test_consent_for_one_servers_package_is_none_for_its_namesake(world, npm_project, index):
    npm_project.registry.publish("dep", "1.1.0", scripts={"postinstall": "true"})
    world.env |= index.env
    world.configure("python", {"command": str(BIN / "uvx"), "args": ["srv"]})
    world.pin("--release", "--allow-scripts", "dep")
    assert npm_project.release["scripts"] == ["dep"] and "scripts" not in world.pinned["python"]["release"]
    world.pin("python", "--allow-scripts", "dep")  # For a platform on which it has no wheel.
    world.pin("--upgrade")
    assert world.pinned["python"]["release"]["scripts"] == ["dep"]


def test_a_token_in_a_registrys_address_is_not_quoted(world, npm_project):
    world.pin("--release")
    npm_project.on_fresh_machine()
    failed = world.run("install", expect=2, env={"npm_config_registry": f"{npm_project.registry.url}SEKRETtok123456/"})
    assert "127.0.0.1" in failed.err and "SEKRET" not in failed.text


def test_outdated_names_a_version_that_the_config_does_not_admit(world, npm_project):
    npm_project.configure("srv@1.0.0")
    world.pin("--release")
    npm_project.publish("2.0.0")
    assert "does not admit the latest, 2.0.0" in world.run("outdated", "--exit-code", expect=0).out
    npm_project.registry.stop()
    npm_project.registry.clear_cache()
    assert "registry" in world.report("outdated", expect=2).server["error"]


def test_young_releases_are_passed_over(world, npm_project):
    npm_project.publish("1.1.0", age=48 * HOUR)
    npm_project.publish("1.2.0", age=HOUR)
    world.settings('min-age = "0"')
    world.settings('[servers.notes]\nmin-age = "7d"', user=True)
    world.pin("--release")
    assert npm_project.release["version"] == "1.0.0"
    world.settings("", user=True)
    world.pin("--upgrade")
    assert npm_project.release["version"] == "1.2.0"
    world.settings("")
    world.pin("--upgrade")  # Never backwards.
    assert npm_project.release["version"] == "1.2.0"
    world.pin("--as-of", time.strftime("%Y-%m-%d", time.gmtime(time.time() - 10 * 86400)))
    assert npm_project.release["version"] == "1.0.0"


def test_a_registry_without_dates_will_do_until_an_age_is_asked_for(world, npm_project):
    npm_project.registry.dates = False
    assert "gives no dates" in world.pin("--release").err
    npm_project.configure("srv@1.0.0")  # Other native files, and the same code.
    world.run("outdated", "--exit-code", expect=0)
    world.settings('min-age = "1d"')
    assert "no upload times" in world.run("pin", "--upgrade", expect=2).out


def test_install_scripts_run_only_with_consent(world, npm_project):
    def ran():
        return {mark.parent.name for mark in npm_project.installs.rglob("ran")}

    npm_project.registry.publish("dep", "1.1.0", scripts={"postinstall": "touch ran"})
    npm_project.publish("1.1.0", scripts={"install": "touch ran"})
    pinned = world.pin("--release").out
    assert "may fail without its install scripts" in pinned and "--allow-scripts dep --allow-scripts srv" in pinned
    assert "`nonesuch`" in world.run("pin", "--allow-scripts", "nonesuch", expect=2).err
    assert not ran()
    token = world.report("diff").json["token"]
    lock = world.lock.read_text()
    world.lock.write_text(re.sub(r'(tree = ".*"\n)', r'\1scripts = ["dep"]\n', lock))
    assert "not what the token approves" in world.run("pin", "--expect", token, expect=1).out
    world.lock.write_text(lock)
    world.run(*hinted(world.run("diff", "--allow-scripts", "dep", "--yes")), expect=0)
    assert npm_project.release["scripts"] == ["dep"] and ran() == {"dep"}

    world.lock.unlink()
    world.at_terminal("pin", "--release", answers=[("script of dep?", "n"), ("script of srv?", "y")])
    assert npm_project.release["scripts"] == ["srv"] and "srv" in ran()
    assert "script of" not in world.at_terminal("pin").out


def test_native_files_that_cannot_be_relied_on_start_nothing(world, npm_project):
    world.pin("--release")
    world.run("wrap", expect=0)
    good = npm_project.committed
    for name, data in good.items():
        world.write(name, data.replace(b"\n", b"\r\n"))
    world.run("verify", "--strict", expect=0)

    npm_project.forget_starts()
    native = npm_project.folder / "package-lock.json"
    document = json.loads(native.read_text())
    del document["packages"]["node_modules/dep"]["integrity"]
    native.write_text(json.dumps(document))
    for command in (["verify"], ["verify", "--offline"], ["pin"], ["install"], ["outdated"]):
        assert "do not match `tree`" in world.run(*command, expect=2).text
    assert npm_project.client().process.wait(30) == 2

    files = {path.name: path.read_bytes().decode() for path in npm_project.folder.iterdir()}
    world.lock.write_text(world.lock.read_text().replace(npm_project.release["tree"], tree_digest(files)))
    assert "mcp-tools.d/notes/package-lock.json" in world.run("verify", expect=2).out
    native.unlink()
    assert "package-lock.json is missing" in world.run("verify", expect=2).out
    assert not npm_project.starts
    world.pin("--upgrade")
    assert npm_project.committed == good


def test_native_files_follow_a_renamed_or_dropped_server(world, npm_project):
    world.pin("--release")
    release = npm_project.release
    npm_project.publish("1.1.0")
    world.configure("notes", None)
    npm_project.configure("srv", name="../odd: name")
    world.pin()
    assert world.pinned["../odd: name"]["release"] == release
    (folder,) = (world.root / "mcp-tools.d").iterdir()
    assert folder.name.startswith("odd-name+")
    world.configure("../odd: name", None)
    world.pin()
    assert set(npm_project.committed) == {"mcp-tools.lock"}


def test_a_link_in_the_checkout_leads_no_write_elsewhere(world, npm_project):
    (elsewhere := world.folder / "elsewhere").mkdir()
    (world.root / "mcp-tools.d").mkdir()
    npm_project.folder.symlink_to(elsewhere)
    assert "mcp-tools.d/notes is a link" in world.run("pin", "--release", expect=2).err
    assert not world.lock.exists() and not list(elsewhere.iterdir())


def test_install_needs_no_secret_starts_nothing_and_prunes(world, npm_project):
    npm_project.configure("srv", "${DATABASE_URL}")
    world.pin("--release", env={"DATABASE_URL": "x"})
    npm_project.on_fresh_machine()
    (unused := npm_project.installs / "0123456789ab").mkdir(parents=True)
    (unused / "ready").touch()
    os.utime(unused / "ready", (0, 0))
    assert "Installed notes (npm:srv 1.0.0, 2 packages)" in world.run("install", expect=0).out
    assert not unused.exists() and not npm_project.starts
    assert [event["release"]["package"] for event in world.events("mcp_release_install")] == ["npm:srv"]
    again = world.report("install", expect=0).server
    assert again["ready"] and not again["fetched"]

    (edited,) = npm_project.installs.glob("*/*/node_modules/dep/index.js")
    edited.write_text("edited")
    assert world.report("install", "--reinstall", expect=0).server["fetched"]
    (restored,) = set(npm_project.installs.glob("*/*/node_modules/dep/index.js")) - {edited}
    assert restored.read_text() == "" and edited.exists()  # A server may still be running from the old one.
    shutil.rmtree(restored.parents[1])
    assert world.report("install", expect=0).server["fetched"]

    world.run("revoke", "notes", expect=0)
    assert "notes is denied" in world.run("install", expect=3).err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["pin", "--release", "--no-release"], "does not go with --release"),
        (["pin", "--seen", "--upgrade"], "cannot change a release"),
        (["pin", "--as-of", "yesterday"], "not given a date"),
        (["diff", "--seen", "--upgrade"], "reads the server now"),
        (["outdated", "nonesuch"], "no config names a server"),
    ],
)
def test_flags_that_make_no_sense(world, arguments, cause):
    assert cause in world.run(*arguments, expect=2).err
