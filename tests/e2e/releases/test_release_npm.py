"""The real npm against a loopback registry."""

import json
import os
import pickle
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from support.npm_manager import failure, versions, whoami
from support.npm_registry import integrity_of
from support.world import need

from mcplock.core.release import NotLockableError, tree_digest
from mcplock.releases.manager import Resolution
from mcplock.releases.managers import tree_of
from mcplock.releases.npm.lock import LOCK, MANIFEST

HOUR = timedelta(hours=1)


def edited(tree, edit):
    """As a pull request could. The reader must still accept it."""
    lock = json.loads(tree.files[LOCK])
    edit(lock["packages"])
    files = {**tree.files, LOCK: json.dumps(lock)}
    return tree_of(tree.release._replace(tree=tree_digest(files)), files)


def test_the_locked_tree_runs_after_newer_releases_as_npx_would_start_it(npm, npm_registry, world):
    npm_registry.publish("dep", "1.0.0")
    npm_registry.publish("tagged", "1.0.0")
    dependencies = {"dep": "^1", "alias": "npm:dep@^1", "tagged": "latest"}
    npm_registry.publish_server("@a/srv", "1.0.0", dependencies=dependencies, optional={"unpublished": "1"})
    command = "npx -y --node-options=--no-warnings @a/srv --flag $HOME"
    tree, through_npx = npm.resolve(command), whoami(npm.target(command))
    assert versions(tree) == ["@a/srv@1.0.0", "dep@1.0.0", "tagged@1.0.0"]
    assert npm.resolve("npx @a/srv@latest") == tree == tree_of(tree.release, tree.files)
    assert "127.0.0.1" not in str(tree.files)

    for name in ("dep", "tagged", "unpublished"):
        npm_registry.publish(name, "1.1.0")
    npm_registry.publish_server("@a/srv", "2.0.0")
    npm_registry.clear_cache()
    manager, folder = npm.manager(command), npm.install(tree, command)
    assert datetime.now(UTC) - manager.published("@a/srv", "1.0.0") > timedelta(days=29)
    npm_registry.stop()
    locked = whoami(manager.locked_target(tree, folder))
    for fact in ("version", "dependencies", "argv", "cwd"):
        assert locked[fact] == through_npx[fact]
    assert locked["env"].pop("PATH").startswith(f"{folder}/node_modules/.bin:{world.env['PATH']}:{world.root}/node_m")
    assert locked["env"].items() <= through_npx["env"].items()
    only_npx = {name for name in through_npx["env"].keys() - locked["env"].keys() if not name.startswith("npm_")}
    assert only_npx <= {"PATH", "COLOR", "EDITOR", "NODE", "_", "SHLVL"}

    assert manager.runtime(tree).removeprefix("node").isdigit()
    assert manager.is_usable(tree, folder)
    (folder / "node_modules/@a/srv/index.js").unlink()
    assert not manager.is_usable(tree, folder)
    # The cache is warm, and npm would answer from it.
    npm.managers.clear()
    assert failure(npm.resolve, command).message == "its registry cannot be reached"


def test_other_bytes_under_the_same_version_are_refused(npm, npm_registry):
    for each in ("tagged", "optional", "sha1"):
        npm_registry.publish(each, "1.0.0")
    npm_registry.publish_server(
        "srv", "1.0.0", dependencies={"tagged": "latest", "sha1": "1"}, optional={"optional": "1"}, tag="next"
    )
    tree = npm.resolve("npx srv@next")
    for name in ("srv", "tagged", "optional", "sha1"):
        honest = npm_registry.packages[name]["1.0.0"]
        npm_registry.tamper(name, "1.0.0")
        if name == "sha1":
            other = npm_registry.packages[name]["1.0.0"]
            other.listed["dist"] = {"integrity": integrity_of(other.tarball, "sha1")}
        npm_registry.clear_cache()
        assert "other bytes" in failure(npm.install, tree, "npx srv@next").message, name
        npm_registry.packages[name]["1.0.0"] = honest


def test_an_optional_package_may_be_absent_only_if_it_is_not_for_this_machine(npm, npm_registry):
    npm_registry.publish("helper", "1.0.0")
    npm_registry.publish("other-os", "1.0.0", os=["aix"], dependencies={"helper": "1"})
    npm_registry.publish("needs-other-os", "1.0.0", dependencies={"other-os": "1"})
    npm_registry.publish("future", "1.0.0", engines={"node": ">=999"})
    npm_registry.publish("here", "1.0.0", os=["!aix"])
    npm_registry.publish_server("srv", "1.0.0", optional=dict.fromkeys(["needs-other-os", "future", "here"], "1"))
    npm_registry.refused["/here"] = 503
    assert failure(npm.resolve).message == "its registry cannot be reached"
    npm_registry.refused = {npm_registry.tarball_path("here", "1.0.0"): 403}
    tree = npm.resolve()
    assert len(tree.packages) == 6
    assert failure(npm.install, tree).message == "its registry refused access"
    npm_registry.refused = {}
    assert npm.run(tree)["dependencies"] == {"needs-other-os": None, "future": None, "here": "1.0.0"}


FULL_DISK = """
import pickle, subprocess, sys
from mcplock.core.release import ReleaseError
from mcplock.releases.managers import manager_for
target, tree, folder = pickle.load(sys.stdin.buffer)
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "none", folder], check=True)
try:
    manager_for(target, folder).install(tree, folder)
except ReleaseError as error:
    print(error.message)
"""


def test_a_full_disk_fails_the_install(npm, npm_registry, world):
    unshare = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    npm_registry.publish("big", "1.0.0", files={"data": bytes(1 << 20)})
    npm_registry.publish_server("srv", "1.0.0", optional={"big": "1"})
    (folder := world.folder / "small").mkdir()
    job = pickle.dumps((npm.target(), npm.resolve(), folder))
    done = subprocess.run([*unshare, sys.executable, "-c", FULL_DISK], input=job, capture_output=True)
    assert done.stdout == b"the disk is full\n", done.stderr


def test_only_the_allowed_packages_scripts_run(npm, npm_registry, world):
    log = '"$npm_config_local_prefix/scripts.txt"'

    def scripts(name, *events):
        return {event: f"echo {name}:{event} >> {log}" for event in events or ["postinstall"]}

    inner = {"name": "good", "version": "1.0.0", "scripts": scripts("bundled")}
    npm_registry.publish("evil", "1.0.0", scripts=scripts("evil"))
    npm_registry.publish("evil", "2.0.0", scripts=scripts("evil"))
    npm_registry.publish("poser", "1.0.0", dependencies={"good": "npm:evil@1.0.0"})
    npm_registry.publish(
        "good",
        "1.0.0",
        scripts=scripts("good", "preinstall", "install", "postinstall", "prepare"),
        dependencies={"evil": "2", "inner": "*"},
        bundleDependencies=["inner"],
        files={"node_modules/inner/package.json": json.dumps(inner)},
    )
    npm_registry.publish("@a/gyp", "1.0.0", files={"binding.gyp": "{}"}, listed={"hasInstallScript": True})
    npm_registry.publish("broken", "1.0.0", scripts={"install": "echo no compiler >&2; exit 3"})
    dependencies = {"good": "1", "evil": "1", "poser": "1", "renamed": "npm:@a/gyp@1", "broken": "1"}
    # This node-gyp comes first on a script's PATH, so nothing is compiled or downloaded.
    npm_registry.publish("node-gyp", "1.0.0", bin={"node-gyp": "a"}, files={"a": f"#!/bin/sh\necho gyp:$1 >> {log}"})
    npm_registry.publish_server("srv", "1.0.0", dependencies=dependencies | {"node-gyp": "1"}, scripts=scripts("srv"))

    tree = npm.resolve()
    assert tree.with_scripts == {"srv", "good", "evil", "@a/gyp", "broken"}
    assert not (npm.install(tree) / "scripts.txt").exists()
    world.write(".npmrc", "ignore-scripts=true\nstrict-allow-scripts=true\nallow-scripts=evil\n")
    ran = npm.install(tree.allowing(frozenset({"good", "@a/gyp"}))) / "scripts.txt"
    assert sorted(ran.read_text().split()) == ["good:install", "good:postinstall", "good:preinstall", "gyp:rebuild"]
    error = failure(npm.install, tree.allowing(frozenset({"broken"})))
    assert "install script" in error.message and "no compiler" in str(error.quoted)


def test_bundles_and_shrinkwraps_are_locked_like_the_rest(npm, npm_registry):
    for name in ("pinned", "unhashed", "tool", "stranger"):
        npm_registry.publish(name, "1.0.0")

    def entry(name, **more):
        address = npm_registry.url + npm_registry.tarball_path(name, "1.0.0")[1:]
        return {"version": "1.0.0", "resolved": address, **more}

    needs = {"pinned": "^1", "unhashed": "^1"}
    own_lock = {
        "": {"name": "wrapped", "dependencies": needs, "devDependencies": {"tool": "1"}},
        "node_modules/pinned": entry(
            "pinned", integrity=integrity_of(npm_registry.packages["pinned"]["1.0.0"].tarball)
        ),
        "node_modules/unhashed": entry("unhashed"),
        "node_modules/tool": entry("tool", dev=True),
    }
    shrinkwrap = {"npm-shrinkwrap.json": json.dumps({"lockfileVersion": 3, "packages": own_lock})}
    npm_registry.publish("wrapped", "1.0.0", dependencies=needs, files=shrinkwrap)
    npm_registry.publish("pinned", "1.1.0")
    packed = {"inner": {"dependencies": {"deeper": "*"}}, "deeper": {}, "forgotten": {}}
    files = {
        f"node_modules/{name}/package.json": json.dumps({"name": name, "version": "3.0.0", **more})
        for name, more in packed.items()
    }
    npm_registry.publish_server(
        "srv",
        "1.0.0",
        dependencies={"wrapped": "1", "inner": "3"},
        bundleDependencies=["inner"],
        files=files | {"node_modules/inner/index.js": ""},
    )
    tree = npm.resolve()
    assert versions(tree) == [
        "deeper@3.0.0",
        "inner@3.0.0",
        # npm 12 passes over a package's own lock, and so does its npx.
        "pinned@1.1.0" if int(subprocess.check_output(["npm", "--version"]).split(b".")[0]) >= 12 else "pinned@1.0.0",
        "srv@1.0.0",
        "unhashed@1.0.0",
        "wrapped@1.0.0",
    ]
    assert "127.0.0.1" not in str(tree.files)
    assert npm.run(tree)["dependencies"] == {"wrapped": "1.0.0", "inner": "3.0.0"}

    def claim_a_bundle(entries):
        inside = "node_modules/srv/node_modules"
        entries[f"{inside}/inner"]["dependencies"]["absent"] = "*"
        entries[f"{inside}/absent"] = {"version": "1.0.0", "inBundle": True, "dependencies": {"stranger": "*"}}
        entries[f"{inside}/absent/node_modules/stranger"] = {"version": "1.0.0", "inBundle": True}

    failure(npm.install, edited(tree, claim_a_bundle))
    assert npm_registry.tarball_path("stranger", "1.0.0") not in npm_registry.downloads
    npm_registry.tamper("unhashed", "1.0.0")
    npm_registry.clear_cache()
    assert "other bytes" in failure(npm.install, tree).message


def test_the_users_settings_reach_the_registry_and_bend_nothing(npm, npm_registry, world):
    npm_registry.publish("peer", "1.0.0")
    npm_registry.publish("optional", "1.0.0", os=["!aix"], dependencies={"peer": "1"})
    npm_registry.publish_server(
        "srv", "1.0.0", peerDependencies={"peer": "1"}, optional={"optional": "1"}, engines={"node": ">=999"}
    )
    plain = npm.resolve()
    npm_registry.token = "s3cret"
    npm_registry.clear_cache()
    assert failure(npm.resolve).message == "its registry refused access"

    del world.env["npm_config_registry"]
    npm_registry.userconfig.write_text(f"registry={npm_registry.url}wrong/\n")
    odd = """
        package-lock=false save=false omit[]=optional omit[]=peer optional=false dry-run=true lockfile-version=1
        legacy-peer-deps=true install-strategy=linked global-style=true bin-links=false engine-strict=true os=aix
        package-lock-only=true loglevel=silent location=global omit-lockfile-registry-resolved=false
    """
    world.write("package.json", {"workspaces": ["part"]})
    world.write("part/package.json", {"name": "part"})
    world.write(".npmrc", "\n".join([f"registry={npm_registry.url}", npm_registry.login, *odd.split()]))
    npm.world.root /= "part"
    assert npm.resolve(NPM_CONFIG_GLOBAL="true", npm_config_allow_scripts="srv") == plain
    folder = npm.install(plain, npm_config_before="2001-01-01")
    assert whoami(npm.manager().locked_target(plain, folder))["dependencies"] == {"optional": "1.0.0"}
    assert sorted(os.listdir(folder)) == ["node_modules", LOCK, MANIFEST]
    assert (folder / "node_modules/peer").exists()


def test_young_releases_are_passed_over_unless_named_exactly(npm, npm_registry):
    for name in ("loose", "tight", "below"):
        npm_registry.publish(name, "1.0.0")
    npm_registry.publish("loose", "1.1.0", age=4 * HOUR)
    npm_registry.publish("below", "1.1.0", age=4 * HOUR)
    npm_registry.publish("tight", "2.0.0", age=3 * HOUR, dependencies={"below": "^1"})
    npm_registry.publish("tight", "2.1.0", age=HOUR / 2)
    npm_registry.publish("binary", "2.0.0", age=1.9 * HOUR)
    npm_registry.publish_server("srv", "1.0.0", dependencies={"loose": "^1"})
    needs = {"dependencies": {"loose": "^1", "tight": "^2"}, "optional": {"binary": "2.0.0"}}
    npm_registry.publish_server("srv", "2.0.0", age=2 * HOUR, **needs)
    day = 24 * HOUR
    assert versions(npm.resolve(age=day, npm_config_min_release_age_exclude="loose")) == ["loose@1.0.0", "srv@1.0.0"]
    assert versions(npm.resolve(age=HOUR, npm_config_before=str(datetime.now(UTC) - 2 * day)[:10]))[-1] == "srv@1.0.0"
    exact = npm.resolve("npx srv@2.0.0", age=day)
    assert versions(exact) == ["below@1.0.0", "binary@2.0.0", "loose@1.0.0", "srv@2.0.0", "tight@2.0.0"]
    assert npm.run(exact)["dependencies"] == {"loose": "1.0.0", "tight": "2.0.0", "binary": "2.0.0"}
    assert "`min-age`" in failure(npm.resolve, "npx srv@2", age=day).message
    assert "does not have a version" in failure(npm.resolve, "npx srv@3", age=day).message


def test_a_kept_tree_moves_as_little_as_the_launch_allows(npm, npm_registry):
    npm_registry.publish("dep", "1.0.0")
    npm_registry.publish_server("srv", "1.0.0", dependencies={"dep": "^1"})
    old = npm.resolve()
    npm_registry.publish("dep", "1.1.0")
    npm_registry.publish_server("srv", "1.1.0", dependencies={"dep": "^1"})
    npm_registry.publish_server("srv", "2.0.0-rc.1", dependencies={"dep": "^1"}, tag="next")
    assert npm.resolve("npx srv@latest", keep=old) == old
    assert versions(npm.resolve("npx srv@next", keep=old)) == ["dep@1.0.0", "srv@2.0.0-rc.1"]


def test_the_lock_cannot_name_another_file_as_the_executable(npm, npm_registry):
    npm_registry.publish_server("srv", "1.0.0", bin="./index.js", files={"other.js": ""})
    tree = npm.resolve()
    npm.install(tree)
    changed = edited(tree, lambda entries: entries["node_modules/srv"].update(bin={"srv": "other.js"}))
    assert "another executable" in failure(npm.install, changed).message


def test_a_locked_version_outside_the_range_is_not_installed(npm, npm_registry):
    npm_registry.publish_server("srv", "1.0.0")
    npm_registry.publish_server("srv", "2.0.0")
    tree = npm.resolve()
    files = {name: text.replace('"*"', '"^1"') for name, text in tree.files.items()}
    assert "does not accept" in failure(npm.install, tree_of(tree.release, files), "npx srv@^1").message


def test_the_named_executable_is_started_if_the_tree_has_it(npm, npm_registry, world):
    npm_registry.publish("a-rival", "1.0.0", bin={"two": "index.js"})
    bins = {"one": "tools.json", "two": "index.js"}
    npm_registry.publish_server("srv", "1.0.0", bin=bins, dependencies={"a-rival": "1"})
    npm_registry.publish("extra", "1.0.0")
    assert "no executable" in failure(npm.resolve).message
    tree = npm.resolve("pnpm dlx --package srv --package extra two")
    folder = npm.install(tree, "npx -p srv -p extra two")
    assert whoami(npm.manager("npx -p srv -p extra two x").locked_target(tree, folder))["argv"] == ["x"]
    for other in ("env two", "node own.js", "three"):
        assert not npm.manager(f"npx -p srv -p extra {other}").admits(tree)
    with pytest.raises(NotLockableError, match="none of its packages"):
        npm.resolve("npx -p srv node own.js")


@pytest.mark.parametrize(
    ("command", "file", "content", "why"),
    [
        ("npx srv", "node_modules/.bin/srv", "", "node_modules"),
        ("npx @a/srv@1.0.0", "node_modules/@a/srv/package.json", {"version": "1.0.0"}, "node_modules"),
        ("npx srv", "package.json", {"name": "mine", "bin": {"srv": "a.js"}}, "in the project"),
        ("npx srv", "global/bin/srv", "", "globally"),
        ("bunx srv", "bunfig.toml", '[install.scopes]\na = "x"', "bunfig.toml"),
        ("yarn dlx srv", ".yarnrc.yml", "npmScopes:\n  a:\n    npmRegistryServer: x", ".yarnrc.yml"),
    ],
)
def test_the_registrys_package_is_not_locked_in_place_of_another(npm, world, command, file, content, why):
    world.write(file, content)
    with pytest.raises(NotLockableError, match=why):
        npm.resolve(command, npm_config_prefix=str(world.root / "global"))
    assert not npm.registry.requests


def test_what_cannot_be_locked_or_installed_is_named(npm, npm_registry, world):
    npm_registry.publish("dep", "1.0.0")
    npm_registry.publish_server("url", "1.0.0", dependencies={"dep": f"{npm_registry.url}dep/-/dep-1.0.0.tgz"})
    with pytest.raises(NotLockableError, match="a URL"):
        npm.resolve("npx url")
    npm_registry.publish_server("weak", "1.0.0", listed={"dist": {"integrity": None}})
    assert "no SHA-512 or SHA-1 hash for `weak`" in failure(npm.resolve, "npx weak").message
    npm_registry.publish_server("aix", "1.0.0", os=["aix"])
    assert "this platform" in failure(npm.resolve, "npx aix").message
    assert "does not have a package" in failure(npm.resolve, "npx absent").message
    nowhere = npm.manager("bunx srv", PATH=str(world.home))
    assert "npm was not found" in failure(nowhere.resolve, Resolution()).message
    assert "`node` was not found" in failure(nowhere.runtime, None).message


def test_the_npm_beside_the_launcher_is_used_with_its_flags_and_global_settings(npm, npm_registry, world):
    npm_registry.publish_server("srv", "1.0.0")
    real = need(shutil.which("npm"), "npm")
    world.write("own/npm", f'#!/bin/sh\necho "$1" >> "$0.log"\nexec "{real}" "$@"\n').chmod(0o755)
    # npm does not list a path that holds a UUID.
    prefix = world.root / "12345678-1234-1234-1234-123456789abc"
    npm_registry.token = "s3cret"
    world.write(prefix / "etc/npmrc", f"registry={npm_registry.url}wrong/\n{npm_registry.login}")
    del world.env["npm_config_registry"], world.env["npm_config_globalconfig"]
    tree = npm.resolve(f"own/npx --registry {npm_registry.url} srv", npm_config_prefix=str(prefix))
    assert tree.release.version == "1.0.0"
    assert "install" in (world.root / "own/npm.log").read_text()


def test_an_archive_tells_the_strong_hash_and_the_scripts_that_a_listing_lacks(npm, npm_registry):
    npm_registry.sha1_only = True
    npm_registry.publish("gyp", "1.0.0", files={"binding.gyp": "{}"})
    npm_registry.publish("opted-out", "1.0.0", files={"binding.gyp": "{}"}, gypfile=False)
    npm_registry.publish("unlisted", "1.0.0", scripts={"install": "true"}, listed={"scripts": {}})
    needs = dict.fromkeys(["gyp", "opted-out", "unlisted"], "1")
    npm_registry.publish_server("srv", "1.0.0", dependencies=needs, files={"test/binding.gyp": "{}"})
    tree = npm.resolve()
    assert tree.scripts_off == {"gyp", "unlisted"}
    for package in tree.packages:
        assert package.hashes == {integrity_of(npm_registry.packages[package.name]["1.0.0"].tarball)}
    assert npm.resolve(keep=tree) == tree
    npm_registry.tamper("gyp", "1.0.0")
    npm_registry.clear_cache()
    assert "other bytes" in failure(npm.install, tree).message


def test_a_young_version_gives_way_to_one_of_its_own_channel(npm, npm_registry):
    npm_registry.publish_server("srv", "1.0.0")
    npm_registry.publish_server("srv", "1.9.0", tag="edge")
    npm_registry.publish_server("srv", "1.1.0", age=HOUR)
    npm_registry.publish_server("srv", "2.0.0-beta.9", tag=None)
    npm_registry.publish_server("srv", "2.0.0-beta.10", tag="beta", age=HOUR)
    for request, version in (("^1", "1.0.0"), ("beta", "2.0.0-beta.9")):
        assert npm.resolve(f"npx srv@{request}", age=24 * HOUR).release.version == version


def test_the_projects_own_version_is_locked_where_npx_would_take_it(npm, npm_registry, world):
    for version in ("1.0.0", "2.0.0"):
        npm_registry.publish_server("srv", version)
    world.write("package.json", {"dependencies": {"srv": "1.0.0"}})
    for request, version in (("", "1.0.0"), ("@^2", "2.0.0")):
        assert npm.resolve(f"npx srv{request}").release.version == version
    for declared, why in (("workspace:*", "not the registry's"), ("^1", "not installed yet")):
        world.write("package.json", {"dependencies": {"srv": declared}})
        world.write("yarn.lock", "")
        with pytest.raises(NotLockableError, match=why):
            npm.resolve()


def test_pin_says_why_a_server_that_is_pinned_already_gets_no_release(world, npm_project):
    npm_project.registry.publish_server("other", "1.0.0", bin={"srv": "index.js"})
    world.write(".npmrc", "package=other\n")
    world.configure("notes", npm_project.entry("srv"))
    world.pin("--no-release")
    assert "no release to lock: with npm's `package` setting" in world.run("pin", "--release", expect=2).out
