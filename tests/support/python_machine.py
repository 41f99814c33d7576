"""A machine with uv and one Python, for trying the Python manager without the commands."""

import json
import os
import shutil
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from mcplock.core.launch import Target
from mcplock.core.release import ReleaseError
from mcplock.releases.manager import Resolution
from mcplock.releases.managers import manager_for, tree_of
from support.world import BIN

PYTHON = os.path.realpath(sys.executable)


class Machine:
    def __init__(self, folder, index):
        self.folder, self.index = folder, index
        self.project, self.home, self.programs = (folder / name for name in ("project", "home", "programs"))
        for each in (self.project, self.home, self.programs):
            each.mkdir()
        for name, program in (("uv", BIN / "uv"), ("uvx", BIN / "uvx"), ("python3", PYTHON)):
            (self.programs / name).symlink_to(program)
        for name in ("dirname", "realpath", "git", "basename", "sed", "uname"):  # For the scripts of uvx and git.
            (self.programs / name).symlink_to(shutil.which(name))
        self.env = {**index.env, "PATH": str(self.programs), "HOME": str(self.home)}
        self._installs = 0

    def target(self, command):
        return Target(argv=tuple(command.split()), cwd=str(self.project), env=dict(self.env))

    def manager(self, command="uvx srv"):
        return manager_for(self.target(command), self.project)

    def resolve(self, command="uvx srv", *, age=None, scripts=(), keep=None, as_launched=False):
        manager = self.manager(command)
        before, scripts = age and datetime.now(UTC) - age, frozenset(scripts)
        tree = manager.resolve(Resolution(before, scripts, keep, foreseen=scripts, as_launched=as_launched))
        assert tree_of(tree.release, tree.files) == tree and manager.admits(tree)
        return tree

    def install(self, tree, command="uvx srv"):
        self._installs += 1
        (folder := self.folder / f"install-{self._installs}").mkdir()
        self.manager(command).install(tree, folder)
        assert self.manager(command).is_usable(tree, folder)
        return folder

    def start(self, tree, command="uvx srv"):
        return whoami(self.manager(command).locked_target(tree, self.install(tree, command)))

    def lose_uv(self):
        (self.programs / "uv").unlink()
        (self.programs / "uvx").unlink()

    def write(self, name, text):
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).write_text(text)


def whoami(target):
    call = json.dumps({"id": 1, "method": "tools/call"})
    done = subprocess.run(target.argv, cwd=target.cwd, env=target.env, input=call, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(json.loads(done.stdout)["result"]["content"][0]["text"])


def versions(tree):
    return " ".join(sorted(f"{package.name}={package.version}" for package in tree.packages))


def refusal(action, *args, **options):
    with pytest.raises(ReleaseError) as caught:
        action(*args, **options)
    assert "127.0.0.1" not in f"{caught.value.message} {caught.value.hint}"
    return caught.value
