"""npm locks and installs for pnpm, Yarn and Bun too. The locked server starts as the real launcher starts it."""

import json
import os
import subprocess

import pytest
from support.releases import versions, whoami
from support.world import REPOSITORY, need

MODULES = REPOSITORY / ".tools/launchers/node_modules"


@pytest.fixture
def launchers(world):
    bun = need(next(MODULES.glob("@oven/*/bin/bun"), None), "the launchers that `make test-releases` installs")
    (world.folder / "bin").mkdir()
    (world.folder / "bin/bunx").symlink_to(bun)
    world.env["PATH"] = os.pathsep.join([str(world.folder / "bin"), str(MODULES / ".bin"), world.env["PATH"]])


def as_launched(world, registry, argv):
    """Yarn and Bun get the registry here alone: one of their own would keep the launch from being locked."""
    own = {"YARN_NPM_REGISTRY_SERVER": registry.url, "YARN_UNSAFE_HTTP_WHITELIST": "127.0.0.1"}
    quiet = {"YARN_ENABLE_TELEMETRY": "0", "DO_NOT_TRACK": "1", "TMPDIR": str(world.folder)}
    env = world.env | own | quiet | {"NPM_CONFIG_REGISTRY": registry.url}
    call = '{"id":1,"method":"tools/call"}\n'
    done = subprocess.run(argv, cwd=world.root, env=env, input=call, text=True, capture_output=True, check=True)
    return json.loads(json.loads(done.stdout)["result"]["content"][0]["text"])


@pytest.mark.parametrize("launcher", ["pnpm dlx", "yarn dlx -q", "bunx"])
@pytest.mark.parametrize("words", ["@a/tools -- -p a --silent", "--package @a/tools tools a -- b"])
def test_the_locked_server_starts_as_its_launcher_starts_it(world, npm_project, launchers, launcher, words):
    registry, (command, *args) = npm_project.registry, f"{launcher} {words}".split()
    package = {"dependencies": {"dep": "^1"}, "bin": {"another": "tools.json", "tools": "index.js"}}
    registry.publish_server("@a/tools", "1.0.0", **package)
    launched = as_launched(world, registry, [command, *args])
    world.configure("notes", {**npm_project.entry(""), "command": command, "args": args})
    world.pin("--release")
    world.run("wrap", expect=0)

    registry.publish("dep", "1.1.0")
    registry.publish_server("@a/tools", "2.0.0", **package)
    npm_project.on_fresh_machine()
    locked = whoami(npm_project.client("--strict").greet())
    assert versions(locked) == versions(launched) == ("1.0.0", "1.0.0")
    assert (locked["argv"], locked["cwd"]) == (launched["argv"], launched["cwd"])
