"""What a launch by uvx or pipx asks for. A flag whose effect is not reproduced makes it one that cannot be locked."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from mcplock.core.digests import digest
from mcplock.core.launchers import PackageLaunch
from mcplock.core.packages import Package, normalised
from mcplock.core.release import NotLockableError, Tree
from mcplock.releases.pypi import lock
from mcplock.releases.pypi.lock import Asked, Request, is_met, numbers, request_in

# The effect of a flag: its flags, for uv and for pipx. Any other flag is not understood.
FLAGS: Mapping[str, tuple[str, str]] = {
    # The parser has read these.
    "package": ("--from --with", "--spec --with"),
    # Output, caches, and whether the launcher looks for newer releases.
    "harmless": (
        """
        -U -P -n -q -v --color --compile-bytecode --isolated --link-mode --no-cache --no-color
        --no-compile-bytecode --no-env-file --no-installer-metadata --no-offline --no-preview --no-progress
        --no-refresh --no-reinstall --no-upgrade --offline --quiet --refresh --refresh-package --reinstall
        --reinstall-package --show-resolution --upgrade --upgrade-package --verbose --build --binary --build-isolation
        --no-require-build-hashes
        """,
        "-q -v --no-cache --no-path-check --quiet --refresh --skip-maintenance --verbose",
    ),
    # Handed to uv, and never recorded: a value may be an address.
    "index": (
        "--default-index --extra-index-url --find-links --index --index-strategy --index-url --keyring-provider "
        "--no-index",
        "--index-url",
    ),
    "general": (
        "--allow-insecure-host --config-file --native-tls --no-config --no-native-tls --no-system-certs "
        "--system-certs --allow-python-downloads --managed-python --no-managed-python --no-python-downloads "
        "--python-preference --tls-ca-store",
        "",
    ),
    # Handed to uv, and recorded in requirements.in.
    "resolution": ("--exclude-newer --fork-strategy --pre --prerelease --resolution", "--cooldown"),
    # Each of these is reproduced in its own way.
    "own": ("--cache-dir --directory --no-build --python", "--backend --python"),
}
_LONG = {"-f": "--find-links", "-i": "--index-url", "-p": "--python", "-w": "--with"}
# uvx takes these for an interpreter, not for a package.
_INTERPRETER = r"(?:pythonw?|cpython|pypy|graalpy|pyodide)[0-9.-]*t?"

Flag = tuple[str, str | None]
_NAMED = r"([A-Za-z0-9][\w.-]*)? *(?:\[([\w,. -]*)\])?"
_REFERENCE = rf"(?:{_NAMED} *@ *)?git\+((?:https?|ssh|git|file)://[^/\s#]*)(/[^\s#]*)(?:#(\S*))?"
# uv and pip fill in `${NAME}` from their own variables, and give meaning to some other signs.
_PLAIN = r"[\w./~%+=:,@-]*"


class Repository(NamedTuple):
    # As git takes it. It may hold a login, so it is never shown or recorded.
    url: str
    # A branch, a tag or a commit. Empty for the default branch.
    ref: str = ""
    subdirectory: str = ""

    @property
    def path(self) -> str:
        """The part of the address that is the same on every mirror, and with every protocol and login."""
        return re.sub(r"^[^/]*//[^/]*|(\.git)?/*$", "", self.url)

    @property
    def identity(self) -> str:
        return digest([self.path, self.ref, self.subdirectory])

    def at(self, commit: str) -> str:
        """Spells that commit as a requirement has it."""
        folder = f"#subdirectory={self.subdirectory}" if self.subdirectory else ""
        return f"git+{self.url.replace('$', '%24')}@{commit}{folder}"


def _git_reference(text: str) -> tuple[Request, str, Repository] | None:
    """Reads `[NAME[EXTRAS] @] git+URL[@REF][#subdirectory=FOLDER]`. The name, also given as written, may be empty."""
    parts = re.fullmatch(_REFERENCE, text, re.A) if "git+" in text else None
    if parts is None:
        return None
    name, extras, host, rest, fragment = (each or "" for each in parts.groups())
    options = {key: value for key, _, value in (each.partition("=") for each in fragment.split("&") if each)}
    if egg := re.fullmatch(_NAMED, options.pop("egg", ""), re.A):
        name, extras = name or egg[1] or "", extras or egg[2] or ""
    if last := re.fullmatch(r"(.*)\[([\w,.-]*)\]", rest, re.A):
        rest, extras = last.groups()
    path, _, ref = rest.rpartition("@") if "@" in rest else (rest, "", "")
    subdirectory = options.pop("subdirectory", "").strip("/")
    is_plain = re.fullmatch(_PLAIN, path + ref + subdirectory, re.A) and not ref.startswith("-")
    if options or not is_plain or ".." in subdirectory.split("/"):
        raise NotLockableError("mcplock does not understand the address of its repository")
    names = frozenset(map(normalised, re.findall(r"[^\s,]+", extras)))
    return Request(normalised(name), names), name, Repository(host + path, ref, subdirectory)


class PythonLaunch(NamedTuple):
    is_pipx: bool
    asked: Asked
    # Empty if it has the name of a package that only its repository can tell.
    executable: str
    flags: Mapping[str, tuple[Flag, ...]]
    repository: Repository | None = None
    # Whether uvx would pass over a tool that is installed.
    skips_installed: bool = False
    # Whether the executable has the package's name, and the launch spells both in the normal way.
    is_plainly_named: bool = False
    # Asked for by a flag, or by a variable that the package manager does not get.
    python: str | None = None
    tool_folder: str | None = None

    def is_run_by_uvx(self, backend: str) -> bool:
        """Whether uvx starts it. pipx hands over a plain launch if uv is its backend, and runs any other itself."""
        return not self.is_pipx or (backend == "uv" and self.is_plainly_named)

    def words(self, effect: str) -> list[str]:
        return [flag if value is None else f"{flag}={value}" for flag, value in self.flags.get(effect, ())]

    def values(self, flag: str) -> list[str]:
        return [value or "" for flags in self.flags.values() for each, value in flags if each == flag]

    def value(self, flag: str) -> str | None:
        return next(reversed(self.values(flag)), None)

    def admits(self, tree: Tree) -> bool:
        locked, wanted = lock.read_asked(tree.files), self.asked.of(tree.release.name)
        python = re.fullmatch(r"3\.[0-9]{1,3}", self.value("--python") or "")
        return (
            tree.release.package == f"pypi:{wanted.requests[0].name}"
            and (locked.options, locked.repository) == (wanted.options, wanted.repository)
            and {request[:2] for request in locked.requests} == {request[:2] for request in wanted.requests}
            and all(is_met(request, tree.packages) for request in wanted.requests)
            and all(request in locked.requests or request.exact or not request.versions for request in wanted.requests)
            and (python is None or numbers(python[0]) >= lock.read_locked(tree.files).lowest_python[:2])
        )


def python_launch(launch: PackageLaunch, env: Mapping[str, str]) -> PythonLaunch:
    """Reads a launch by uvx or pipx. Raises `NotLockableError`."""
    program = launch.launcher.program
    is_pipx = launch.launcher.locked_as == "pipx"
    flags = _flags_by_effect(launch)
    options = _recorded_options(flags.get("resolution", ()))
    git = _git_reference(launch.package.text)
    server, written, repository = git or (_request(launch.package, takes_at=not is_pipx), launch.package.name, None)
    others = {_request(package, takes_at=False) for package in launch.extra_packages} - {server}
    if not is_pipx and re.fullmatch(_INTERPRETER, server.name):
        raise NotLockableError(f"{program} starts Python itself, not a package")
    executable = launch.executable or (server.name if is_pipx else written)
    if (executable or not git) and not re.fullmatch(r"\w[\w.+-]*", executable):
        raise NotLockableError(f"{program} is given a path or a version where an executable's name belongs")
    harmless = flags.get("harmless", ())
    if not is_pipx and env.get("UV_ENV_FILE") and "--no-env-file" not in dict(harmless):
        raise NotLockableError(f"mcplock does not reproduce `UV_ENV_FILE` of {program}")
    asked = Asked((server, *sorted(others, key=str)), options, repository.identity if repository else "")
    is_isolated = ("--isolated", None) in harmless or is_on(env.get("UV_ISOLATED"))
    skips_installed = is_isolated or launch.package.version == "@latest"
    is_plainly_named = bool(written) and (launch.executable or written) == server.name
    return PythonLaunch(is_pipx, asked, executable, flags, repository, skips_installed, is_plainly_named)


def _flags_by_effect(launch: PackageLaunch) -> dict[str, tuple[Flag, ...]]:
    """Groups the launch's flags, each in uv's long spelling."""
    program = launch.launcher.program
    column = 1 if launch.launcher.locked_as == "pipx" else 0
    effects = {flag: effect for effect, row in FLAGS.items() for flag in row[column].split()}
    flags: dict[str, tuple[Flag, ...]] = {}
    for written, value, _ in launch.options:
        flag = _LONG.get(written, written)
        if flag not in effects:
            raise NotLockableError(f"mcplock does not reproduce `{written}` of {program}")
        synonyms = {"--pre": ("--prerelease", "allow"), "--cooldown": ("--exclude-newer", f"P{value}D")}
        flags[effects[flag]] = (*flags.get(effects[flag], ()), synonyms.get(flag, (flag, value)))
    return flags


def _recorded_options(flags: tuple[Flag, ...]) -> tuple[str, ...]:
    options = {flag: f"{flag} {value}" for flag, value in flags}
    for flag, option in options.items():
        if not lock.is_option(option):
            raise NotLockableError(f"mcplock does not understand the value of `{flag}`")
    return tuple(sorted(options.values()))


def is_on(value: str | None) -> bool:
    return (value or "").lower() in ("1", "true", "yes", "on", "y", "t")


def _request(package: Package, *, takes_at: bool) -> Request:
    if package.source == "path" or package.text.lower().endswith(lock.ARCHIVE_ENDS):
        raise NotLockableError("it takes a package from a path, not from a registry")
    extras = re.search(r"\[(.*?)\]", package.text)
    names = ",".join(normalised(name) for name in re.findall(r"[^\s,]+", extras[1])) if extras else ""
    versions = re.sub(r" *([,<>=~!@]) *", r"\1", package.version or "").strip().lower()
    if takes_at and versions.startswith("@"):
        versions = "" if versions == "@latest" else f"=={versions[1:]}"
    request = request_in(normalised(package.name) + (f"[{names}]" if names else "") + versions)
    if package.source != "registry" or request is None:
        raise NotLockableError("it names a package by something other than a registry's name and versions")
    return request
