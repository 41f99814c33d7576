"""Why uv or pip failed. Neither has error codes, so this is the one place that reads their words.

A failure that is not recognised is still a failure.
"""

import re
from collections.abc import Collection

from mcplock.core.errors import SERVER_ID
from mcplock.core.packages import normalised
from mcplock.core.release import NO_DATES, BuildNeededError, ReleaseError
from mcplock.releases.pypi.lock import numbers

_NAME = r"([A-Za-z0-9][\w.-]*)"
_SETTINGS = "check the index settings of uv or pip"

# Cause: what uv or pip says, our message and our hint. The first that fits is reported.
CAUSES = {
    "space": (
        r"No space left on device|Disk quota exceeded|not enough space on the disk",
        "the disk is full",
        "make room, and try again",
    ),
    "hash": (
        r"Hash mismatch for|DO NOT MATCH THE HASHES",
        "its registry serves other bytes under a locked version",
        "do not run them: find out who changed the package or the registry",
    ),
    "git": (
        r"Git operation failed|Git executable not found|Cannot find command 'git'|git (?:clone|fetch) .* did not",
        "its repository cannot be reached, or does not have the commit",
        "check that git is installed, and that `git clone` works with the address in the config",
    ),
    "build": (
        r"Failed to build|build backend returned an error|subprocess-exited-with-error",
        "a package failed to build from source",
        "install what the build needs, or name a version that has a wheel",
    ),
    "login": (
        r"401 Unauthorized|403 Forbidden|(?:401|403) (?:Client )?Error|Missing credentials",
        "its registry refused the login",
        "check the credentials that uv or pip has for the index",
    ),
    "python": (
        r"No interpreter found|No download found",
        "no Python that it can use is installed",
        "install one, for example with `uv python install`",
    ),
    "network": (
        r"Failed to fetch|error sending request|network was disabled|connectivity is disabled|connection broken by"
        r"|connection error:|5\d\d Server Error",
        "its registry cannot be reached",
        f"check the network, and {_SETTINGS}",
    ),
    "no times": (
        r"is missing an upload date.* was filtered by `exclude-newer`",
        *NO_DATES,
    ),
    "young": (
        rf"`{_NAME}` was filtered by `exclude-newer`",
        "no release of it, or of a package that it needs, is old enough",
        "wait, name an exact version in the config, or change `min-age`, --as-of or uv's `exclude-newer`",
    ),
    "platform": (
        r"has no wheels with a matching|have no wheels with a matching",
        "a package that it needs has no wheel for this platform and Python",
        "use another Python, or name a version that has one",
    ),
    "old python": (
        r"does not satisfy Python ?>=? ?(\d+\.\d+(?:\.\d+)?)",
        "it needs a newer Python than the launch selects",
        "name a newer one with `--python` in the config",
    ),
    "missing": (
        r"was not found in the (?:package registry|provided)|there (?:is no version|are no versions) of",
        "its registry has no such package or version",
        f"check the name and version in the config, and {_SETTINGS}",
    ),
    "no file": (
        rf"No matching distribution found for {_NAME}",
        "its registry has no wheel of a locked version for this platform and Python",
        _SETTINGS,
    ),
    "conflict": (
        r"No solution found",
        "no set of versions meets what its packages ask for",
        "name another version in the config",
    ),
}
_NO_WHEEL = rf"Wheels are required for `{_NAME}`"
_NO_DATE = r"([A-Za-z0-9][\w.-]*?)-\d\S* is missing an upload date"
# These are about the packages, so another request may succeed.
_OF_PACKAGES = ("no times", "young", "platform", "old python", "missing", "no file", "conflict")


class Failure(Exception):
    def __init__(self, program: str, output: str) -> None:
        super().__init__(program)
        self._program = program
        self.last_words = [line for line in output.splitlines() if line.strip()][-10:]
        self._text = " ".join(output.replace("\N{BOX DRAWINGS LIGHT VERTICAL}", " ").split())
        causes = (cause for cause, row in CAUSES.items() if re.search(row[0], self._text))
        self.cause = next(causes, None)
        self.is_of_packages = self.cause in _OF_PACKAGES
        # The packages that have only a source distribution.
        self.without_wheel = self._names(_NO_WHEEL)
        # Those for which pip found no file. It does not say whether they have a source distribution.
        self.without_file = self._names(CAUSES["no file"][0])
        self.too_young = self._names(CAUSES["young"][0]) if self.cause == "young" else frozenset()
        self.undated = self._names(_NO_DATE) if self.cause == "no times" else frozenset()
        self.python_needed = min(map(numbers, re.findall(CAUSES["old python"][0], self._text)), default=None)

    def blame_age(self, packages: set[str]) -> None:
        """Supplies what an old uv does not say: that `exclude-newer` has kept these from it."""
        if packages & (undated := self._names(_NO_DATE)):
            self.cause, self.undated = "no times", undated
        else:
            self.cause, self.too_young = "young", frozenset(packages)

    def mentions(self, package: str) -> bool:
        return re.search(rf"(?<![\w.-]){re.escape(package)}(?![\w-])", self._text) is not None

    @property
    def error(self) -> ReleaseError:
        if self.without_wheel:
            return build_needed(self.without_wheel)
        general = (f"{self._program} failed", f"see what {self._program} said")
        message, hint = CAUSES[self.cause][1:] if self.cause else general
        return ReleaseError(message, hint, self.last_words)

    def _names(self, pattern: str) -> frozenset[str]:
        return frozenset(map(normalised, re.findall(pattern, self._text) if self.is_of_packages else ()))


def build_needed(packages: Collection[str]) -> BuildNeededError:
    names = sorted(packages)
    flags = " ".join(f"--allow-scripts {name}" for name in names)
    return BuildNeededError(
        f"{', '.join(names)} must be built from source here, which runs {'their' if names[1:] else 'its'} code",
        f"to allow that, run `mcplock pin {SERVER_ID} --release {flags}`",
        frozenset(names),
    )
