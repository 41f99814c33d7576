"""One line of an `allowed_signers` file, read as OpenSSH reads it. `AirlockError` says why a line enrols nobody."""

import base64
import calendar
import re
import time
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from mcplock.core.errors import AirlockError
from mcplock.signing import sshsig

NAME = re.compile(r"[A-Za-z0-9_][\w.@+-]{0,63}", re.A)

_LONGEST_LINE = 64 * 1024
_MOST_PATTERNS = 64
# OpenSSH matches nothing against a list that has a longer one.
_LONGEST_PATTERN = 1022

# Only a space or a tab parts two fields. A quote may open anywhere in the names, and its end is theirs.
_NAMES = re.compile(r'[ \t]*+([^ \t"]*+)(?:"([^"]*+)"|[ \t])[ \t]*+(.*)')
# Atomic groups, since Python before 3.11.5 gets a possessive repeat of a group wrong.
_QUOTED = r'"((?>(?:\\"|[^"])*))"'
_OPTIONS_AND_KEY = re.compile(
    rf'(?:(?P<options>(?>(?:\\"|{_QUOTED}|[^ \t"])+))[ \t]++)??'
    r'(?P<kind>[^ \t"]++)[ \t]++(?P<key>AAAA[^ \t]*+)[ \t]*+(?P<comment>.*)'
)
_OPTION = re.compile(rf",*+(namespaces|valid-after|valid-before)={_QUOTED}(?:,(?=.)|\Z)", re.I | re.A)
_TIME = re.compile(
    r"(\d{4})(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(?:([01]\d|2[0-3])([0-5]\d)([0-5]\d|6[01])?)?(Z|UTC)?", re.I | re.A
)
# OpenSSH takes the name of a signature for that of its key.
_KEY_TYPES = {
    "rsa-sha2-256": "ssh-rsa",
    "rsa-sha2-512": "ssh-rsa",
    f"webauthn-{sshsig.PASSKEY_TYPE}": sshsig.PASSKEY_TYPE,
}


class Limits(NamedTuple):
    # Patterns; none means any.
    namespaces: tuple[str, ...] = ()
    valid_after: float = 0
    valid_before: float = float("inf")

    def allow(self, namespace: str, when: float) -> bool:
        is_named = not self.namespaces or _matches(namespace, self.namespaces)
        return is_named and self.valid_after <= int(when) <= self.valid_before


class SignerLine(NamedTuple):
    principals: list[str]
    options: str
    kind: str
    key: bytes
    comment: str

    @classmethod
    def parse(cls, line: str) -> "SignerLine":
        """Parses one line. Raises for a line that says of no key whose it is."""
        if len(line) > _LONGEST_LINE:
            raise AirlockError(f"the line is over the limit of {_LONGEST_LINE // 1024} KiB")
        named = _NAMES.fullmatch(line.partition("\0")[0])
        found = named and _OPTIONS_AND_KEY.fullmatch(named[3])
        if not named or not found:
            raise AirlockError("expected a name, a key's type and the key")
        options = found["options"] or ""
        if "cert-authority" in re.sub(_QUOTED, "", options).lower().split(","):
            raise AirlockError("certificates are not supported, so a `cert-authority` enrols nobody")
        kind = _KEY_TYPES.get(found["kind"], found["kind"])
        return cls(_principals(named), options, kind, _decoded(found["key"]), found["comment"].strip())

    @property
    def literals(self) -> list[str]:
        """The principals that stand for one person each, whether or not we could use them as names."""
        return [each for each in self.principals if each and each[0] != "!" and not _has_wildcard(each)]

    def names(self) -> list[str]:
        """Who is enrolled by it."""
        excluded = _pattern_list([each for each in self.principals if each.startswith("!")])
        _refuse_long_patterns(self.principals)
        names = [each for each in self.literals if NAME.fullmatch(each) and _matches(each, (each, *excluded))]
        if not names:
            raise AirlockError("a name may have up to 64 letters, digits and `_.@+-`; patterns name no one person")
        return list(dict.fromkeys(names))

    def limits(self) -> Limits:
        options, at = {}, 0
        while at < len(self.options):
            if not (found := _OPTION.match(self.options, at)):
                raise AirlockError("the only options here are namespaces, valid-after and valid-before, each in quotes")
            if (name := found[1].lower()) in options:
                raise AirlockError("an option is given twice")
            options[name], at = found[2].replace('\\"', '"'), found.end()
        limits = Limits(
            _pattern_list(options["namespaces"].split(",")) if "namespaces" in options else (),
            _moment(options["valid-after"]) if "valid-after" in options else 0,
            _moment(options["valid-before"]) if "valid-before" in options else float("inf"),
        )
        if limits.valid_before <= limits.valid_after:
            raise AirlockError("valid-before is not later than valid-after")
        return limits


def without_name(line: str, name: str) -> str:
    """The line, for its other names. Their patterns and exclusions stay."""
    named = _NAMES.fullmatch(line)
    assert named
    others = ",".join(each for each in _principals(named) if each != name)
    return f'"{others}" {named[3]}' if re.search(r"^#|[ \t]", others) else f"{others} {named[3]}"


def _principals(named: re.Match[str]) -> list[str]:
    return (named[1] + (named[2] or "")).split(",")


def _decoded(text: str) -> bytes:
    """OpenSSH takes only the one spelling, with its padding and with no spare bit set."""
    try:
        key = base64.b64decode(text, validate=True)
        if base64.b64encode(key).decode() == text:
            return key
    except ValueError:
        pass
    raise AirlockError("the key is not base64")


def _pattern_list(patterns: Sequence[str]) -> tuple[str, ...]:
    if len(patterns) > _MOST_PATTERNS:
        raise AirlockError(f"a list is over the limit of {_MOST_PATTERNS} patterns")
    _refuse_long_patterns(patterns)
    return tuple(patterns)


def _refuse_long_patterns(patterns: Sequence[str]) -> None:
    if any(len(each.removeprefix("!").encode(errors="surrogateescape")) > _LONGEST_PATTERN for each in patterns):
        raise AirlockError(f"a name or pattern is over the limit of {_LONGEST_PATTERN} bytes")


def _matches(text: str, patterns: Sequence[str]) -> bool:
    """Whether some pattern matches, and none that starts with `!`."""
    excludes = [each.startswith("!") for each in patterns if _fits(text, each.removeprefix("!"))]
    return bool(excludes) and not any(excludes)


def _fits(text: str, pattern: str) -> bool:
    return fnmatchcase(text, pattern.replace("[", "[[]")) if _has_wildcard(pattern) else text == pattern


def _has_wildcard(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


def _moment(text: str) -> float:
    """Parses a time as OpenSSH does: a local one knows no summer time, and February 30 is a day in March."""
    if found := _TIME.fullmatch(text):
        year, month, day, hour, minute, second = map(int, found.groups("0")[:6])
        parts = (year, month, day, hour, minute, second, 0, 0, 0)
        try:
            if (moment := calendar.timegm(parts) if found[7] else time.mktime(parts)) > 0:
                return moment
        except (ValueError, OverflowError):
            pass
    raise AirlockError("a time must be written as YYYYMMDD, with HHMM or HHMMSS and a Z if wanted")
