"""Repositories, channels and settings, as far as they need no npm."""

import pytest

from mcplock.core.launch import Target
from mcplock.core.release import NotLockableError, Release, TreeError
from mcplock.releases.managers import manager_for, tree_of
from mcplock.releases.npm import lock_edits
from mcplock.releases.npm.channels import stand_ins
from mcplock.releases.npm.launch import repository_in
from mcplock.releases.npm.lock import LOCK
from mcplock.releases.npm.npmrc import Npmrc
from mcplock.releases.variables import script_environment, without_inherited

GITHUB = "git+https://github.com/a/b.git"
COMMIT = "0123456789" * 4
RELEASE = Release("npm:srv", f"1.0.0+git.{COMMIT[:12]}", "")


@pytest.mark.parametrize(
    ("text", "request_"),
    [
        *[(each, GITHUB) for each in ("a/b", "github:a/b", "x@github:a/b.git", "https://github.com/a/b", GITHUB)],
        *[(each, GITHUB) for each in ("git@github.com:a/b.git", "git+ssh://git@github.com/a/b.git")],
        ("a/b#feature/x", f"{GITHUB}#feature/x"),
        ("https://github.com/a/b/tree/v1", f"{GITHUB}#v1"),
        ("gitlab:a/b/c", "git+https://gitlab.com/a/b/c.git"),
        ("git+https://me:se@cret@h:8/a.git#v1", "git+https://h:8/a.git#v1"),
        ("git+https://token@github.com/a/b.git", GITHUB),
        ("git+ssh://me@h:a/b.git", "git+ssh://h:a/b.git"),
        ("git+ssh://me@h:22/a.git", "git+ssh://h:22/a.git"),
        ("git://h/a", "git+git://h/a"),
        ("git+file:///a/b", "git+file:///a/b"),
        *[(each, None) for each in ("a", "@a/b", "a/b/c", "https://h/a.git", "https://github.com/a/b/archive/v1.tgz")],
        *[(each, None) for each in ("git+ext::sh", "git+ssh://-oProxyCommand=a/b", "git+https://h/a?token=b")],
    ],
)
def test_a_repository_is_recorded_in_one_form_and_without_its_login(text, request_):
    repository = repository_in(text)
    assert (repository and repository.request) == request_


def tree(request=GITHUB, **changes):
    entry = {"version": RELEASE.version, "resolved": f"{GITHUB}#{COMMIT}", "bin": {"srv": "a.js"}, **changes}
    return tree_of(RELEASE, lock_edits.native_files({"srv": request}, {"node_modules/srv": entry}))


def manager(words, folder):
    return manager_for(Target(argv=("npx", *words.split()), cwd=str(folder), env={}), folder)


def test_a_commit_serves_only_the_launch_that_names_its_repository_and_ref(tmp_path):
    assert all(manager(each, tmp_path).admits(tree()) for each in ("a/b", GITHUB, "-p github:a/b srv"))
    assert not any(manager(each, tmp_path).admits(tree()) for each in ("a/c", "a/b#v1", "srv", "srv@1.0.0"))
    for words in ("a/b#semver:^1", "a/b#--upload-pack=a", "-p a/b -p c srv"):
        with pytest.raises(NotLockableError):
            manager(words, tmp_path)


@pytest.mark.parametrize(
    "changes",
    [
        {"resolved": f"{GITHUB}#main"},
        {"resolved": f"git+https://h/a.git#{COMMIT}"},
        {"resolved": f"{GITHUB}#{'f' * 40}"},
        {"request": f"{GITHUB}#{COMMIT[:-1]}f"},
        {"request": "*"},
        {"dependencies": {"srv": GITHUB}},
    ],
)
def test_files_that_disagree_about_the_commit_are_refused(changes):
    assert COMMIT in tree().files[LOCK]
    with pytest.raises(TreeError):
        tree(**changes)


@pytest.mark.parametrize(
    ("versions", "tags", "head", "found"),
    [
        ("1.0.0 1.1.0-rc.1 2.0.0 9.0.0", {"next": "9.0.0"}, "2.0.0", "1.0.0"),
        ("1.0.0 8.0.0 9.0.0", {"latest": "1.0.0"}, "9.0.0", "8.0.0"),
        ("1.0.0-rc.1 1.0.0 2.0.0-rc.1 2.0.0-rc.2", {"latest": "1.0.0"}, "2.0.0-rc.2", "2.0.0-rc.1"),
        ("1.0.0 2.0.0-alpha.1 2.0.0-beta.1", {"latest": "1.0.0", "alpha": "2.0.0-alpha.1"}, "2.0.0-beta.1", "1.0.0"),
        ("1.0.0-alpha.1 1.0.0-beta.1", {"latest": "1.0.0-beta.1"}, "1.0.0-beta.1", "1.0.0-alpha.1"),
        ("1.0.0-rc.1 1.0.0 9.0.0", {"next": "9.0.0"}, "1.0.0", ""),
    ],
)
def test_what_may_stand_in_for_a_young_version(versions, tags, head, found):
    assert stand_ins(head, versions.split(), tags, versions.split()) == found.split()


def test_a_variable_that_the_settings_name_is_npms_alone(tmp_path):
    lines = "//h/:_authToken=${FEED_2}\n//h/:_password=${NEXUS}\n//h/:username=${USER}\n//i/:_auth=${NODE_OPTIONS}"
    (tmp_path / ".npmrc").write_text(f"{lines}\n;//j/:_auth=${{OLD}}\ninit-author-name=${{NAME}}")
    env = dict.fromkeys(["FEED_2", "NEXUS", "USER", "NAME"], "a") | {"HOME": str(tmp_path)}
    logins = Npmrc(str(tmp_path), env, ()).logins
    assert logins == {"FEED_2", "NEXUS"}
    assert script_environment(env, "npm", logins).keys() == {"USER", "NAME", "HOME"}
    assert without_inherited(Target(argv=("a",), env=env), "npm", ["FEED_2"], logins).env.keys() == env.keys() - {
        "NEXUS"
    }


def test_a_settings_file_loads_no_code_into_a_release(tmp_path):
    (tmp_path / ".npmrc").write_text("node-options=--no-warnings --require=./a.js")
    assert "NODE_OPTIONS" not in manager("a/b", tmp_path).locked_target(tree(), tmp_path).env
