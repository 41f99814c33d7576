"""What the real launcher starts equals what the release starts, or mcplock says why it cannot lock it.

On the oldest and the newest uv and pipx. Each index and repository has versions of its own, so a version tells where
it came from.
"""

import os
import shutil
import subprocess
from collections.abc import Mapping
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import pytest
from support.python_index import PythonIndex
from support.python_machine import refusal, whoami
from support.python_repository import PythonRepository
from support.world import REPOSITORY, need

from mcplock.core.release import NotLockableError, ReleaseError

pytestmark = pytest.mark.registry

TOOLS = REPOSITORY / ".tools/python-versions"
UV_TOML, PIP_CONF = ".config/uv/uv.toml", ".config/pip/pip.conf"
# The launchers, and the shell that starts a script, set these for themselves.
NOT_THE_SERVERS = ("PWD", "UV", "PIP_", "PYTHONIOENCODING", "PYTHONLEGACYWINDOWSSTDIO", "LC_CTYPE")
# uvx obeys none of these, and `uv pip` all.
ONLY_FOR_UV_PIP = """
constraint-dependencies = ["dep<2"]
[pip]
index-url = "{other}"
no-binary = ["dep"]
target = "elsewhere"
"""
TEAMMATES = f"""
override-dependencies = ["dep==1.0"]
exclude-dependencies = ["dep"]
exclude-newer = "2001-01-01"
exclude-newer-package = {{{{ srv = "2001-01-01" }}}}
no-binary = true
no-build = true
required-version = "<0.1"
link-mode = "symlink"
{ONLY_FOR_UV_PIP}
"""


class Case(NamedTuple):
    command: str
    # The versions of the server and of `dep`, or a part of the reason that it is not locked.
    expected: str
    # None removes a variable.
    env: Mapping[str, str | None] = {}
    # In the home folder.
    files: Mapping[str, str] = {}
    # What `uv tool install` is given first.
    installed: str = ""


NO_INDEX = {"UV_DEFAULT_INDEX": None}
UV_CASES = {
    "plain": Case("uvx srv --flag a", "2.0 2.0"),
    "markers": Case("uv tool run --from Marked[x] --with dep<2 go", "1.0 1.0"),
    "prerelease": Case("uvx srv", "3.0a1 3.0rc1", {"UV_PRERELEASE": "allow"}),
    "cutoff": Case("uvx srv", "1.0 1.0", files={UV_TOML: 'exclude-newer = "7 days"'}),
    "constraint": Case("uvx srv", "2.0 1.0", {"UV_CONSTRAINT": "{home}/c.txt"}, {"c.txt": "dep<2"}),
    "not for uvx": Case("uvx srv", "2.0 2.0", {"UV_EXCLUDE": "{home}/x"}, {UV_TOML: ONLY_FOR_UV_PIP, "x": "dep"}),
    "named index": Case(
        "uvx srv",
        "7.0 7.0",
        {"UV_INDEX_MY_OWN_USERNAME": "me", "UV_INDEX_MY_OWN_PASSWORD": "SECRET", "XDG_CONFIG_DIRS": "{home}/etc"},
        {
            UV_TOML: '[[index]]\nname = "my-own"\nurl = "{private}"',
            "etc/uv/uv.toml": '[[index]]\nname = "my-own"\nurl = "{index}"',
        },
    ),
    "relative links": Case(
        "uvx --config-file {home}/u.toml srv", "9.0 2.0", files={"u.toml": 'find-links = ["wheels"]'}
    ),
    "no binary": Case("uvx srv", "`no-binary-package`", {"UV_NO_BINARY_PACKAGE": "other"}),
    "tool": Case("uvx srv", "1.0 2.0", installed="srv==1.0"),
    "tool with more": Case("uvx srv", "the launch does not name", installed="srv --with more"),
    "tool from a file": Case("uvx srv", "from a path, a URL or git", installed="{wheel}"),
    "tool from git": Case("uvx srv", "from a path, a URL or git", installed="{git}"),
    "tool from another index": Case("uvx srv", "a stranger's package", installed="srv --index {other}"),
    "tool passed over": Case("uvx srv@latest", "2.0 2.0", installed="{wheel}"),
    "git": Case("uvx --from {git} srv a", "5.1 2.0"),
    "git tag": Case("uvx {git}@v5#subdirectory=part", "4.0 2.0"),
}
OF_PIP = {"PIP_CONFIG_FILE": None, "PIP_INDEX_URL": None}
OTHER_FOR_PIP = {PIP_CONF: "[global]\nindex-url = {other}"}
# The tools that are on the PATH, and the case.
PIPX_CASES = {
    "picks uv": ("pipx-newest uv-newest", Case("pipx run srv a", "2.0 2.0", OF_PIP, OTHER_FOR_PIP)),
    "picks uv, not uvx": ("pipx-newest uv-oldest", Case("pipx run Both", "1.0 2.0", {"PIP_INDEX_URL": "{other}"})),
    "entry point under uvx": ("pipx-newest uv-oldest", Case("pipx run both", "1.0 2.0")),
    "uv pip": (
        "pipx-newest uv-newest",
        Case("pipx run Srv", "6.0 6.0", NO_INDEX, {UV_TOML: '[pip]\nindex-url="{other}"'}),
    ),
    "cooldown": ("pipx-newest uv-newest", Case("pipx run srv", "1.0 1.0", {"PIPX_COOLDOWN": "7"})),
    "tool": ("pipx-newest uv-newest", Case("pipx run srv", "from a path, a URL or git", installed="{wheel}")),
    "git": ("pipx-newest uv-newest", Case("pipx run --spec {git} srv", "5.1 2.0")),
    "told to use pip": (
        "pipx-newest uv-newest",
        Case("pipx run srv", "6.0 6.0", OF_PIP | {"PIPX_DEFAULT_BACKEND": "pip", "UV_OVERRIDE": "x"}, OTHER_FOR_PIP),
    ),
    "knows only pip": (
        "pipx-oldest uv-newest",
        Case("pipx run srv", "6.0 6.0", {"PIP_INDEX_URL": "{other}", "PIPX_DEFAULT_BACKEND": "uv"}),
    ),
}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """What the cases share, and do not change."""
    folder = tmp_path_factory.mktemp("sources")
    repository = PythonRepository(folder / "repository")
    with closing(PythonIndex()) as other, closing(PythonIndex()) as private, closing(repository.builds):
        private.login = "me:SECRET"
        for each, version in ((other, "6.0"), (private, "7.0")):
            each.publish("dep", version)
            each.publish_server("srv", version, dependencies=["dep"])
        repository.commit("4.0", name="part", subdirectory="part", is_static=False)
        repository.git("tag", "v5")
        repository.commit("4.1", name="part", subdirectory="part")
        repository.commit("5.1")
        repository.builds.publish_server("srv", "9.0", dependencies=["dep"])
        file = repository.builds.file_of("srv", "9.0")
        (wheel := folder / file.name).write_bytes(file.data)
        yield {"other": other.url, "private": private.url, "git": repository.url, "wheel": wheel}


@pytest.fixture
def index(index):
    recent = timedelta(days=3)
    index.publish("more", "1.0")
    for dep, srv in (("2.0", "2.0"), ("3.0rc1", "3.0a1")):
        index.publish("dep", dep, age=recent)
        index.publish_server("srv", srv, dependencies=["dep"], age=recent)
    marker = 'extra == "x" and python_version >= "3.9" and (sys_platform == "win32" or os_name == "posix")'
    index.publish_server("marked", "1.0", dependencies=["dep", f"more; {marker}"], executables=["go"])
    index.publish_server("both", "1.0", dependencies=["dep"], pipx_run="both")
    return index


def use(machine, tools):
    machine.lose_uv()
    for tool in tools.split():
        need((TOOLS / tool).exists(), "the versions of uv and pipx that `make test-releases` installs")
        for name in ("uv", "uvx") if tool.startswith("uv") else ("pipx",):
            (machine.programs / name).symlink_to(TOOLS / tool / "bin" / name)


def facts(ran):
    env, program = ran["env"], Path(ran["program"])
    first, _, rest = env["PATH"].partition(os.pathsep)
    path = ["its own", rest] if first == str(program.parent) else [env["PATH"]]
    variables = {name: value for name, value in env.items() if not name.startswith(NOT_THE_SERVERS)}
    return ran | {"file": Path(ran["file"]).name, "program": program.name, "env": variables | {"PATH": path}}


def compare(machine, sources, case):
    values = {**sources, "home": machine.home, "index": machine.index.url}
    (machine.home / "wheels").mkdir()
    shutil.copy(sources["wheel"], machine.home / "wheels")
    for name, text in case.files.items():
        machine.write(name, text.format(**values))
    env = machine.env | {name: value and value.format(**values) for name, value in case.env.items()}
    machine.env = {name: value for name, value in env.items() if value is not None}
    if case.installed:
        argv = ["uv", "tool", "install", *case.installed.format(**values).split()]
        subprocess.run(argv, env=machine.env, cwd=machine.project, check=True)
    command = case.command.format(**values)
    scripts = frozenset({"srv", "part"} if "{git}" in case.command else ())
    if not case.expected[0].isdigit():
        with pytest.raises((NotLockableError, ReleaseError)) as caught:
            machine.resolve(command)
        assert case.expected in str(caught.value)
        return
    tree = machine.resolve(command, scripts=scripts, as_launched=True).allowing(scripts)
    locked = machine.start(tree, command)
    launched = whoami(machine.target(command))
    assert facts(locked) == facts(launched)
    launcher, copy = machine.manager(command).launcher(), Path(launched["file"]).resolve().parents[3]
    assert copy in launcher.copies() and launcher.next_copy(tree) == copy
    assert f"{locked['version']} {locked['dependencies']['dep']}" == case.expected
    assert tree.release.version.partition("+git.")[0] == locked["version"]


@pytest.mark.parametrize("uv", ["uv-oldest", "uv-newest"])
@pytest.mark.parametrize("name", UV_CASES)
def test_uv(machine, sources, uv, name):
    use(machine, uv)
    compare(machine, sources, UV_CASES[name])


@pytest.mark.parametrize("name", PIPX_CASES)
def test_pipx(machine, sources, name):
    tools, case = PIPX_CASES[name]
    use(machine, tools)
    machine.env |= {"PIPX_SHARED_LIBS": str(TOOLS / "pipx-shared"), "PIPX_DISABLE_SHARED_LIBS_AUTO_UPGRADE": "1"}
    compare(machine, sources, case)


@pytest.mark.parametrize("uv", ["uv-oldest", "uv-newest"])
def test_no_setting_of_a_teammate_but_the_index_affects_an_install(machine, index, sources, uv):
    use(machine, uv)
    index.publish("part", "1.0", sdist=True)
    command = "uvx --with part srv"
    tree = machine.resolve(command, scripts=["part"]).allowing(frozenset({"part"}))
    table = f'[[index]]\nurl = "{machine.env.pop("UV_DEFAULT_INDEX")}"\ndefault = true\nexclude-newer = "2001-01-01"'
    machine.write(UV_TOML, TEAMMATES.format(**sources) + table)
    machine.write("old.txt", "dep==1.0")
    machine.env |= {f"UV_{name}": str(machine.home / "old.txt") for name in ("CONSTRAINT", "OVERRIDE", "EXCLUDE")}
    machine.env |= {"UV_EXCLUDE_NEWER": "2001-01-01", "UV_NO_BINARY": "1", "UV_NO_BUILD": "1", "UV_NO_CACHE": "1"}
    assert machine.start(tree, command)["dependencies"] == {"dep": "2.0"}
    index.tamper("dep", "2.0")
    assert "other bytes" in refusal(machine.install, tree, command).message


@pytest.mark.parametrize("kind", ["links to the version manager", "script for uvx alone"])
def test_a_version_managers_shim(machine, kind):
    """As mise and asdf make them. The client has neither uv nor the shims on its PATH."""
    use(machine, "uv-newest")
    machine.lose_uv()
    for name, text in (("bin/manager", f'exec {TOOLS}/uv-newest/bin/"${{0##*/}}" "$@"'), ("bin/uv", "exit 1")):
        machine.write(name, f"#!/bin/sh\n{text}\n")
        (machine.home / name).chmod(0o755)
    (shims := machine.home / "shims").mkdir()
    if kind.startswith("links"):
        for name in ("uv", "uvx"):
            (shims / name).symlink_to(machine.home / "bin/manager")
    else:
        shutil.copy(machine.home / "bin/manager", shims / "uvx")
    command = f"{shims}/uvx srv"
    assert facts(machine.start(machine.resolve(command), command)) == facts(whoami(machine.target(command)))
