"""A Python package that a launch takes from a git repository."""

import re
from typing import NamedTuple

from mcplock.core.digests import digest
from mcplock.core.packages import normalised
from mcplock.core.release import NotLockableError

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


class GitReference(NamedTuple):
    repository: Repository
    # As written. Empty if only the repository can tell.
    name: str
    extras: frozenset[str]


def git_reference(text: str) -> GitReference | None:
    """Reads `[NAME[EXTRAS] @] git+URL[@REF][#subdirectory=FOLDER]`. None if the text names no repository."""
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
    return GitReference(Repository(host + path, ref, subdirectory), name, names)
