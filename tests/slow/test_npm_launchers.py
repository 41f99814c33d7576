"""What the real launcher starts is what the release starts, or mcplock says why it cannot lock it.

A row runs on the launchers that it names. With EVERY_LAUNCHER=1, it runs on all of their kind.
"""

import json
import os
import shutil
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from support.npm_manager import whoami
from support.npm_registry import NpmRegistry
from support.npm_repository import Repository
from support.world import REPOSITORY, need

from mcplock.core.release import NotLockableError

TOOLS = REPOSITORY / ".tools/npm-versions"
NPM, PNPM = ("npm10", "npm11", "npm12"), ("pnpm10", "pnpm12")
# The variables that matter. The launchers add others about themselves.
VARIABLES = ("NODE_OPTIONS", "OWN")
HOUR = timedelta(hours=1)
ROWS = []


def row(*tools):
    def add(function):
        kinds = [kind for kind in (NPM, PNPM) if set(kind) & set(tools)]
        chosen = [tool for kind in kinds for tool in kind] if os.environ.get("EVERY_LAUNCHER") else tools
        ROWS.extend(pytest.param(function, tool, id=f"{function.__name__}-{tool}") for tool in chosen)
        return function

    return add


class Case:
    def __init__(self, npm, tool):
        self.npm, self.tool, self.world, self.registry = npm, tool, npm.world, npm.registry
        self.launcher = "npx -y" if tool in NPM else "pnpm --silent dlx"
        self.other = NpmRegistry()
        env = self.world.env
        env |= {"PATH": os.pathsep.join([str(TOOLS / tool / "bin"), env["PATH"]]), "OWN": "its own"}
        # The one place that every launcher reads.
        del env["npm_config_registry"]
        env["npm_config_userconfig"] = str(self.world.home / ".npmrc")
        (self.world.home / ".npmrc").write_text(f"registry={self.registry.url}\n")
        if tool in PNPM:
            env |= {"PNPM_CONFIG_UPDATE_NOTIFIER": "false", "PNPM_CONFIG_FETCH_RETRIES": "0"}

    def publish(self, *versions, **more):
        for version in versions:
            self.registry.publish_server("srv", version, **more)

    def launched(self, words):
        return started(whoami(self.npm.target(f"{self.launcher} {words}")))

    def locked(self, words, *, scripts=(), age=None):
        command = f"{self.launcher} {words}"
        self.tree = self.npm.resolve(command, age=age).allowing(frozenset(scripts))
        return started(self.npm.run(self.tree, command))

    def same(self, words, version, **options):
        """The release is made first, so that it finds nothing that the launcher has left."""
        locked = self.locked(words, **options)
        assert locked == self.launched(words)
        assert locked["version"] == version
        return locked

    def refused(self, words, why):
        with pytest.raises(NotLockableError, match=why):
            self.npm.resolve(f"{self.launcher} {words}")

    def install_project(self, *flags):
        subprocess.run(["npm", "install", *flags], cwd=self.world.root, env=self.world.env, check=True)


def started(facts):
    own = {key: facts[key] for key in ("name", "version", "dependencies", "argv", "cwd")}
    return own | {name: facts["env"].get(name) for name in VARIABLES}


@row(*NPM, *PNPM)
def a_private_scope_with_bundles_and_weak_hashes(case):
    """The default registry has a stranger's package of the same name."""
    case.registry.publish_server("@a/srv", "6.6.6")
    case.registry.publish("dep", "1.0.0")
    case.registry.publish("dep", "1.1.0", tag="next")
    bundle = {"node_modules/inner/package.json": json.dumps({"name": "inner", "version": "3.0.0"})}
    bundle["node_modules/inner/index.js"] = ""
    needs = {"dependencies": {"dep": "^1", "inner": "3"}, "bundleDependencies": ["inner"]}
    case.other.publish_server("@a/srv", "1.0.0", files=bundle, bin={"first": "index.js", "srv": "index.js"}, **needs)
    case.other.publish_server("@a/srv", "9.0.0", tag="next")
    case.other.sha1_only, case.other.token = True, "s3cret"
    with (case.world.home / ".npmrc").open("a") as file:
        file.write(f"@a:registry={case.other.url}\n{case.other.login.replace('s3cret', '${ARTIFACTS}')}")
    case.world.env["ARTIFACTS"] = "s3cret"
    assert case.same("@a/srv --flag a", "1.0.0", age=HOUR)["dependencies"] == {"dep": "1.0.0", "inner": "3.0.0"}
    assert not case.tree.undated
    command = f"{case.launcher} @a/srv"
    program = case.npm.manager(command).locked_target(case.tree, case.world.folder).argv[0]
    assert os.path.basename(program) == ("first" if case.tool in NPM else "srv")
    if case.tool in NPM:  # pnpm starts the file itself, under no name.
        assert os.path.basename(whoami(case.npm.target(command))["program"]) == "first"


@row("npm12", "pnpm12")
def a_latest_that_is_deprecated(case):
    case.publish("1.0.0")
    case.publish("2.0.0", deprecated="no")
    case.same("srv", "1.0.0" if case.tool in NPM else "2.0.0")


@row("npm10")
def a_default_tag_and_options_for_node(case):
    case.publish("1.0.0")
    case.publish("2.0.0-rc.1", tag="next")
    case.world.write(".npmrc", "tag=next\nnode-options=--max-old-space-size=999\n")
    assert case.same("srv", "2.0.0-rc.1")["NODE_OPTIONS"] == "--max-old-space-size=999"


@row("npm12", "pnpm10")
def the_projects_registry_and_a_named_executable(case):
    case.publish("1.5.0")
    for version in ("1.0.0", "1.1.0", "2.0.0"):
        case.other.publish_server("srv", version, bin={"srv": "tools.json", "two": "index.js"})
    case.world.write(".npmrc", f"registry={case.other.url}\n")
    case.same("--package srv@^1 two a", "1.1.0")


@row(*PNPM)
def a_registry_in_npms_variable(case):
    case.publish("1.0.0")
    case.other.publish_server("srv", "2.0.0")
    case.world.env["npm_config_registry"] = case.other.url
    if case.tool == "pnpm10":
        case.same("srv", "2.0.0")
    else:
        assert case.launched("srv")["version"] == "1.0.0"
        case.refused("srv", "`npm_config_registry` gives npm a registry")


@row("pnpm12")
def pnpms_own_minimum_age(case):
    """pnpm 10 takes it from the user's settings only."""
    case.publish("0.9.0", "1.0.0")
    case.publish("2.0.0", age=48 * HOUR)
    case.publish("9.0.0", tag="next")
    case.world.write("pnpm-workspace.yaml", "minimumReleaseAge: 4320\nresolutionMode: lowest-direct\n")
    case.same("srv", "2.0.0" if case.tool == "pnpm10" else "1.0.0")


@row("npm12")
def a_young_latest_and_a_higher_next(case):
    """The launcher is asked while the registry is as it was."""
    case.publish("1.0.0")
    case.publish("9.0.0", tag="next")
    then = case.launched("srv")
    case.publish("2.0.0", age=2 * HOUR)
    assert case.locked("srv", age=24 * HOUR) == then
    published = case.npm.manager().published("srv", "2.0.0")
    assert HOUR < datetime.now(UTC) - published < 3 * HOUR


@row("npm11", "npm12")
def a_project_as_pnpm_init_writes_it(case):
    """npx itself refuses to run here, and pnpm would fetch the version that is named."""
    case.publish("1.0.0")
    outside = case.launched("srv")
    wanted = {"name": "pnpm", "version": "12.31.0", "onFail": "download"}
    case.world.write("package.json", {"name": "mine", "devEngines": {"packageManager": wanted}})
    case.registry.clear_cache()
    assert case.locked("srv") == outside


@row("npm11")
def a_dependency_of_the_project_before_it_is_installed(case):
    case.registry.publish("dep", "1.0.0")
    case.publish("1.0.0", dependencies={"dep": "^1"})
    case.world.write("package.json", {"name": "mine", "devDependencies": {"srv": "^1"}})
    case.install_project("--package-lock-only")
    case.registry.publish("dep", "1.1.0")
    case.publish("1.1.0", "2.0.0")
    locked = case.locked("srv")
    case.install_project()
    assert locked == case.launched("srv")
    assert (locked["version"], locked["dependencies"]) == ("1.0.0", {"dep": "1.0.0"})
    assert case.npm.resolve("npx srv") == case.tree


@row("npm10")
def settings_that_start_something_else(case):
    case.publish("1.0.0")
    case.registry.publish_server("other", "2.0.0", bin={"srv": "index.js"})
    case.world.write(".npmrc", "package=other\n")
    assert case.launched("srv")["name"] == "other"
    case.refused("srv", "`package` setting")


@row("npm11")
def a_shim_and_no_node_on_path(case):
    case.publish("1.0.0")
    for name in ("node", "npm", "npx"):
        shim = f'#!/bin/sh\nPATH="{TOOLS / case.tool}/bin:$PATH" exec {name} "$@"\n'
        case.world.write(case.world.home / "shims" / name, shim).chmod(0o755)
    (bare := case.world.home / "bin").mkdir()
    (bare / "sh").symlink_to(shutil.which("sh"))
    case.world.env["PATH"], case.launcher = str(bare), f"{case.world.home}/shims/npx -y"
    case.same("srv", "1.0.0")
    assert case.npm.manager(f"{case.launcher} srv").runtime(case.tree).startswith("node")


@row("npm10", "npm12", "pnpm12")
def a_branch_of_a_repository(case):
    case.registry.publish("dep", "1.0.0")
    repository = Repository(case.world.folder / "repo")
    repository.commit("1.0.0", dependencies={"dep": "^1"})
    repository.git("branch", "stable")
    repository.commit("2.0.0")
    flag = "--allow-git=all" if case.tool == "npm12" else ""
    case.same(f"{flag} {repository.url}#stable a", "1.0.0")


@row("npm10")
def a_repository_that_is_built(case):
    case.registry.publish("compiler", "1.0.0", bin={"compile": "a"}, files={"a": "#!/bin/sh\ncp index.js built.js"})
    repository = Repository(case.world.folder / "repo")
    # Resolving is not confined, so a script that ran then would leave this mark.
    scripts = {"prepare": f"echo ran >> {case.world.folder}/ran; compile"}
    repository.commit("1.0.0", bin={"srv": "built.js"}, scripts=scripts, devDependencies={"compiler": "1"})
    words = f"{'--allow-git=all --dangerously-allow-all-scripts' * (case.tool == 'npm12')} {repository.url}"
    assert case.npm.resolve(f"npx {words}").scripts_off == {"srv"}
    assert not (case.world.folder / "ran").exists()
    case.same(words, "1.0.0", scripts=["srv"])


@pytest.mark.parametrize(("scenario", "tool"), ROWS)
def test_the_release_starts_what_the_launcher_starts(npm, scenario, tool):
    need((TOOLS / tool / "bin/node").exists(), "the npm and pnpm versions that `make test-releases` installs")
    case = Case(npm, tool)
    try:
        scenario(case)
    finally:
        case.other.close()
