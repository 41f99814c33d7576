import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from mcplock.core import launcher_flags
from mcplock.core.launch import Target, split_words
from mcplock.core.launchers import parse
from mcplock.core.release import NotLockableError, Release, ReleaseError
from mcplock.releases.managers import manager_for, tree_of
from mcplock.releases.pypi import settings
from mcplock.releases.pypi.launch import FLAGS, python_launch


def launch(command, **env):
    return python_launch(parse(split_words(command)), env)


def tree(command):
    pins = "".join(f"{pin} \\\n    --hash=sha256:{'0' * 64}\n" for pin in ("dep==2.0", "srv==1.2.0"))
    files = {"requirements.in": str(launch(command).asked), "requirements.txt": f"# Lowest Python: 3.10\n{pins}"}
    return tree_of(Release("pypi:srv", "1.2.0", ""), files)


@pytest.mark.parametrize(("column", "known"), [(0, launcher_flags.UV), (1, launcher_flags.PIPX)])
def test_each_flag_is_the_launchers_and_has_one_effect(column, known):
    flags = [flag for row in FLAGS.values() for flag in row[column].split()]
    assert len(flags) == len(set(flags)) and set(flags) <= {*known.switches.split(), *known.valued.split()}


@pytest.mark.parametrize(
    ("command", "asked", "executable"),
    [
        ("uvx My_Srv@latest a", "my-srv\n", "My_Srv"),
        ("uv -q tool run srv[B,a]@1.2", "srv[a,b]==1.2\n", "srv"),
        ("uvx --from 'srv >= 1, < 2' -w b,a==1 --with b go", "srv>=1,<2\na==1\nb\n", "go"),
        ("uvx -i https://me:SECRET@h -f ./w -p 3.12 srv", "srv\n", "srv"),
        ("uvx --pre --exclude-newer '7 days' srv", "srv\n# --exclude-newer 7 days\n# --prerelease allow\n", "srv"),
        ("pipx run --cooldown 7 srv", "srv\n# --exclude-newer P7D\n", "srv"),
        ("pipx run My_Srv==1", "my-srv==1\n", "my-srv"),
        ("pipx run --spec srv[a] --no-cache go", "srv[a]\n", "go"),
    ],
)
def test_what_is_asked_for(command, asked, executable):
    assert (str(launch(command).asked), launch(command).executable) == (asked, executable)


@pytest.mark.parametrize(
    "command",
    [
        *(
            f"uvx {flag} SECRET srv"
            for flag in ("-c", "-b", "-C", "--overrides", "--env-file", "--with-editable", "--with-requirements")
        ),
        "uvx --no-binary srv",
        "uvx --python-platform SECRET srv",
        "uvx --exclude-newer /SECRET srv",
        "uvx --from ./SECRET srv",
        "uvx --from git+https://h/${SECRET} srv",
        "uvx --from git+https://h/r@--SECRET srv",
        "uvx --from git+https://h/r#subdirectory=../SECRET srv",
        "uvx --from git+ext::SECRET srv",
        "uvx --with git+https://SECRET@h/r srv",
        "uvx --from 'srv @ https://h/SECRET.whl' srv",
        "uvx --from srv@SECRET.zip srv",
        "uvx --from srv.zip srv",
        "uvx --with ./SECRET srv",
        "uvx --with dep@1 srv",
        "uvx --with 'dep>1;os_name==\"nt\"' srv",
        "uvx --from srv ./SECRET",
        "uvx --with mcp python server.py",
        "uvx python3.12",
        "uvx pypy@3.10",
        "pipx run SECRET.py",
        "pipx run srv@1",
        "pipx run --pip-args SECRET srv",
        "pipx run --system-site-packages srv",
        "pipx run -e srv",
    ],
)
def test_what_is_not_reproduced_is_not_locked(command):
    with pytest.raises(NotLockableError) as caught:
        manager_for(Target(argv=tuple(split_words(command))), Path())
    assert "secret" not in caught.value.why.lower()


def test_a_file_of_variables_is_not_reproduced():
    with pytest.raises(NotLockableError):
        launch("uvx srv", UV_ENV_FILE=".env")
    assert launch("uvx --no-env-file srv", UV_ENV_FILE=".env")


@pytest.mark.parametrize(
    ("locked", "now", "admitted"),
    [
        *(("uvx srv>=1", f"uvx {same}", True) for same in ("srv>=1", "SRV", "srv@latest", "srv@1.2", "srv==1.2.0")),
        *(("uvx srv>=1", f"uvx {other}", False) for other in ("srv>=1.1", "srv@1.3", "srv==1.*", "srv[a]", "dep")),
        ("uvx srv", "pipx run srv --flag", True),
        ("uvx srv", "uvx -q -i https://h -p 3.10 --from srv other", True),
        ("uvx srv", "uvx -p 3.9 srv", False),
        ("uvx srv", "uvx --pre srv", False),
        ("uvx --pre srv", "uvx --prerelease=allow srv", True),
        ("uvx srv[a]", "uvx srv", False),
        ("uvx srv", "uvx --with dep srv", False),
        ("uvx --with dep srv", "uvx srv", False),
        ("uvx --with dep srv", "uvx --with srv dep", False),
        ("uvx --with dep srv", "uvx --with dep==2 srv", True),
        ("uvx --with dep srv", "uvx --with dep==1 srv", False),
        ("uvx --with dep srv", "uvx --with dep --with dep<2 srv", False),
    ],
)
def test_what_a_tree_admits(locked, now, admitted):
    assert launch(now).admits(tree(locked)) == admitted


NOW = datetime(2026, 3, 10, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "hours"),
    [("7 days", 168), ("1 week 2h ago", 170), ("P1DT12H", 36), ("PT120M", 2), ("2026-03-09T01:00:00+01:00", 24)],
)
def test_the_users_own_cutoff(text, hours):
    assert settings.cutoff(text, NOW) == NOW - timedelta(hours=hours)


@pytest.mark.parametrize("text", ["P1M", "1 month", "soon", "2026-13-01", "9" * 30 + "d"])
def test_a_cutoff_is_never_guessed(text):
    with pytest.raises(ReleaseError):
        settings.cutoff(text, NOW)


def test_the_indexes_of_pip_reach_uv():
    pip = {"INDEX_URL": "https://a", "EXTRA_INDEX_URL": "https://b\nfile:///missing", "CONFIG_FILE": os.devnull}
    env = {f"PIP_{name}": value for name, value in pip.items()}
    env |= {"UV_NO_CONFIG": "1"}
    target = Target(env=env | {"UV_INDEX": "https://c", "UV_RESOLUTION": "lowest"})
    assert settings.for_resolving(launch("pipx run srv"), target, "uv").env == target.env
    del env["UV_NO_CONFIG"]
    assert settings.for_resolving(launch("pipx run srv"), target, "pip").env == env | {
        "UV_INDEX_URL": "https://a",
        "UV_EXTRA_INDEX_URL": "https://b",
        "UV_INDEX_STRATEGY": "unsafe-best-match",
    }


@pytest.mark.parametrize(
    ("text", "asked", "executable", "repository"),
    [
        ("--from git+https://me:SECRET@h/o/r go", "", "go", ("https://me:SECRET@h/o/r", "", "")),
        ("git+ssh://git@h/o/r.git@fix/a", "", "", ("ssh://git@h/o/r.git", "fix/a", "")),
        ("'My_Srv[a] @ git+https://h/r@v1#subdirectory=b/c'", "my-srv[a]", "My_Srv", ("https://h/r", "v1", "b/c")),
        ("--from git+https://h/r#egg=srv[a] go", "srv[a]", "go", ("https://h/r", "", "")),
        ("--from git+https://h/r@v1[a] go", "[a]", "go", ("https://h/r", "v1", "")),
    ],
)
def test_a_repository_is_read_and_not_recorded(text, asked, executable, repository):
    found = launch(f"uvx {text}")
    assert (str(found.asked.requests[0]), found.executable, found.repository) == (asked, executable, repository)
    assert "/" not in str(found.asked) and "SECRET" not in str(found.asked)


def test_a_repository_is_the_same_with_any_login_and_protocol():
    one, same, *others = (
        launch(f"uvx git+{url}").asked
        for url in ("https://a:b@h/o/r", "ssh://git@h/o/r.git", "https://h/p/r", "https://h/o/r@v1")
    )
    assert one == same and one not in others


def test_the_indexes_of_uv_reach_pip(tmp_path):
    (tmp_path / "uv.toml").write_text('[[index]]\nurl = "https://a"\ndefault = true\n')
    env = {"UV_CONFIG_FILE": "uv.toml", "PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": "https://c", "PIP_USER": "1"}
    found = settings.pip_environment(launch("uvx --index b=https://b srv"), Target(cwd=str(tmp_path), env=env))
    assert (found["PIP_INDEX_URL"], found["PIP_EXTRA_INDEX_URL"], "PIP_USER" in found) == (
        "https://a",
        "https://b",
        False,
    )
