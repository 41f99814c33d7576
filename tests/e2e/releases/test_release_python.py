"""The real uv and pip, against an index on loopback."""

import json
import os
import pickle
import re
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from support.client import Client
from support.python_index import seen_by_build
from support.python_machine import PYTHON, refusal, versions, whoami
from support.world import need

from mcplock.core.release import BuildNeededError, NotLockableError
from mcplock.releases.manager import Resolution
from mcplock.releases.pypi.lock import read_locked
from mcplock.releases.resolving import newest

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
NEXT_PYTHON = f"3.{sys.version_info.minor + 1}"


def test_the_locked_tree_runs_as_uvx_ran_it(machine, index):
    (machine.project / "sub").mkdir()
    command = "uvx -q --directory sub --from Srv srv -- --flag a"
    launched, tree = whoami(machine.target(command)), machine.resolve(command)
    assert machine.resolve(command) == tree
    index.publish("dep", "2.0")
    index.publish_server("srv", "2.0", dependencies=["dep"])
    locked = machine.start(tree, command)
    launched["env"].pop("PWD")  # From the shell that starts a script of uvx.
    for each in (launched, locked):
        assert each["env"].pop("PATH") == f"{Path(each.pop('program')).parent}{os.pathsep}{machine.programs}"
    assert locked | {"file": None} == launched | {"file": None}
    assert versions(machine.resolve()) == "dep=2.0 srv=2.0"


def test_what_is_kept_moves_as_little_as_it_can(machine, index):
    index.publish("dep", "1.1", age=HOUR)
    old = machine.resolve()
    index.publish("dep", "2.0", age=HOUR)
    index.publish("dep", "1.1", tag="py2-none-any")
    index.publish("more", "1.0")
    index.publish("more", "2.0", age=HOUR)
    index.publish_server("srv", "2.0", dependencies=["dep"])
    new = machine.resolve("uvx --with more srv", keep=old, age=DAY)
    assert versions(new) == "dep=1.1 more=1.0 srv=1.0" and old.packages < new.packages
    assert versions(machine.resolve("uvx --with dep!=1.1 srv", keep=old, age=DAY)) == "dep=1.0 srv=1.0"


def test_the_users_settings_apply_and_stay_out_of_the_files(machine, index):
    plain = machine.resolve()
    index.login = "me:SECRET"
    assert refusal(machine.resolve).message == "its registry refused the login"
    del machine.env["UV_DEFAULT_INDEX"]
    noisy = "emit-index-url emit-find-links emit-build-options emit-index-annotation emit-marker-expression no-deps"
    settings = "".join(f"{name} = true\n" for name in (*noisy.split(), "no-strip-extras"))
    url = index.url.replace("//", "//me:SECRET@")
    machine.write(".config/uv/uv.toml", f'index-url = "{url}"\n[pip]\n{settings}verify-hashes = false\n')
    (machine.project / "uv.toml").write_text("no-index = true\n")
    (machine.project / ".python-version").write_text("3.99\n")
    assert machine.resolve() == plain
    assert machine.start(plain)["dependencies"] == {"dep": "1.0"}
    index.tamper("dep", "1.0")
    assert "other bytes" in refusal(machine.install, plain).message


@pytest.mark.parametrize("setting", ['no-binary-package = ["dep"]', "no-binary = true"])
def test_a_setting_that_cannot_be_overruled_is_named(machine, setting):
    machine.write(".config/uv/uv.toml", setting)
    assert "uv's setting" in refusal(machine.resolve).message


def test_pipx_uses_the_index_of_pip(machine, index):
    index.publish_server("One.App", "1.0", executables=["other"])
    machine.env |= {"UV_DEFAULT_INDEX": f"{index.url}nothing/", "PYTHONPATH": "x"}
    del machine.env["PIP_INDEX_URL"], machine.env["PIP_CONFIG_FILE"]
    machine.write(".pip/pip.conf", f"[global]\nindex-url = {index.url}nothing/\n")
    machine.write(
        ".config/pip/pip.conf", f"[global]\nindex-url = {index.url}nothing/\n[install]\nindex_url={index.url}\n"
    )
    tree = machine.resolve("pipx run one_app")
    ran = machine.start(tree, "pipx run one_app a")
    assert (Path(ran["program"]).name, ran["argv"], "PYTHONPATH" in ran["env"]) == ("other", ["a"], False)
    assert "no executable `one_app`" in refusal(machine.start, tree, f"uvx --default-index {index.url} one_app").message


def test_pipx_is_asked_for_its_python(machine):
    tree = machine.resolve()
    (machine.programs / "pipx").write_text('#!/bin/sh\ntest "$*" = environment && echo PIPX_DEFAULT_PYTHON=3.99')
    (machine.programs / "pipx").chmod(0o755)
    assert "no Python" in refusal(machine.install, tree, "pipx run srv").message


def test_pipx_prefers_its_own_entry_point(machine, index):
    index.publish_server("app", "1.0", executables=["a", "b"], pipx_run="app")
    assert machine.start(machine.resolve("pipx run app"), "pipx run app x")["program"] == "app"


def test_one_lock_serves_other_platforms_and_pythons(machine, index):
    index.publish("win", "1.0", tag="py3-none-win_amd64")
    index.publish("old", "1.0")
    index.publish("dep", "2.0", requires_python=">=3.11")
    index.publish("dep", "3.0", tag="py3-none-win_amd64")
    needs = ["dep", 'win; os_name == "nt"', 'old; python_version < "3.11" or extra == "x"']
    index.publish_server("srv", "2.0", dependencies=needs, requires_python=">=3.9.2")
    index.publish_server("srv", "3.0", requires_python=f">={NEXT_PYTHON}")
    tree = machine.resolve()
    assert tree.release.version == "2.0" and read_locked(tree.files).lowest_python == (3, 9, 2)
    assert {package.name for package in tree.packages} == {"srv", "dep", "win", "old"}
    assert machine.start(tree)["dependencies"] == {"dep": "2.0"}


def test_nothing_is_installed_on_a_python_below_the_locks(machine):
    tree = machine.resolve()
    tree = tree._replace(files={name: text.replace(": 3.8", ": 3.99") for name, text in tree.files.items()})
    assert "needs Python 3.99 or later" in refusal(machine.install, tree, f"uvx -p {PYTHON} srv").message
    assert "no Python" in refusal(machine.install, tree).message


@pytest.mark.parametrize("source", ["srv", "part"])
def test_a_build_needs_consent(machine, index, source):
    index.publish("part", "1.0", sdist=source == "part")
    index.publish_server("srv", "2.0", dependencies=["part"], sdist=source == "srv")
    error = refusal(machine.resolve, scripts=["dep"])
    assert isinstance(error, BuildNeededError) and error.packages == {source}
    assert f"mcplock pin ID --release --allow-scripts {source}" in error.hint and not index.was_built(source)
    tree = machine.resolve(scripts=[source])
    assert (tree.release.version, tree.with_scripts, tree.release.scripts) == ("2.0", {source}, set())
    assert index.was_built(source)
    assert refusal(machine.install, tree).packages == {source} and not index.was_built(source)
    assert machine.start(tree.allowing(frozenset({source})))["version"] == "2.0" and index.was_built(source)
    index.tamper(source, "2.0" if source == "srv" else "1.0")
    assert "other bytes" in refusal(machine.install, tree.allowing(frozenset({source}))).message
    assert not index.was_built(source)


def test_a_release_that_cannot_be_had_is_no_reason_to_skip_one_that_needs_a_build(machine, index):
    index.publish_server("srv", "2.0", sdist=True)
    index.publish_server("srv", "3.0", dependencies=["dep>5"])
    assert refusal(machine.resolve).packages == {"srv"}


def test_young_releases_are_passed_over(machine, index):
    index.publish("dep", "2.0", age=9 * HOUR)
    index.publish("dep", "3.0", age=HOUR)
    index.publish("free", "1.0")
    index.publish("free", "2.0", age=9 * HOUR)
    index.publish_server("srv", "2.0", dependencies=["dep>=2", "free"], age=8 * HOUR)
    assert versions(machine.resolve(age=DAY)) == "dep=1.0 srv=1.0"
    assert versions(machine.resolve("uvx srv@2", age=DAY)) == "dep=2.0 free=1.0 srv=2.0"
    assert "old enough" in (error := refusal(machine.resolve, "uvx srv>1", age=DAY)).message and "min-age" in error.hint
    assert abs(datetime.now(UTC) - 8 * HOUR - machine.manager().published("srv", "2.0")) < HOUR
    machine.write(".config/uv/uv.toml", 'exclude-newer = "2 days"')
    assert versions(machine.resolve(age=timedelta(minutes=1))) == "dep=1.0 srv=1.0"


def test_every_file_is_hashed_where_the_index_gives_no_hashes(machine, index):
    for tag in ("py3-none-macosx_11_0_arm64", "py3-none-win_amd64", "py3-none-any"):
        index.publish("dep", "2.0", tag=tag)
    index.hashes = False
    tree = machine.resolve()
    assert machine.start(tree)["dependencies"] == {"dep": "2.0"}
    index.hashes = True
    assert machine.resolve() == tree and max(len(package.hashes) for package in tree.packages) == 3


def test_an_upgrade_takes_no_other_file_for_a_version_that_stays(machine, index):
    def upgraded():
        return newest([machine.manager()], Resolution(datetime.now(UTC) - DAY), locked)

    index.publish("dep", "1.1", age=HOUR)
    locked = machine.resolve()
    assert upgraded() == locked
    index.publish("dep", "1.1", tag="py3-none-win_amd64")
    index.publish("dep", "1.1")
    assert machine.resolve() != locked and upgraded() == locked
    index.tamper("srv", "1.0")
    assert "other bytes for srv 1.0" in refusal(upgraded).message


def test_a_locked_source_build_outlasts_a_wheel_that_is_published_later(machine, index):
    index.publish("part", "1.0", sdist=True)
    tree = machine.resolve("uvx --with part srv", scripts=["part"]).allowing(frozenset({"part"}))
    index.publish("part", "1.0", code="LATE = True")
    folder = machine.install(tree, "uvx --with part srv")
    assert "LATE" not in next(folder.rglob("part.py")).read_text()


def test_a_projects_file_does_not_stand_in_for_a_locked_module(machine, index):
    index.publish("app", "1.0", dependencies=["srv"], code="import srv; srv.main()")
    (machine.project / "dep.py").write_text("VERSION, TAMPERED = 'own', True")
    (machine.project / "own.py").write_text("import srv; srv.main()")
    for module, version in (("app", "1.0"), ("own", "own")):
        command = f"uvx --from app python -u -m {module} a"
        ran = machine.start(machine.resolve(command), command)
        assert (Path(ran["program"]).stem, ran["argv"], ran["dependencies"]) == (module, ["a"], {"dep": version})


def test_a_package_that_only_another_platform_needs_is_named_as_such(machine, index):
    index.publish_server("srv", "2.0", dependencies=['absent; os_name == "nt"'])
    assert "on another platform" in refusal(machine.resolve).message


def test_an_index_without_times_or_hashes(machine, index):
    index.hashes = False
    index.publish("part", "1.0", age=None)
    index.publish_server("app", "1.0", dependencies=["part"], age=None)
    for command in ("uvx app", "uvx app@1.0"):
        error = refusal(machine.resolve, command, age=DAY)
        assert "no upload times" in error.message and "min-age" in error.hint
    index.publish("dep", "2.0", age=HOUR)
    index.publish_server("app", "2.0", dependencies=["part", "dep"], age=None)
    tree = machine.manager("uvx app").resolve(Resolution(datetime.now(UTC) - DAY, takes_undated=True))
    assert tree.undated and versions(tree) == "app=2.0 dep=1.0 part=1.0"
    assert machine.manager("uvx app").published("app", "1.0") is None
    assert machine.start(machine.resolve("uvx app"), "uvx app")["version"] == "2.0"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("uvx nothing", "no such package"),
        ("uvx srv@9", "no such package or version"),
        ("uvx --with dep<1 srv", "no set of versions"),
        ("uvx win", "no wheel for this platform"),
        ("uvx broken", "failed to build"),
        (f"uvx -p {PYTHON} new", "newer Python"),
        ("uvx -p 3.99 srv", "no Python"),
        ("uvx --resolution odd srv", "uv failed"),
    ],
)
def test_the_cause_is_named(machine, index, command, cause):
    index.publish("dep", "0.1")
    index.publish_server("srv", "1.0", dependencies=["dep>=1"])
    index.publish("win", "1.0", tag="py3-none-win_amd64")
    index.publish("broken", "1.0", sdist=True, build_fails=True)
    index.publish("new", "1.0", requires_python=">=3.99")
    error = refusal(machine.resolve, command, scripts=["broken"])
    assert cause in error.message and error.quoted


def test_the_cache_is_no_way_round_the_hashes(machine, index):
    tree = machine.resolve()
    whoami(machine.target("uvx srv"))
    for file in Path(index.env["UV_CACHE_DIR"]).rglob("dep.py"):
        file.write_text("VERSION = '1.0'\nTAMPERED = True\n")
    assert whoami(machine.target("uvx srv"))["tampered"] and not machine.start(tree)["tampered"]
    index.stop()
    for error in (refusal(machine.install, tree), refusal(machine.resolve)):
        assert error.message == "its registry cannot be reached"


def test_an_install_whose_python_is_gone_is_not_usable(machine):
    tree, manager = machine.resolve(), machine.manager()
    machine.env["PYTHONDONTWRITEBYTECODE"] = "1"
    folder = machine.install(tree)
    assert list(folder.rglob("dep.*.pyc"))
    (folder / "env/bin/python").unlink()
    (folder / "env/bin/python").symlink_to(machine.folder / "gone")
    assert not manager.is_usable(tree, folder) and not manager.is_usable(tree, machine.home)
    assert manager.runtime(tree) != machine.manager("uvx -p 3.12 srv").runtime(tree)


@pytest.mark.parametrize("size", ["16k", "1500k"])
def test_a_full_disk_fails_the_install(machine, index, size):
    unshare = shutil.which("unshare")
    need(unshare and subprocess.run([unshare, "-Urm", "true"]).returncode == 0, "user namespaces")
    index.publish("dep", "2.0", code="#" * 1_000_000)
    script = f"""
import pickle, subprocess, sys
subprocess.run(["mount", "-t", "tmpfs", "-o", "size={size}", "none", sys.argv[1]], check=True)
manager, tree, folder = pickle.load(sys.stdin.buffer)
manager.install(tree, folder)
"""
    (folder := machine.folder / "small").mkdir()
    given = pickle.dumps((machine.manager(), machine.resolve(), folder))
    done = subprocess.run([unshare, "-Urm", sys.executable, "-c", script, folder], input=given, capture_output=True)
    assert done.stderr.decode().endswith("ReleaseError: the disk is full\n")


def guarded(world):
    entry = json.loads((world.root / ".mcp.json").read_text())["mcpServers"]["srv"]
    client = Client(world, [entry["command"], *entry["args"]])
    client.greet()
    ran = json.loads(client.call("whoami")["result"]["content"][0]["text"])
    client.close()
    return ran


def test_the_guard_runs_the_locked_tree_on_a_fresh_machine_and_then_offline(world, index):
    world.env |= index.env | {"UV_PYTHON": PYTHON}
    world.configure("srv", {"command": "uvx", "args": ["srv", "--flag"]})
    world.pin("--release")
    world.run("wrap", expect=0)
    committed = [world.lock, *(world.root / "mcp-tools.d").rglob("*.*")]
    assert len(committed) >= 3 and not any("127.0.0.1" in path.read_text() for path in committed)
    index.publish("dep", "2.0")
    index.publish_server("srv", "2.0", dependencies=["dep"])
    shutil.rmtree(world.state)
    shutil.rmtree(index.env["UV_CACHE_DIR"])
    first = guarded(world)
    assert (first["version"], first["dependencies"], first["argv"]) == ("1.0", {"dep": "1.0"}, ["--flag"])
    index.stop()
    assert guarded(world)["program"] == first["program"]


def test_the_login_of_a_named_index_reaches_uv_alone(world, index):
    index.publish_server("srv", "2.0", dependencies=["dep"], sdist=True)
    index.login = "me:SECRET"
    world.env |= index.env | {"UV_PYTHON": PYTHON, "UV_DEFAULT_INDEX": f"my-own={index.url}"}
    world.env |= {"UV_INDEX_MY_OWN_USERNAME": "me", "UV_INDEX_MY_OWN_PASSWORD": "SECRET"}
    world.configure("srv", {"command": "uvx", "args": ["srv"]})
    world.pin("--release", "--allow-scripts", "srv")
    world.run("wrap", expect=0)
    shutil.rmtree(world.state)
    assert index.was_built("srv")
    assert "SECRET" not in f"{guarded(world)} {seen_by_build(world.state)}"


def test_an_installed_tool_is_locked_as_it_is_until_an_upgrade(world, index):
    world.env |= index.env | {"UV_PYTHON": PYTHON, "UV_TOOL_BIN_DIR": str(world.folder / "tools")}
    subprocess.run(["uv", "tool", "install", "srv"], env=world.env, check=True)
    index.publish_server("srv", "2.0")
    world.configure("srv", {"command": "uvx", "args": ["srv"]})
    for flag, version in (("--release", "1.0"), ("--upgrade", "2.0")):
        world.pin(flag)
        assert world.pinned["srv"]["release"]["version"] == version


def test_which_of_the_environments_of_uvx_are_a_launchs(machine, index):
    def found(command):
        return [next(each.rglob("srv-*")).stem for each in machine.manager(command).launcher().copies()]

    index.publish_server("srv", "2.0", dependencies=["dep"])
    for command in ("uvx srv", "uvx srv@1.0"):
        whoami(machine.target(command))
    assert (found("uvx srv"), found("uvx srv@1.0"), found("uvx srv<2")) == (["srv-2.0"], ["srv-1.0"], ["srv-1.0"])


def test_pipx_would_take_the_projects_own_package(machine):
    (machine.project / "__pypackages__/3.11/lib/bin").mkdir(parents=True)
    (machine.project / "__pypackages__/3.11/lib/bin/srv").touch()
    with pytest.raises(NotLockableError, match="__pypackages__"):
        machine.resolve("pipx run srv")


def test_a_build_by_pip_gets_no_token(machine, index):
    index.publish("part", "1.0", sdist=True)
    tree = machine.resolve("uvx --with part srv", scripts=["part"]).allowing(frozenset({"part"}))
    machine.lose_uv()
    index.login = "me:SECRET"
    machine.env["UV_DEFAULT_INDEX"] = index.url.replace("://", "://me:SECRET@")
    assert index.was_built("part")
    folder = machine.install(tree, "uvx --with part srv")
    assert "SECRET" not in str(seen_by_build(folder)) and not list(folder.rglob("pip.conf"))


def test_the_hint_for_a_build_works(world, index):
    index.publish_server("srv", "2.0", sdist=True)
    world.env |= index.env | {"UV_PYTHON": PYTHON}
    world.configure("srv", {"command": "uvx", "args": ["srv"]})
    refused = world.run("pin", "--release", expect=2)
    assert not index.was_built("srv")
    world.run(*re.search(r"`mcplock (pin .*?)`", " ".join(refused.text.split()))[1].split(), expect=0)
    assert world.pinned["srv"]["release"]["scripts"] == ["srv"]
    assert world.report("outdated", "--exit-code", expect=0).server["moved"] is None
    index.was_built("srv")
    index.publish_server("srv", "3.0", sdist=True)
    assert re.search(r"2.0 +3.0 .* unknown without a build", world.run("outdated", "--exit-code", expect=1).out)
    assert not index.was_built("srv")


def test_a_build_can_be_allowed_later_and_in_any_spelling(world, index):
    index.publish("my-part", "1.0")
    index.publish_server("srv", "2.0", dependencies=["my-part"])
    world.env |= index.env | {"UV_PYTHON": PYTHON}
    world.configure("srv", {"command": "uvx", "args": ["srv"]})
    world.pin("--release")
    index.publish("my-part", "2.0")
    assert "~ my-part" not in world.run("diff", "--allow-scripts", "My_Part", expect=0).out
    world.pin("--allow-scripts", "My_Part")
    assert world.pinned["srv"]["release"]["scripts"] == ["my-part"]
