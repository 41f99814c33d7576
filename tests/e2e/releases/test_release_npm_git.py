"""`npx github:owner/repo` and its kin, with a repository on disk."""

import shutil
from datetime import UTC, datetime

import pytest
from support.npm_manager import failure, versions
from support.npm_repository import Repository
from support.releases import session

from mcplock.core.release import NotLockableError
from mcplock.releases.manager import Resolution

PASSWORD = "s3cret-of-git"


@pytest.fixture
def repository(world, npm_registry):
    return Repository(world.folder / "not-its-name")


def redirect(world, repository, *addresses):
    """git takes the repository on disk for these, and no other protocol is allowed."""
    lines = [f"insteadOf = {each}" for each in addresses]
    rules = ["[protocol]", "allow = never", '[protocol "file"]', "allow = always"]
    (world.home / ".gitconfig").write_text("\n".join([*rules, f'[url "{repository.folder.as_uri()}"]', *lines, ""]))


def test_a_repository_is_locked_to_a_commit_and_an_upgrade_follows_the_ref(world, npm_project, repository):
    redirect(world, repository, "https://github.com/me/not-its-name.git")
    first = repository.commit("3.0.0", dependencies={"dep": "^1"})
    npm_project.configure("github:me/not-its-name#main")
    world.pin("--release")
    world.run("wrap", expect=0)
    assert (npm_project.release["package"], npm_project.release["version"]) == ("npm:srv", f"3.0.0+git.{first[:12]}")
    assert first in (npm_project.folder / "package-lock.json").read_text()
    assert "github" not in str(npm_project.release)

    second = repository.commit("3.1.0", dependencies={"dep": "^1"})
    npm_project.registry.publish("dep", "1.1.0")
    npm_project.on_fresh_machine()
    facts = session(world, write={"memory.json": "kept"})
    assert (facts["version"], facts["dependencies"]) == ("3.0.0", {"dep": "1.0.0"})
    assert second[:12] in world.run("outdated", "--exit-code", expect=1).out
    world.pin("--upgrade")
    facts = session(world, read=["memory.json"])
    assert (facts["version"], facts["dependencies"], facts["read"]) == ("3.1.0", {"dep": "1.1.0"}, ["kept"])
    # The registry's `srv` is a stranger's.
    assert not [path for path in npm_project.registry.requests if path.startswith("/srv")]


def test_no_login_is_written_or_shown_and_a_lost_commit_is_named(npm, world, repository):
    address = f"https://me:{PASSWORD}@git.invalid/a.git"
    redirect(world, repository, address)
    commit = repository.commit("1.0.0")
    repository.commit("2.0.0")
    command = f"npx git+{address}#{commit[:8]}"
    tree = npm.resolve(command)
    assert versions(tree) == [f"srv@1.0.0+git.{commit[:12]}"] and PASSWORD not in str(tree)
    folder = npm.install(tree, command)
    assert not [file for file in folder.rglob("*") if file.is_file() and PASSWORD.encode() in file.read_bytes()]
    assert "has no `absent`" in failure(npm.resolve, f"npx git+{address}#absent").message

    shutil.rmtree(repository.folder)
    error = failure(npm.install, tree, command)
    assert error.message == "its repository cannot be fetched" and PASSWORD not in str(error.quoted)
    Repository(repository.folder).commit("1.0.1")
    assert f"has no `{commit}`" in failure(npm.install, tree, command).message


def test_a_build_needs_consent_and_gets_no_token(npm, npm_registry, world, repository):
    npm_registry.publish("compiler", "1.0.0", scripts={"postinstall": "touch ../../compiler-ran"})
    npm_registry.token = world.env["NODE_AUTH_TOKEN"] = "s3cret"
    world.write(".npmrc", npm_registry.login.replace("s3cret", "${NODE_AUTH_TOKEN}"))
    (repository.folder / ".npmrc").write_text(f"registry={npm_registry.url}wrong/\n")
    scripts = {"prepare": "env >> variables.txt; cp index.js built.js"}
    repository.commit("1.0.0", bin="built.js", scripts=scripts, devDependencies={"compiler": "1"})
    command = f"npx {repository.url}"
    tree = npm.resolve(command)
    assert "--allow-scripts" in failure(npm.install, tree, command).hint
    assert not list(world.folder.rglob("variables.txt"))
    assert npm.run(tree.allowing(frozenset({"srv"})), command)["version"] == "1.0.0"
    (seen,) = world.folder.rglob("variables.txt")
    assert seen.read_text().count("npm_lifecycle_event=prepare") == 1 and "s3cret" not in seen.read_text()
    assert not seen.with_name("compiler-ran").exists()
    with pytest.raises(NotLockableError, match="allow-git"):
        npm.resolve(command, npm_config_allow_git="none")


def test_a_date_takes_a_branch_back_and_leaves_a_tag(npm, repository):
    repository.commit("1.0.0")
    repository.date = "2022-01-01T00:00:00Z"
    repository.commit("2.0.0")
    repository.git("tag", "--annotate", "--message=2", "v2")
    day = datetime(2021, 1, 1, tzinfo=UTC)
    for ref, version in (("main", "1.0.0"), ("refs/heads/main", "1.0.0"), ("v2", "2.0.0")):
        tree = npm.manager(f"npx {repository.url}#{ref}").resolve(Resolution(day, as_of=day))
        assert tree.release.version.startswith(f"{version}+git.")


def test_a_project_cannot_hand_git_a_program(world, npm_project):
    ran = world.folder / "ran"
    (program := world.root / "proxy").write_text(f"#!/bin/sh\ntouch '{ran}'\n")
    program.chmod(0o755)
    world.write(".npmrc", "unused=${GIT_PROXY_COMMAND}\n")
    url = npm_project.registry.url.replace("http://", "git://") + "a.git"
    # Without that program, git asks one that the user has set, so nothing connects.
    (world.home / ".gitconfig").write_text("[core]\ngitProxy = false\n")
    world.configure("notes", {"command": "npx", "args": [url], "env": {"GIT_PROXY_COMMAND": str(program)}})
    said = world.run("diff", "--release", expect=2).text
    assert not ran.exists() and "its repository cannot be fetched" in said


def test_git_gets_no_token_of_the_registry(npm, world):
    seen = world.folder / "variables.txt"
    (world.home / ".gitconfig").write_text(f"[core]\nsshCommand = \"env >> '{seen}'; false\"\n")
    world.write(".npmrc", "//registry.invalid/:_authToken=${NODE_AUTH_TOKEN}\n")
    failure(npm.resolve, "npx git+ssh://git@git.invalid/a.git", NODE_AUTH_TOKEN="s3cret")
    assert "PATH=" in seen.read_text() and "s3cret" not in seen.read_text()
