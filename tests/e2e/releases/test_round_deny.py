"""Resolving goes round `deny`, with the real npm and uv."""

import json
import os
import re
import shlex
from datetime import UTC, datetime, timedelta

import pytest
from support.npm_manager import versions as npm_versions
from support.npm_repository import Repository
from support.python_machine import versions as python_versions
from support.world import REPOSITORY, need

from mcplock.core.deny_rules import deny_rule
from mcplock.core.policy import Policy, Settings
from mcplock.releases.denied import NoWayRoundError
from mcplock.releases.manager import Resolution
from mcplock.releases.managers import tree_of

HOUR, DAY = timedelta(hours=1), timedelta(days=1)


def resolved(manager, *rules, **more):
    policy = Policy(project=Settings(source="mcplock.toml", deny=tuple(map(deny_rule, rules))))
    tree = manager.resolve(Resolution(datetime.now(UTC) - DAY, policy=policy, **more))
    assert tree_of(tree.release, tree.files) == tree and manager.admits(tree)
    return tree


def block(manager, *rules, **more):
    with pytest.raises(NoWayRoundError) as caught:
        resolved(manager, *rules, **more)
    return caught.value.denial.message


def follow(world, said, command):
    """Runs the hinted command of that name."""
    (hinted,) = re.findall(rf"mcplock ({command} [^`\n]*)", said)
    return world.run(*shlex.split(hinted), expect=0).text


def publish(registry, name, *versions, **more):
    for version in versions:
        registry.publish(name, version, **more)


def test_the_hints_lead_from_a_denied_npm_tree_to_a_green_one(world, npm_project):
    registry = npm_project.registry
    publish(registry, "dep", "1.1.0")
    publish(registry, "other", "1.0.0")
    npm_project.publish("1.0.0", dependencies={"dep": "^1.0.0", "other": "^1.0.0"})
    world.pin("--release")
    world.run("wrap", expect=0)
    publish(registry, "other", "1.0.1")
    world.settings('deny = ["npm:dep@1.1.0"]')
    npm_project.on_fresh_machine()

    said = world.run("outdated", "--exit-code", expect=1).out
    assert "notes is denied as locked" in said and "up to date" not in said
    review = follow(world, world.run("verify", "--strict", expect=3).text, "diff")
    follow(world, review, "pin")
    world.run("verify", "--strict", expect=0)
    locked = json.loads((npm_project.folder / "package-lock.json").read_text())["packages"]
    assert [locked[f"node_modules/{name}"]["version"] for name in ("dep", "other")] == ["1.0.0", "1.0.0"]
    assert locked["node_modules/srv"]["dependencies"]["dep"] == "^1.0.0"
    assert registry.tarball_path("dep", "1.1.0") not in registry.downloads


def test_with_no_way_round_it_is_a_block_that_says_who_needs_what(world, npm_project):
    world.without_sandbox()  # A confined start could leave no mark.
    world.pin("--release")
    committed = npm_project.committed
    publish(npm_project.registry, "banned", "1.0.0")
    npm_project.publish("2.0.0", dependencies={"banned": "*"})
    npm_project.on_fresh_machine()
    world.settings('deny = ["npm:banned"]')
    assert "notes cannot be upgraded" in world.run("outdated", "--exit-code", expect=0).out
    said = world.run("pin", "--upgrade", expect=3).text
    assert "banned 1.0.0 (needed by srv 2.0.0), and `deny` in mcplock.toml has `npm:banned`" in said

    world.settings('deny = ["npm:banned", "npm:dep@1.0.0"]')
    assert "dep 1.0.0 (needed by srv 1.0.0), no other version fits" in world.run("outdated", expect=3).err
    assert npm_project.committed == committed and not npm_project.starts and not npm_project.registry.downloads


@pytest.mark.parametrize("version", ["npm10", "npm11", "npm12"])
def test_each_npm_replaces_hoisted_nested_and_aliased_copies(npm, version):
    folder = REPOSITORY / ".tools/npm-versions" / version / "bin"
    need(folder.exists(), "the package managers that `make test-releases` installs")
    publish(npm.registry, "dep", "1.0.0", "1.1.0", "1.2.0", "2.0.0", "2.1.0")
    publish(npm.registry, "mid", "1.0.0", dependencies={"dep": "^1.0.0", "alias": "npm:dep@^2.0.0"})
    publish(npm.registry, "plugin", "1.0.0", peerDependencies={"dep": ">=2"})
    npm.registry.publish_server("srv", "1.0.0", dependencies={"dep": "^2.0.0", "mid": "*", "plugin": "*"})
    manager = npm.manager(PATH=os.pathsep.join([str(folder), npm.world.env["PATH"]]))

    tree = resolved(manager, "npm:dep@1.2.0", "npm:dep@1.1.0", "npm:d*@2.1.0")
    entries = json.loads(tree.files["package-lock.json"])["packages"]
    assert {at.replace("node_modules/", ""): entry["version"] for at, entry in entries.items() if at} == {
        **dict.fromkeys(("srv", "mid", "plugin", "mid/dep"), "1.0.0"),
        **dict.fromkeys(("dep", "alias"), "2.0.0"),
    }
    assert entries["node_modules/mid"]["dependencies"] == {"dep": "^1.0.0", "alias": "npm:dep@^2.0.0"}
    assert entries["node_modules/plugin"]["peerDependencies"] == {"dep": ">=2"}


def test_a_kept_npm_tree_takes_the_nearest_version_and_keeps_what_is_nested(npm):
    publish(npm.registry, "leaf", "1.0.0", "2.0.0")
    publish(npm.registry, "dep", "1.0.0", "1.0.1", dependencies={"leaf": "^1.0.0"})
    npm.registry.publish_server("srv", "1.0.0", dependencies={"dep": "^1.0.0", "leaf": "^2.0.0"})
    locked = npm.resolve()
    publish(npm.registry, "leaf", "1.5.0", tag=None)
    publish(npm.registry, "dep", "1.0.2", age=HOUR)
    publish(npm.registry, "dep", "1.0.3", "1.0.4", "1.1.0", dependencies={"leaf": "^1.0.0"})
    tree = resolved(npm.manager(), "npm:dep@1.0.1", keep=locked)
    assert npm_versions(tree) == ["dep@1.0.3", "leaf@1.0.0", "leaf@2.0.0", "srv@1.0.0"]


def test_an_npm_server_gives_way_within_its_channel_and_to_what_it_bundles(npm):
    publish(npm.registry, "dep", "1.0.0")
    npm.registry.publish_server("srv", "1.0.0")
    npm.registry.publish_server("srv", "1.1.0", dependencies={"dep": "1.0.0"})
    bundle = {"node_modules/dep/package.json": '{"name": "dep", "version": "1.0.0"}'}
    npm.registry.publish_server("srv", "1.2.0", dependencies={"dep": "*"}, bundleDependencies=["dep"], files=bundle)
    npm.registry.publish_server("srv", "1.3.0")
    npm.registry.publish_server("srv", "1.3.1", tag="next")
    assert npm_versions(resolved(npm.manager(), "npm:srv@1.3.0", "npm:dep@1.0.0")) == ["srv@1.0.0"]


def test_a_young_npm_version_replaces_a_denied_one_only_for_an_exact_launch(npm):
    publish(npm.registry, "dep", "1.0.0")
    publish(npm.registry, "dep", "1.0.1", age=HOUR)
    npm.registry.publish_server("srv", "1.0.0", dependencies={"dep": "^1.0.0"})
    assert "old enough for `min-age`" in block(npm.manager(), "npm:dep@1.0.0")
    assert npm_versions(resolved(npm.manager("npx -y srv@1.0.0"), "npm:dep@1.0.0")) == ["dep@1.0.1", "srv@1.0.0"]


def test_a_dependency_of_an_npm_repository_gives_way(npm, world):
    publish(npm.registry, "dep", "1.0.0", "1.1.0")
    repository = Repository(world.folder / "repository")
    commit = repository.commit("3.0.0", dependencies={"dep": "^1"})
    tree = resolved(npm.manager(f"npx {repository.url}"), "npm:dep@1.1.0")
    assert npm_versions(tree) == ["dep@1.0.0", f"srv@3.0.0+git.{commit[:12]}"]
    assert "/srv" not in npm.registry.requests


def test_the_hints_lead_from_a_denied_python_tree_to_a_green_one(world, index):
    world.env |= index.env
    publish(index, "dep", "1.1")
    world.configure("notes", {"command": "uvx", "args": ["srv"]})
    world.pin("--release")
    world.run("wrap", expect=0)
    publish(index, "dep", "1.2", "1.3", "2.0")
    index.publish_server("srv", "2.0", dependencies=["dep"])
    world.settings('deny = ["pypi:dep==1.1", "pypi:dep==2.0"]')

    follow(world, follow(world, world.run("verify", "--strict", expect=3).text, "diff"), "pin")
    world.run("verify", "--strict", expect=0)
    locked = world.root / "mcp-tools.d/notes/requirements.txt"
    assert re.findall(r"\w+==\S+", locked.read_text()) == ["dep==1.2", "srv==1.0"]
    for flags in (["--upgrade"], ["--as-of", f"{datetime.now(UTC) - 2 * DAY:%Y-%m-%d}"]):
        world.pin(*flags)
        assert re.findall(r"\w+==\S+", locked.read_text()) == ["dep==1.3", "srv==2.0"]


@pytest.mark.parametrize("command", ["uvx srv", "pipx run srv"])
def test_python_passes_over_denied_versions_and_keeps_the_users_constraints(machine, index, command):
    publish(index, "dep", "2.0", "3.0", "4.0", "5.0", "4.5rc1", "4.5rc2")
    index.publish_server("srv", "2.0", dependencies=["dep"])
    machine.write("own.txt", "dep<5")
    machine.env |= dict.fromkeys(("UV_CONSTRAINT", "PIP_CONSTRAINT"), str(machine.home / "own.txt"))
    rules = ("pypi:SRV==2", "pypi:dep==4.0", "pypi:d*==3.0", "pypi:dep==4.5rc2", "pypi:dep==1.x", "pypi:_==1")
    assert python_versions(resolved(machine.manager(command), *rules)) == "dep=2.0 srv=1.0"


def test_a_python_block_says_why_nothing_else_will_do(machine, index):
    assert "dep 1.0 (needed by srv 1.0), and `deny`" in block(machine.manager(), "pypi:dep")
    assert "dep 1.0 (needed by srv 1.0), no other version fits" in block(machine.manager(), "pypi:dep==1.0")
    publish(index, "dep", "1.1", age=HOUR)
    assert "old enough for `min-age`" in block(machine.manager(), "pypi:d*==1.0")


@pytest.mark.parametrize("rule", ["pypi:native", "pypi:native==1.0", "pypi:n*==1.0"])
def test_a_denied_source_distribution_is_not_built_even_if_allowed(machine, index, rule):
    publish(index, "native", "1.0", sdist=True)
    index.publish_server("tool", "1.0", dependencies=["native"])
    assert f"`{rule}`" in block(machine.manager("uvx tool"), rule, scripts=frozenset({"native"}))
    assert not [path for path in index.requests if path.endswith(".tar.gz")]
