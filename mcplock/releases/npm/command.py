"""Runs the user's npm with the launcher's registry settings, in a folder of ours, and names its failures."""

import contextlib
import copy
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from mcplock.core.errors import SERVER_ID, cause_of
from mcplock.core.jsontext import object_in
from mcplock.core.launch import Target
from mcplock.core.masking import without_login
from mcplock.core.release import ReleaseError
from mcplock.releases import running
from mcplock.releases.npm.launch import NpmLaunch
from mcplock.releases.npm.npmrc import Npmrc, text_of
from mcplock.releases.variables import script_environment
from mcplock.system.temporary import temporary

# Whatever the user has set. Every npm since 9 knows these.
_FIXED = (
    *("--json", "--parseable=false", "--color=false", "--progress=false", "--loglevel=warn", "--timing=false"),
    *("--update-notifier=false", "--audit=false", "--fund=false", "--global=false", "--location=project"),
    "--git=git",
)
_IN_FOLDER = (
    *("--dry-run=false", "--force=false", "--package-lock=true", "--lockfile-version=3"),
    *("--save=true", "--ignore-scripts=true", "--bin-links=true", "--engine-strict=false", "--prefer-dedupe=false"),
    *("--legacy-peer-deps=false", "--strict-peer-deps=false", "--install-strategy=hoisted"),
    *("--include=prod", "--include=dev", "--include=optional", "--include=peer"),
)
# npm looks for `sh` among the packages' executables first.
_NO_SHELL_OF_THEIRS = () if os.name == "nt" else ("--script-shell=/bin/sh",)
# An older npm passes over a variable that it does not know. None takes the user's away.
_VARIABLES: Mapping[str, str | None] = {
    "allow_git": "none",
    "allow_scripts": None,
    "strict_allow_scripts": "false",
    "global_style": None,
    "legacy_bundling": None,
}
# Of one command line, which cmd.exe limits to 8,191 characters.
_AT_ONCE = 100
NO_VERSION = ("ETARGET", "ENOVERSIONS")

_UNREACHABLE = """
    ECONNREFUSED ECONNRESET ENOTFOUND EAI_AGAIN EAI_FAIL ETIMEDOUT ENETUNREACH ENETDOWN EHOSTUNREACH EPIPE EPROTO
    ERR_SOCKET_TIMEOUT ECONNECTIONTIMEOUT EIDLETIMEOUT ERESPONSETIMEOUT ETRANSFERTIMEOUT FETCH_ERROR E407 E408 E429 E500
    E502 E503 E504
"""
_CERTIFICATE = """
    SELF_SIGNED_CERT_IN_CHAIN DEPTH_ZERO_SELF_SIGNED_CERT UNABLE_TO_VERIFY_LEAF_SIGNATURE UNABLE_TO_GET_ISSUER_CERT
    UNABLE_TO_GET_ISSUER_CERT_LOCALLY CERT_HAS_EXPIRED ERR_TLS_CERT_ALTNAME_INVALID
"""
# npm's error codes: the message and the hint.
_CAUSES = {
    _UNREACHABLE: ("its registry cannot be reached", "check the network, and npm's `registry` and proxy settings"),
    _CERTIFICATE: ("npm does not trust its registry's certificate", "check npm's `cafile` setting"),
    "ENOTCACHED": ("npm is set to stay offline, and its cache lacks a package", "turn npm's `offline` setting off"),
    "E401 E403 ENEEDAUTH EOTP": ("its registry refused access", "run `npm login`, or check the token in .npmrc"),
    "E404": ("its registry does not have a package that it needs", "check the name, and npm's `registry` setting"),
    "ETARGET ENOVERSIONS": ("its registry does not have a version that it needs", "check the version in the config"),
    "EINTEGRITY": (
        "its registry served other bytes than the hash allows, under the same version",
        "nothing of them was run; find out why they differ before you lock it again",
    ),
    "ENOSPC EDQUOT": ("the disk is full", "free some space, and try again"),
    "EACCES EPERM EROFS": ("npm may not write to a folder that it needs", "check the permissions of npm's cache"),
    "EBADPLATFORM": ("a package that it needs does not support this platform", "use it on a platform that it supports"),
    "ERESOLVE": ("its packages ask for versions that conflict", "try another version"),
    "EUSAGE": ("npm does not accept its locked files", f"run `mcplock pin --upgrade {SERVER_ID}` to lock it again"),
}


Start = Callable[[Target], running.Finished]


class NpmError(ReleaseError):
    def __init__(self, code: str, quoted: Sequence[str]) -> None:
        known = (cause for codes, cause in _CAUSES.items() if code in codes.split())
        super().__init__(*next(known, ("npm failed", "see what npm said")), quoted)
        self.code = code


class Listing(NamedTuple):
    """What a registry says of a package."""

    # In npm's order, lowest first.
    versions: list[str]
    tags: dict[str, str]
    # When each version appeared.
    times: dict[str, datetime]


class Npm:
    def __init__(self, target: Target, launch: NpmLaunch, env: Mapping[str, str], npmrc: Npmrc, root: Path) -> None:
        self.root = root
        self.cwd = Path(os.path.realpath(target.cwd or "."))
        self.env, self.npmrc, self.cache = env, npmrc, npmrc.cache
        # Only to be read. npm gets `env`.
        self.launchers_env = target.env
        self.launcher, self._flags, self._written = target.argv[0], launch.flags, launch.written
        self._listings: dict[str, Listing] = {}

    def which(self, program: str) -> str | None:
        """Finds a program on the server's PATH."""
        places = (self.cwd / place for place in running.path_folders(self.env))
        return next(filter(None, (_program_in(place, program) for place in places)), None)

    @cached_property
    def settings(self) -> dict[str, Any]:
        """npm's settings as the launcher has them, without the secret ones."""
        # The command refuses to run in a workspace.
        return object_in(self._run(["config", "list"], cwd=self._workspace_root).out)

    @cached_property
    def global_prefix(self) -> Path:
        """The folder of global installs. npm hides a path with a UUID, which is then worked out as npm does it."""
        if prefix := self._path_setting("prefix") or self.env.get("PREFIX"):
            return Path(prefix)
        return Path(self.node("process.execPath")).parents[0 if os.name == "nt" else 1]

    @cached_property
    def own_cutoff(self) -> datetime | None:
        """The time that the user's `before` or `min-release-age` gives."""
        age = self.settings.get("min-release-age")
        by_age = datetime.now(UTC) - timedelta(days=age) if age and isinstance(age, int | float) else None
        return min(filter(None, (_time(self.settings.get("before")), by_age)), default=None)

    @property
    def any_age(self) -> list[str]:
        """The flags that lift the user's cutoff."""
        return ["--before=null"] if self.own_cutoff else []

    @property
    def project(self) -> Path:
        """The folder whose .npmrc and node_modules the launcher would use."""
        return self._workspace_root or next(iter(self._packages_around), self.cwd)

    def listing(self, name: str) -> Listing:
        """Asks the registry about a package. npm gets no cache, from which it would answer in an outage."""
        if name not in self._listings:
            with scratch() as folder:
                flags = ["--tag=latest", *([] if self.settings.get("offline") else [f"--cache={folder}"])]
                # npm says nothing without a version to say it of, and a package need not have a `latest`.
                request = self._written.get(name) or self.settings.get("tag")
                answers = self._view(name, *flags) or self._view(f"{name}@{request}", *flags)
            self._listings[name] = _listing(answers[0] if answers else None)
        return self._listings[name]

    def matching(self, package: str) -> list[str]:
        """The registry's versions for `NAME@REQUEST`. For `*`, only the default tag's."""
        try:
            return list(map(str, self._view(package, "version")))
        except NpmError as error:
            if error.code in ("E404", "ETARGET"):
                return []
            raise

    def run_in(
        self, folder: Path, *words: str, variables: Mapping[str, str] = {}, start: Start = running.run_target
    ) -> running.Finished:
        """Runs npm on the folder from the server's own, where relative settings and a version manager's pick hold."""
        # `--prefix` alone would move the global settings too.
        global_settings = self._path_setting("globalconfig") or self.global_prefix / "etc" / "npmrc"
        place = [f"--prefix={folder}", f"--globalconfig={global_settings}"]
        # These outrank the settings that they stand for, but npm warns of them.
        old = [f"--{name}=false" for name in ("global-style", "legacy-bundling") if self.settings.get(name)]
        # npm 10 runs the `prepare` of a workspace or a repository in spite of --ignore-scripts.
        no_shell = None if "--ignore-scripts=false" in words else self.which("true")
        place += [f"--script-shell={no_shell}"] if no_shell else []
        with _linked(self.project / ".npmrc", folder / ".npmrc"):
            return self._run([words[0], *place, *_IN_FOLDER, *old, *words[1:]], variables, start=start)

    def run_alone(
        self, folder: Path, env: Mapping[str, str], *words: str, variables: Mapping[str, str], start: Start
    ) -> None:
        """As `run_in`, with no settings but those in `env`."""
        alone = copy.copy(self)
        alone.env, alone._flags = env, ()
        alone._run([words[0], f"--prefix={folder}", *_IN_FOLDER, *words[1:]], variables, start=start)

    def plain_settings(self) -> dict[str, str]:
        """The settings that the user has made and that hold no login, named as in a variable."""
        # The launcher's own variables are the config's choice, and npm does not get them.
        return Npmrc(str(self.project), self.env, self._flags, is_project=True).without_logins()

    def add_to_cache(self, packages: Sequence[str]) -> None:
        for at in range(0, len(packages), _AT_ONCE):
            self._run(["cache", "add", f"--cache={self.cache}", *self.any_age, *packages[at : at + _AT_ONCE]])

    def download(self, package: str, folder: Path) -> None:
        """Puts its archive into the folder."""
        self._run(["pack", f"--pack-destination={folder}", "--dry-run=false", *self.any_age, package])

    def fetch(self, packages: Sequence[str]) -> None:
        """Brings npx's copy of these up to date, and runs none of their code."""
        named = [f"--cache={self.cache}", *(f"--package={each}" for each in packages)]
        self._run(["exec", "--yes", "--ignore-scripts", *named, *_NO_SHELL_OF_THEIRS, "--call=exit"])

    def without_logins(self) -> "Npm":
        """Returns a copy without any token, since a script inherits npm's variables and gets its flags as more."""
        bare = copy.copy(self)
        bare.env = script_environment(self.env, "npm", self.npmrc.logins)
        bare._flags = tuple(without_login(flag) for flag in self._flags if not flag.startswith(("--_auth", "--key")))
        return bare

    def node(self, expression: str) -> str:
        return running.run(["node", "--print", expression], str(self.cwd), self.env).out.strip()

    def _path_setting(self, name: str) -> str | None:
        by_flag = [flag.partition("=")[2] for flag in reversed(self._flags) if flag.startswith(f"--{name}=")]
        by_variable = [value for variable, value in self.env.items() if variable.lower() == f"npm_config_{name}"]
        return next(filter(None, [self.settings.get(name), *by_flag, *by_variable]), None)

    @cached_property
    def _packages_around(self) -> list[Path]:
        folders = (self.cwd, *self.cwd.parents)
        return [each for each in folders if any(os.path.exists(each / n) for n in ("package.json", "node_modules"))]

    @cached_property
    def _workspace_root(self) -> Path | None:
        """npm knows best, but masks what looks like a secret in the path that it prints. So it gives the depth."""
        roots = [each for each in self._packages_around[1:] if "workspaces" in manifest_in(each)]
        depth = len(Path(self._run(["prefix", "--json=false"]).out.strip()).parts) if roots else 0
        return next((each for each in roots if len(each.parts) == depth), None)

    @cached_property
    def _program(self) -> str:
        place = os.path.dirname(self.launcher)
        if found := (place and _program_in(self.cwd / place, "npm")) or self.which("npm"):
            return found
        raise ReleaseError("npm was not found on its PATH", "install npm: mcplock locks and installs with it")

    def _run(
        self,
        words: Sequence[str],
        variables: Mapping[str, str] = {},
        cwd: Path | None = None,
        start: Start = running.run_target,
    ) -> running.Finished:
        ours = {f"npm_config_{name}": value for name, value in {**_VARIABLES, **variables}.items()}
        env = {name: value for name, value in self.env.items() if name.lower().replace("-", "_") not in ours}
        env |= {name: value for name, value in ours.items() if value is not None}
        argv = (self._program, words[0], *self._flags, *_FIXED, *words[1:])
        finished = start(Target(argv=argv, cwd=str(cwd or self.cwd), env=env))
        if finished.status == 0:
            return finished
        error = object_in(finished.out).get("error")
        code = str(error.get("code")) if isinstance(error, dict) else ""
        # A project's `devEngines` is about working on that project, but npm holds every command to it.
        if code == "EBADDEVENGINES" and "--force" not in words:
            return self._run([*words, "--force"], variables, cwd, start)
        raise NpmError(code, finished.last_words)

    def _view(self, *words: str) -> list[Any]:
        """One answer for each version that matches. Before npm 12, a single answer comes without its list."""
        try:
            answer = json.loads(self._run(["view", *words]).out)
        except (ValueError, RecursionError):
            return []
        return answer if isinstance(answer, list) else [answer]


def manifest_in(folder: Path) -> dict[str, Any]:
    return object_in(text_of(folder / "package.json"))


def write(folder: Path, files: Mapping[str, str]) -> None:
    with own_files():
        folder.mkdir(exist_ok=True)
        for name, text in files.items():
            (folder / name).write_bytes(text.encode())


@contextlib.contextmanager
def scratch(inside: Path | None = None) -> Iterator[Path]:
    with own_files():
        folder = tempfile.mkdtemp(prefix="mcplock-npm-", dir=inside)
    with temporary(Path(os.path.realpath(folder))) as path:
        yield path


@contextlib.contextmanager
def _linked(source: Path, link: Path) -> Iterator[None]:
    """A kill must leave no copy of a token. Windows may refuse a link, but can delete a copy when its writer ends."""
    with contextlib.ExitStack() as undo:
        if os.path.isfile(source):
            undo.enter_context(temporary(link))
            with own_files():
                try:
                    link.symlink_to(source)
                except OSError:
                    flags = getattr(os, "O_TEMPORARY", 0)
                    written = undo.enter_context(
                        open(link, "xb", 0, opener=lambda *how: os.open(link, how[1] | flags, 0o600))
                    )
                    written.write(source.read_bytes())
        yield


@contextlib.contextmanager
def own_files() -> Iterator[None]:
    try:
        yield
    except OSError as fault:
        raise ReleaseError(f"npm's files cannot be written: {cause_of(fault)}", "check the disk") from None


def _program_in(folder: Path, program: str) -> str | None:
    usual = f"{program}.cmd" if os.name == "nt" else program
    return shutil.which(str(folder / usual)) or shutil.which(str(folder / f"{program}.exe"))


def _listing(answer: object) -> Listing:
    def member(key: str) -> dict[str, Any]:
        value = answer.get(key) if isinstance(answer, dict) else None
        return value if isinstance(value, dict) else {}

    versions = answer.get("versions") if isinstance(answer, dict) else None
    return Listing(
        list(map(str, versions)) if isinstance(versions, list) else [],
        {tag: str(version) for tag, version in member("dist-tags").items()},
        {version: time for version, text in member("time").items() if (time := _time(text))},
    )


def _time(text: object) -> datetime | None:
    try:
        time = datetime.fromisoformat(text) if isinstance(text, str) else None
    except ValueError:
        return None
    return time and (time if time.tzinfo else time.replace(tzinfo=UTC))
