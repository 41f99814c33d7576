"""A git repository as npm's command line names it. The forms are those of npm-package-arg and hosted-git-info."""

import re
from typing import NamedTuple
from urllib.parse import unquote

_HOSTS = {"github": "github.com", "gitlab": "gitlab.com", "bitbucket": "bitbucket.org", "gist": "gist.github.com"}
# In `NAME@URL`, the name is only that of a folder.
_ALIAS = r"^(?:@[\w.~-]+/)?[\w.~-]+@(?=git[+:@]|(?:https|ssh|github|gitlab|bitbucket|gist):|[\w-]+/)"
_SHORTCUT = r"(?:(github|gitlab|bitbucket|gist):)?(\w[\w./-]*)"
_HOSTED = r"(?:https://|ssh://git@|git://|git@)(?:www\.)?([\w.]+)[:/]([\w.-]+/[\w.-]+?)(?:/tree/([^/]+))?/?"
_URL = r"(?:https?|ssh|git)://(?:[^/\s]*@)?[\w\[][^\s@?]*|file://[^\0\n?]+"
_SCP = r"(?:ssh://)?(\w[\w.-]*@\w[\w.-]*:(?!\d+/)[\w~/][^\s@?]*)"
_LOGIN = r"(?<=://)[^/]*@|^[^/:]*@"
_REF = r"\w[\w./+@-]*"
_COMMIT = r"[0-9a-f]{40}|[0-9a-f]{64}"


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

    @property
    def names_plain_ref(self) -> bool:
        """Whether the ref is a branch, a tag or a commit, and not `semver:` or `path:`."""
        return not self.ref or re.fullmatch(_REF, self.ref) is not None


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


def is_git_request(request: str) -> bool:
    """Whether a native file's request is for a repository. git gets the address from the launch, never from that."""
    return request.startswith("git+")


def resolved_commit(resolved: str, request: str) -> str | None:
    """Reads the commit in a lock entry's `resolved`. None unless it is of the repository that is asked for."""
    address, _, commit = resolved.partition("#")
    asked, _, ref = request.partition("#")
    is_asked = address == asked and (ref == commit or not is_commit(ref))
    return commit if is_asked and is_git_request(request) and is_commit(commit) else None


def is_commit(ref: str) -> bool:
    return re.fullmatch(_COMMIT, ref) is not None


def _hosted(host: str, path: str) -> tuple[str, str]:
    path = path.removesuffix(".git")
    if host == _HOSTS["gist"]:
        path = path.rpartition("/")[2]
    return f"https://{host}/{path}.git", f"git@{host}:{path}.git"
