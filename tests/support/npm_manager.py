"""Drives the npm manager in the test's own process, which saves the starts of mcplock."""

import json
import subprocess
from datetime import UTC, datetime

import pytest

from mcplock.core.launch import Target
from mcplock.core.release import ReleaseError
from mcplock.releases.manager import Resolution
from mcplock.releases.managers import manager_for


class Npm:
    def __init__(self, world, registry):
        self.world, self.registry = world, registry
        self.installs, self.managers = 0, {}

    def target(self, command="npx -y srv", **env):
        return Target(argv=tuple(command.split()), cwd=str(self.world.root), env=self.world.env | env)

    def manager(self, command="npx -y srv", **env):
        """One for each target, since each asks npm for its settings."""
        target = self.target(command, **env)
        return self.managers.setdefault(target.identity, manager_for(target, self.world.root))

    def resolve(self, command="npx -y srv", *, age=None, keep=None, **env):
        return self.manager(command, **env).resolve(Resolution(before=age and datetime.now(UTC) - age, keep=keep))

    def install(self, tree, command="npx -y srv", **env):
        self.installs += 1
        (folder := self.world.folder / f"install #{self.installs} 100%").mkdir()
        self.manager(command, **env).install(tree, folder)
        return folder

    def run(self, tree, command="npx -y srv", **env):
        return whoami(self.manager(command, **env).locked_target(tree, self.install(tree, command, **env)))


def whoami(target):
    call = '{"id":1,"method":"tools/call"}\n'
    done = subprocess.run(target.argv, cwd=target.cwd, env=target.env, input=call, text=True, capture_output=True)
    assert done.stdout, done.stderr
    return json.loads(json.loads(done.stdout)["result"]["content"][0]["text"])


def versions(tree):
    return sorted(f"{package.name}@{package.version}" for package in tree.packages)


def failure(function, *arguments, **options):
    with pytest.raises(ReleaseError) as caught:
        function(*arguments, **options)
    assert "127.0.0.1" not in f"{caught.value.message} {caught.value.hint}"
    return caught.value
