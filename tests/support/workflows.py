"""Runs the shell steps of the action and of the recipes, as a runner would."""

import re
import shutil
import subprocess
import sysconfig
import tomllib
from importlib import metadata

import yaml
from packaging.requirements import Requirement

from support.world import BIN, REPOSITORY, Run, need


def quick_python(world):
    """Its environments begin with links to pip and to the declared dependencies, so only mcplock is left to install."""
    declared = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["dependencies"]
    waiting, seen, names = [Requirement(text) for text in ("pip", *declared)], set(), set()
    while waiting:
        if (wanted := waiting.pop()) not in seen:
            seen.add(wanted)
            found = metadata.distribution(wanted.name)
            assert wanted.specifier.contains(found.version), "pip would replace it, through the link"
            names |= {file.parts[0] for file in found.files} - {"..", "__pycache__"}
            for each in map(Requirement, found.requires or ()):
                if not each.marker or any(each.marker.evaluate({"extra": extra}) for extra in ("", *wanted.extras)):
                    waiting.append(each)
    links = " ".join(f'"{sysconfig.get_path("purelib")}/{name}"' for name in names)
    script = f'#!/bin/sh\n"{BIN}/python" "$@" --without-pip && ln -s {links} "$4"/lib/python*/site-packages/\n'
    (program := world.write(world.folder / "python", script)).chmod(0o755)
    return program


class _Runner:
    def __init__(self, world):
        self.world, self.temp = world, world.folder / "runner"
        self.temp.mkdir()
        self.outputs = {}

    def _run(self, step, values, env=None):
        assert "${{" not in step["run"]
        files = {f"GITHUB_{name}": str(self.temp / name) for name in ("PATH", "ENV", "OUTPUT", "STEP_SUMMARY")}
        (self.temp / "OUTPUT").write_text("")
        env = {
            **(env or self.world.env),
            **{
                name: re.sub(r"\$\{\{ (\S+) }}", lambda m: values[m[1]], text)
                for name, text in step.get("env", {}).items()
            },
            **files,
            "RUNNER_TEMP": str(self.temp),
            "GITHUB_ACTION_PATH": str(REPOSITORY),
            "GITHUB_WORKSPACE": str(self.world.root),
        }
        argv = ["bash", "-e", "-c", step["run"]]
        done = subprocess.run(argv, cwd=self.world.root, env=env, capture_output=True, text=True, check=False)
        print(done.stdout, done.stderr)  # Shown if the test fails.
        self.outputs = dict(line.split("=", 1) for line in (self.temp / "OUTPUT").read_text().splitlines())
        return Run(done.returncode, done.stdout, done.stderr)


class Action(_Runner):
    def __init__(self, world, installed=False):
        super().__init__(world)
        action = yaml.safe_load((REPOSITORY / "action.yml").read_text())
        self.steps = action["runs"]["steps"]
        self._defaults = {name: about["default"] for name, about in action["inputs"].items()}
        if installed:
            (self.temp / "mcplock-venv").symlink_to(BIN.parent)

    def run(self, name, env=None, **inputs):
        (step,) = (step for step in self.steps if step.get("run", "").endswith(f" {name}"))
        return self._run(step, {f"inputs.{name}": value for name, value in (self._defaults | inputs).items()}, env)


class Recipe(_Runner):
    """The project is committed and gets a remote. `gh` only notes what it is given."""

    def __init__(self, world, name):
        super().__init__(world)
        self.text = (REPOSITORY / "examples/ci" / name).read_text()
        need("jq " not in self.text or shutil.which("jq"), "jq")
        self.jobs = yaml.safe_load(self.text)["jobs"]
        world.commit("main")
        world.git("init", "--quiet", "--bare", world.folder / "remote")
        world.git("remote", "add", "origin", world.folder / "remote")
        noting = f'#!/bin/sh\nfor word; do echo "$word"; [ ! -f "$word" ] || cat "$word"; done >>"{self.temp}/gh"\n'
        world.write(world.folder / "programs/gh", noting).chmod(0o755)

    def run(self, job, server=None):
        """Each job starts from a clean checkout."""
        self.world.git("reset", "--quiet", "--hard")
        self.world.git("clean", "--quiet", "--force", "-d")
        (step,) = (step for step in self.jobs[job]["steps"] if "run" in step)
        matrix = {f"matrix.server.{name}": value for name, value in (server or {}).items()}
        return self._run(step, {"github.token": "token", **matrix})

    def pushed(self, branch):
        return self.world.git("diff", "--name-only", "main", f"origin/{branch}").splitlines()

    @property
    def pull_request(self):
        return (self.temp / "gh").read_text()
