"""What an npx-like launch asks of npm: which packages, with which settings, and which executable."""

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote

from mcplock.core.launchers import PackageLaunch, programs_locked_as
from mcplock.core.release import NotLockableError
from mcplock.releases.npm.lock import Entries, exact_version, is_name, is_request, parent_of, top

# The request of a launch that names no version, or `latest`.
ANY = "*"
NPM, PNPM = programs_locked_as("npm"), programs_locked_as("pnpm")
BUN, YARN = programs_locked_as("bun"), programs_locked_as("yarn")

# These change what the launcher prints, asks or caches, or name the packages. Install scripts are decided at `pin`.
# npm's `-p` is `--parseable`, which is harmless too.
_NPM_HARMLESS = """
    -p --package -y --yes -q --quiet -s --silent -d -dd -ddd --verbose --loglevel --color --no-color --progress
    --no-progress --unicode --no-unicode --timing --no-timing --audit --no-audit --fund --no-fund --update-notifier
    --no-update-notifier --prefer-online --no-prefer-online --prefer-offline --no-prefer-offline --ignore-scripts
    --no-ignore-scripts --foreground-scripts --allow-scripts --logs-dir --logs-max --strict-allow-scripts
    --dangerously-allow-all-scripts
"""
_PNPM_HARMLESS = """
    --package -s --silent --loglevel --reporter --color --no-color --stream --aggregate-output --use-stderr
    --allow-build
"""
_BUN_HARMLESS = "-p --package -y --yes --silent --verbose"
_HARMLESS = {
    **dict.fromkeys(NPM, _NPM_HARMLESS),
    **dict.fromkeys(PNPM, _PNPM_HARMLESS),
    **dict.fromkeys(BUN, _BUN_HARMLESS),
    **dict.fromkeys(YARN, "-p --package -q --quiet"),
}
# These say where the registry is and how to reach it.
_HANDED_ON = """
    --registry --reg --userconfig --globalconfig --cache --offline --no-offline --proxy --https-proxy --noproxy --ca
    --cafile --cert --key --strict-ssl --no-strict-ssl --_auth --local-address --maxsockets --fetch-retries
    --fetch-retry-factor --fetch-retry-maxtimeout --fetch-retry-mintimeout --fetch-timeout --user-agent
    --replace-registry-host --allow-git --allow-remote
"""
_PLAIN_NODE_OPTION = (
    r"--(no-warnings|no-deprecation|trace-(warnings|deprecation|uncaught)|enable-source-maps|use-env-proxy"
    r"|use-(system|openssl|bundled)-ca|openssl-legacy-provider|no-network-family-autoselection"
    r"|(no-)?experimental-(strip-types|transform-types|sqlite|fetch|vm-modules|require-module)"
    r"|(max[-_](old|semi)[-_]space[-_]size|max-http-header-size|disable-warning|dns-result-order)=[\w-]+)"
)
_WHY_NOT = {
    "--bun": "`--bun` runs it with Bun, and mcplock installs for Node.js",
    **{flag: f"with `{flag}` it runs only what is already installed" for flag in ("--no", "--no-install", "--no-yes")},
}
# A git repository as npm's command line names it. The forms are those of npm-package-arg and hosted-git-info.
_HOSTS = {"github": "github.com", "gitlab": "gitlab.com", "bitbucket": "bitbucket.org", "gist": "gist.github.com"}
# In `NAME@URL`, the name is only that of a folder.
_ALIAS = r"^(?:@[\w.~-]+/)?[\w.~-]+@(?=git[+:@]|(?:https|ssh|github|gitlab|bitbucket|gist):|[\w-]+/)"
_SHORTCUT = r"(?:(github|gitlab|bitbucket|gist):)?(\w[\w./-]*)"
_HOSTED = r"(?:https://|ssh://git@|git://|git@)(?:www\.)?([\w.]+)[:/]([\w.-]+/[\w.-]+?)(?:/tree/([^/]+))?/?"
_URL = r"(?:https?|ssh|git)://(?:[^/\s]*@)?[\w\[][^\s@?]*|file://[^\0\n?]+"
_SCP = r"(?:ssh://)?(\w[\w.-]*@\w[\w.-]*:(?!\d+/)[\w~/][^\s@?]*)"
_LOGIN = r"(?<=://)[^/]*@|^[^/:]*@"
_REF = r"\w[\w./+@-]*"


class Repository(NamedTuple):
    # For git, to be tried in turn. They may hold a login.
    urls: tuple[str, ...]
    # What follows `#`. Empty for the default branch.
    ref: str

    @property
    def address(self) -> str:
        """The address as a native file has it, which is without a login."""
        url = re.sub(_LOGIN, "", self.urls[0])
        return f"git+{url}" if "://" in url else f"git+ssh://{url}"

    @property
    def request(self) -> str:
        return f"{self.address}#{self.ref}" if self.ref else self.address

    @property
    def likely_name(self) -> str:
        """A guess at the package's name, which only the repository can tell."""
        return re.split("[/:]", self.address.rstrip("/"))[-1].removesuffix(".git")


def repository_in(text: str) -> Repository | None:
    """Reads a package as the command line names it. None if npm would not take it for a repository."""
    place, _, ref = re.sub(_ALIAS, "", text).partition("#")
    url, ref = place.removeprefix("git+"), unquote(ref)
    if (short := re.fullmatch(_SHORTCUT, place)) and (short[1] or place.count("/") == 1):
        return Repository(_hosted(_HOSTS[short[1] or "github"], short[2]), ref)
    if (hosted := re.fullmatch(_HOSTED, url)) and hosted[1] in _HOSTS.values():
        return Repository(_hosted(hosted[1], hosted[2]), hosted[3] or ref)
    if place.startswith("git+ssh://") and (scp := re.fullmatch(_SCP, url)):
        return Repository((scp[1],), ref)
    if place.startswith(("git+", "git://")) and re.fullmatch(_URL, url):
        return Repository((url,), ref)
    return None


def _hosted(host: str, path: str) -> tuple[str, str]:
    path = path.removesuffix(".git")
    if host == _HOSTS["gist"]:
        path = path.rpartition("/")[2]
    return f"https://{host}/{path}.git", f"git@{host}:{path}.git"


class NpmLaunch(NamedTuple):
    # The launcher's name.
    program: str
    # Name: the version, range or tag as written, or "". The server's package is the first.
    written: Mapping[str, str]
    # For npm.
    flags: tuple[str, ...]
    # For the server.
    variables: Mapping[str, str]
    # None: the package's own.
    executable: str | None
    args: tuple[str, ...]
    # Each package as the command line has it.
    texts: tuple[str, ...]
    # Where the one package is, if not in a registry. Its name is then a guess, until `named` gives it.
    repository: Repository | None = None

    def named(self, name: str) -> "NpmLaunch":
        return self._replace(written={name: self.repository.request}) if self.repository else self

    @property
    def name(self) -> str:
        return next(iter(self.written))

    @property
    def requests(self) -> dict[str, str]:
        """The versions that are asked for, as package.json has them."""
        return {name: ANY if text in ("", "latest") else text for name, text in sorted(self.written.items())}

    def allows(self, name: str, entries: Entries) -> bool:
        """Whether the locked version of that package will do. Only npm matches ranges, so a new one never does."""
        request = self.requests[name]
        if name not in (locked := entries[""]["dependencies"]):
            return False
        if self.repository or "resolved" in entries[top(name)]:
            return bool(request == locked[name])
        return request in (ANY, locked[name]) or exact_version(request) == entries[top(name)]["version"]

    def executable_in(self, entries: Entries) -> str | None:
        """Chooses the executable as the launcher does. None if it cannot."""
        if self.executable is not None:
            return self.executable
        bins: dict[str, str] = entries[top(self.name)].get("bin", {})
        unscoped = self.name.rpartition("/")[2]
        # Of several names for one file, only npx takes the first.
        if len(set(bins.values())) == 1 and (self.program in NPM or unscoped not in bins):
            return next(iter(bins))
        return unscoped if unscoped in bins else None

    def runs_from(self, entries: Entries) -> bool:
        """Whether one of the packages brings the program. `--package` only adds to PATH, so it may be any other."""
        name = self.executable_in(entries)
        return any(name in entry.get("bin", ()) for at, entry in entries.items() if not parent_of(at))


def npm_launch(launch: PackageLaunch) -> NpmLaunch:
    """Reads a launch by npx or its like. Raises `NotLockableError`."""
    program = launch.launcher.program
    repository = _repository(launch)
    written = {repository.likely_name: repository.request} if repository else _from_registry(launch)
    flags, variables, is_npm = [], {}, program in NPM
    for option in launch.options:
        declines = option.flag in ("-y", "--yes") and option.value not in (None, "true")
        if is_npm and option.flag in _HANDED_ON.split():
            flags.append(option.flag if option.value is None else f"{option.flag}={option.value}")
        elif is_npm and option.flag == "--node-options":
            variables["NODE_OPTIONS"] = option.value or ""
        elif declines or option.flag not in _HARMLESS[program].split():
            unknown = f"mcplock cannot reproduce what `{option.flag}` does to {program}"
            raise NotLockableError(_WHY_NOT.get(option.flag, unknown))
    texts = tuple(package.text for package in launch.packages)
    return NpmLaunch(program, written, tuple(flags), variables, launch.executable, launch.args, texts, repository)


def loads_no_code(node_options: str) -> bool:
    return all(re.fullmatch(_PLAIN_NODE_OPTION, word) for word in node_options.split())


def _repository(launch: PackageLaunch) -> Repository | None:
    found = [repository_in(package.text) for package in launch.packages if package.source == "other"]
    repository = next(filter(None, found), None)
    if repository and launch.extra_packages:
        raise NotLockableError("it names a repository beside other packages")
    if repository and repository.ref and not re.fullmatch(_REF, repository.ref):  # Such as `semver:` or `path:`.
        raise NotLockableError("what follows its repository's `#` is no branch, tag or commit")
    return repository


def _from_registry(launch: PackageLaunch) -> dict[str, str]:
    written: dict[str, str] = {}
    for package in launch.packages:
        request = (package.version or "").strip()
        if package.source != "registry" or not is_name(package.name) or not is_request(request):
            program = launch.launcher.program
            raise NotLockableError(f"{program} takes its package from a path or a URL, not a registry or a repository")
        if written.setdefault(package.name, request) != request:
            raise NotLockableError("it names one package twice")
    return written
