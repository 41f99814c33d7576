"""A Python server from a git repository is locked to a commit, with its dependencies."""

import json
import re
import shutil
from contextlib import closing
from datetime import UTC, datetime

import pytest
from support.python_index import seen_by_build
from support.python_machine import PYTHON, refusal, versions
from support.python_repository import PythonRepository
from support.releases import session

from mcplock.core.release import NotLockableError
from mcplock.releases.manager import Resolution

pytestmark = pytest.mark.registry

SRV = frozenset({"srv"})


@pytest.fixture
def repository(tmp_path):
    repository = PythonRepository(tmp_path / "repository")
    with closing(repository.builds):
        yield repository


def test_from_the_first_pin_to_an_upgrade(world, index, repository):
    first = repository.commit("5.0", is_static=False)
    world.env |= index.env | {"UV_PYTHON": PYTHON}
    world.configure("notes", {"command": "uvx", "args": ["--from", repository.url, "srv"]})
    session(world, write={"notes.txt": "mine"})
    assert repository.builds.was_built("srv")
    refused = world.run("pin", "--release", expect=2)
    assert not repository.builds.was_built("srv")
    world.run(*re.search(r"`mcplock (pin .*?)`", " ".join(refused.text.split()))[1].split(), expect=0)
    release = world.pinned["notes"]["release"]
    assert (release["package"], release["version"]) == ("pypi:srv", f"5.0+git.{first[:12]}")
    native = "".join(path.read_text() for path in (world.root / "mcp-tools.d/notes").iterdir())
    assert first in native and "dep==1.0" in native and str(repository.folder) not in native + json.dumps(release)
    world.run("wrap", expect=0)
    world.run("outdated", "--exit-code", expect=0)

    second = repository.commit("5.1", is_static=False)
    index.publish("dep", "2.0")
    world.run("install", "--reinstall", expect=0)
    ran = session(world, read=["notes.txt"])
    assert (ran["version"], ran["dependencies"], ran["read"]) == ("5.0", {"dep": "1.0"}, ["mine"])
    repository.builds.was_built("srv")
    assert world.report("outdated", "--exit-code", expect=1).server["newest"] == f"5.0+git.{second[:12]}"
    assert not repository.builds.was_built("srv")
    world.pin("--upgrade")
    assert world.pinned["notes"]["release"]["version"] == f"5.1+git.{second[:12]}"
    assert session(world, write={"notes.txt": "later"})["dependencies"] == {"dep": "2.0"}
    world.run("unwrap", expect=0)
    assert session(world, read=["notes.txt"])["read"] == ["later"]


def test_which_commit_is_taken(machine, index, repository):
    def version(ref, **options):
        return machine.manager(f"uvx --from {repository.url}{ref} srv").newest_version(Resolution(**options))

    old, new = repository.commit("5.0", date="2020-01-01"), repository.commit("5.1", date="2022-01-01")
    repository.git("tag", "--annotate", "--message=a", "v5", old)
    repository.git("branch", "fix/a", old)
    repository.git("update-ref", "refs/pull/1/head", old)
    repository.git("update-ref", f"refs/heads/{old}", new)
    for ref in ("v5", "fix/a", old, old[:8], "refs/pull/1/head"):
        assert version(f"@{ref}") == f"5.0+git.{old[:12]}"
    between = datetime(2021, 1, 1, tzinfo=UTC)
    assert version("", before=between) == version("@main") == f"5.1+git.{new[:12]}"
    assert version("", as_of=between) == f"5.0+git.{old[:12]}"
    assert "no such branch" in refusal(version, "@absent").message
    assert "cannot be reached" in refusal(version, "-absent").message


def test_the_commit_stays_until_the_launch_names_another_ref(machine, index, repository):
    first = repository.commit("5.0")
    command = f"uvx --from {repository.url} srv"
    tree = machine.resolve(command, scripts=SRV).allowing(SRV)
    second = repository.commit("5.1")
    more = machine.resolve(f"uvx --with dep --from {repository.url} srv", scripts=SRV, keep=tree)
    assert versions(more) == f"dep=1.0 srv=5.0+git.{first[:12]}"
    moved = f"uvx --from {repository.url}@main srv"
    assert not machine.manager(moved).admits(tree) and not machine.manager("uvx srv").admits(tree)
    assert machine.resolve(moved, scripts=SRV, keep=tree).release.version == f"5.1+git.{second[:12]}"
    assert refusal(machine.install, tree.allowing(frozenset()), command).packages == SRV
    assert (
        machine.manager(f"pipx run --spec {repository.url} srv").launcher().next_copy(tree.allowing(frozenset()))
        is None
    )
    assert not repository.builds.was_built("srv")
    shutil.rmtree(repository.folder)
    assert "its repository" in refusal(machine.install, tree, command).message


def test_the_python_is_one_that_the_repository_allows(machine, repository):
    repository.commit("5.0")
    with (repository.folder / "pyproject.toml").open("a") as file:
        file.write('requires-python = "<3.2"\n')
    repository.git("commit", "--all", "--message=a")
    assert "no Python" in refusal(machine.resolve, f"uvx {repository.url}", scripts=SRV).message


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("pyproject.toml", '[tool.poetry]\nname = "My_Srv"'),
        ("setup.cfg", "[metadata]\nname = My_Srv"),
        ("setup.py", "import setuptools\nsetuptools.setup(name='My_Srv')"),
    ],
)
def test_the_name_to_allow_is_found_without_a_build(machine, repository, file, text):
    (repository.folder / file).write_text(text)
    repository.git("add", ".")
    repository.git("commit", "--message=a")
    assert refusal(machine.resolve, f"uvx --from {repository.url} go").packages == {"my-srv"}


def test_one_command_allows_all_the_builds(machine, index, repository):
    index.publish("part", "1.0", sdist=True)
    repository.commit("5.0", dependencies=["part"])
    error = refusal(machine.resolve, f"uvx {repository.url}", scripts=SRV)
    assert "--allow-scripts part --allow-scripts srv`" in error.hint


def test_a_dependency_with_an_address_is_named(machine, repository):
    repository.commit("1.0", name="part", subdirectory="part")
    repository.git("tag", "v1")
    repository.commit("5.0", dependencies=[f"part @ {repository.url}@v1#subdirectory=part"])
    with pytest.raises(NotLockableError, match="dependency `part`"):
        machine.resolve(f"uvx {repository.url}", scripts={"srv", "part"})


def test_pip_installs_the_commit_where_there_is_no_uv(machine, repository):
    repository.commit("5.0")
    command = f"pipx run --spec {repository.url} srv"
    tree = machine.resolve(command, scripts=SRV).allowing(SRV)
    repository.commit("5.1")
    machine.lose_uv()
    assert machine.start(tree, command)["version"] == "5.0"


def test_an_unapproved_launch_sends_no_secret_to_a_repository(world, index):
    world.env |= index.env | {"UV_PYTHON": PYTHON, "MY_TOKEN": "SECRET"}
    url = index.url.replace("http://", "git+http://me:${MY_TOKEN}@")
    world.configure("notes", {"command": "uvx", "args": ["--from", f"{url}repository", "srv"]})
    assert "nobody has approved that" in " ".join(world.run("diff", "--release", expect=2).text.split())
    assert not index.requests
    said = world.run("pin", "--release", expect=2).text
    assert index.requests and "its repository" in said and "SECRET" not in said


def test_the_login_for_git_goes_to_git_and_not_to_the_build(machine, repository, tmp_path, monkeypatch):
    of_git = tmp_path / "of-git"
    repository.commit("5.0")
    command = f"pipx run --spec {repository.url} srv"
    tree = machine.resolve(command, scripts=SRV).allowing(SRV)
    machine.lose_uv()
    # Only the checkout for the build runs this filter.
    (attributes := tmp_path / "attributes").write_text("* filter=seen\n")
    rules = f'[core]\nattributesFile = {attributes}\n[filter "seen"]\nsmudge = "export -p > {of_git}; sed -n p"\n'
    (tmp_path / "gitconfig").write_text(rules)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GH_TOKEN", "s3cret")
    of_build = seen_by_build(machine.install(tree, command))
    assert "s3cret" in of_git.read_text()
    assert "PATH" in of_build and "s3cret" not in str(of_build)


def test_a_repository_cannot_name_a_program_as_its_python(world, index, repository):
    ran = world.folder / "ran"
    (world.root / "===a").mkdir()
    (program := world.root / "===a/python").write_text(f"#!/bin/sh\ntouch '{ran}'\n")
    program.chmod(0o755)
    repository.commit("5.0")
    with (repository.folder / "pyproject.toml").open("a") as file:
        file.write('requires-python = "===a/python"\n')
    repository.git("commit", "--all", "--message=a")
    world.env = {name: value for name, value in (world.env | index.env).items() if name != "UV_PYTHON"}
    world.configure("notes", {"command": "uvx", "args": ["--from", repository.url, "srv"]})
    said = world.run("diff", "--release", expect=2).text
    assert not ran.exists() and "--allow-scripts srv" in " ".join(said.split())
