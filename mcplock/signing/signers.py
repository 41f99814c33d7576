"""Who may approve: a file in OpenSSH's `allowed_signers` format, and how many people a set of signatures is."""

import base64
import calendar
import functools
import hashlib
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from mcplock.core.errors import AirlockError, Place, cause_of
from mcplock.signing import sshsig
from mcplock.signing.sshsig import Signature
from mcplock.system import native
from mcplock.system.files import decode_text, is_present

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
APPROVAL, RECEIPT, SIGNERS, THAW = "mcplock-approval", "mcplock-receipt", "mcplock-signers", "mcplock-thaw"
LOCK, UNREVOKE, GRANT = "mcplock-lock", "mcplock-unrevoke", "mcplock-grant"
# The name of the key that signs receipts. It is never a person.
GUARD = "mcplock-guard"

_LARGEST_FILE = 32 * 1024**2
_MOST_ENTRIES = 100_000


class Limits(NamedTuple):
    # Patterns; none means any.
    namespaces: tuple[str, ...] = ()
    valid_after: float = 0
    valid_before: float = float("inf")

    def allow(self, namespace: str, when: float) -> bool:
        is_named = not self.namespaces or _matches(namespace, self.namespaces)
        return is_named and self.valid_after <= int(when) <= self.valid_before


class SignerLine(NamedTuple):
    """One line, read as OpenSSH reads it. `AirlockError` says why it enrols nobody."""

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


def _fits(text: str, pattern: str) -> bool:
    return fnmatchcase(text, pattern.replace("[", "[[]")) if _has_wildcard(pattern) else text == pattern


def _matches(text: str, patterns: Sequence[str]) -> bool:
    """Whether some pattern matches, and none that starts with `!`."""
    excludes = [each.startswith("!") for each in patterns if _fits(text, each.removeprefix("!"))]
    return bool(excludes) and not any(excludes)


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


class Signer(NamedTuple):
    name: str
    key: bytes
    limits: Limits = Limits()
    comment: str = ""
    line: int = 0
    # Equal for all entries of a file that are one person's.
    person: int = 0
    # For each further list, what its entries for this key allow. One of each must allow a signature too.
    also_in: tuple[frozenset[Limits], ...] = ()

    @property
    def fingerprint(self) -> str:
        return "SHA256:" + base64.b64encode(hashlib.sha256(self.key).digest()).decode().rstrip("=")

    def may_sign(self, namespace: str, when: float) -> bool:
        return (
            (self.name == GUARD) == (namespace == RECEIPT)
            and self.limits.allow(namespace, when)
            and _further_lists_allow(self.also_in, namespace, when)
        )


class SignersFile(NamedTuple):
    signers: tuple[Signer, ...]
    # The number of each line that enrols nobody, and why. As in OpenSSH, it spoils no other line.
    passed_over: tuple[tuple[int, str], ...]


def signer_line(name: str, key: bytes, *, namespace: str = "", comment: str = "") -> str:
    option = namespace and f'namespaces="{namespace}"'
    return " ".join(filter(None, [name, option, sshsig.key_type(key), base64.b64encode(key).decode(), comment])) + "\n"


def signers_text(path: Path, shown: str) -> str:
    """Bytes that are not UTF-8, as a comment may have, are kept as surrogates."""
    try:
        with native.when_free(lambda: open(path, "rb")) as file:
            data = file.read(_LARGEST_FILE + 1)
    except OSError as fault:
        raise AirlockError(f"cannot read {shown}: {cause_of(fault)}", "check the path and its permissions") from None
    if len(data) > _LARGEST_FILE:
        limit = f"{_LARGEST_FILE // 1024**2} MiB"
        raise AirlockError(f"{shown} is over the limit of {limit}", "check that this is the right file")
    try:
        return decode_text(data, shown, AirlockError).text
    except AirlockError:
        return data.decode(errors="surrogateescape")


def read_signers(path: Path) -> list[Signer]:
    """Reads a list of signers.

    No file means nobody. One whose every person is passed over is an error, or else anyone could enrol.
    """
    if not is_present(path):
        return []
    signers, passed_over = parse_file(signers_text(path, path.name), path.name)
    if passed_over and all(each.name == GUARD for each in signers):
        number, why = passed_over[0]
        raise AirlockError(why, "correct or remove that line", at=Place(path.name, number))
    return list(signers)


def parse_signers(text: str, shown: str) -> list[Signer]:
    return list(parse_file(text, shown).signers)


@functools.lru_cache(maxsize=4)  # The file is read again for each server and each look at a request.
def parse_file(text: str, shown: str) -> SignersFile:
    _refuse_if_too_many(text.count("\n"), shown)
    signers: list[Signer] = []
    passed_over, people, names = [], _People(), 0
    for number, written in _entries(text, shown):
        try:
            line = SignerLine.parse(written)
        except AirlockError as error:
            passed_over.append((number, error.message))
            continue
        _refuse_if_too_many(names := names + len(line.principals), shown)
        try:
            signers += _signers_on(line, number, people)
        except AirlockError as error:
            passed_over.append((number, error.message))
    return SignersFile(tuple(each._replace(person=people.of(each.name)) for each in signers), tuple(passed_over))


def narrowed(signers: Sequence[Signer], further: Sequence[Sequence[Signer]]) -> list[Signer]:
    """Keeps the signers whose key is in every further list too."""
    kept = list(signers)
    for other in further:
        found: defaultdict[bytes, set[Limits]] = defaultdict(set)
        for each in other:
            found[each.key].add(each.limits)
        limits = {key: frozenset(own) for key, own in found.items()}
        kept = [each._replace(also_in=(*each.also_in, limits[each.key])) for each in kept if each.key in limits]
    return kept


def signer_of(
    signature: Signature, message: bytes, namespace: str, signers: Sequence[Signer], when: float | None = None
) -> Signer:
    """Finds which of the signers signed the message for this purpose, or raises `AirlockError`."""
    signature.check(message, namespace)
    guards = {sshsig.key_identity(each.key) for each in signers if each.name == GUARD}
    known = [each for each in signers if each.key == signature.key]
    if not known:
        raise AirlockError("the key is not an enrolled signer's", "`mcplock signers list` shows who may sign")
    when = time.time() if when is None else when
    allowed = [each for each in known if each.may_sign(namespace, when)]
    if not allowed or (namespace != RECEIPT and sshsig.key_identity(signature.key) in guards):
        raise AirlockError(f"the key of `{known[0].name}` may not sign this, or not at this time")
    return allowed[0]


def people_among(some: Iterable[Signer], signers: Sequence[Signer]) -> list[str]:
    """Gives one name for each person. Two names with one key are one person, and so are two keys under one name."""
    person_called = {each.name: each.person for each in signers}
    people: dict[int, str] = {}
    for signer in some:
        people.setdefault(person_called[signer.name], signer.name)
    return sorted(people.values())


def approvers(signers: Sequence[Signer]) -> list[str]:
    now = time.time()
    return people_among((each for each in signers if each.may_sign(APPROVAL, now)), signers)


@functools.lru_cache(maxsize=1024)  # Many names may share one key, and with it these.
def _further_lists_allow(lists: tuple[frozenset[Limits], ...], namespace: str, when: float) -> bool:
    return all(any(each.allow(namespace, when) for each in entries) for entries in lists)


def _refuse_if_too_many(count: int, shown: str) -> None:
    if count > _MOST_ENTRIES:
        message = f"{shown} is over the limit of {_MOST_ENTRIES:,} lines or names"
        raise AirlockError(message, "check that this is the right file")


def _entries(text: str, shown: str) -> Iterable[tuple[int, str]]:
    """Yields each line that is neither blank nor a comment, with its number."""
    for number, whole in enumerate(text.split("\n"), start=1):
        line = whole.rstrip(" \t\r").lstrip(" \t")
        if "\r" in line:  # To OpenSSH that ends no line, so what follows would pass for a comment.
            raise AirlockError(
                "a line ends with a carriage return alone",
                "save the file with LF or CRLF line ends",
                at=Place(shown, number),
            )
        if line and not line.startswith("#"):
            yield number, line


def _signers_on(line: SignerLine, number: int, people: "_People") -> list[Signer]:
    """Reads whom a line enrols. Even a line that enrols nobody tells whose a key is, so that comes first."""
    people.join(line.literals, line.key)
    people.join(line.literals, sshsig.key_identity(line.key))
    if sshsig.key_type(line.key) != line.kind:
        raise AirlockError("the key is not of the type that the line gives")
    limits = line.limits()
    return [Signer(name, line.key, limits, line.comment, number) for name in line.names()]


class _People:
    """Disjoint sets of names and keys."""

    def __init__(self) -> None:
        self._numbers: dict[object, int] = {}
        self._parents: list[int] = []

    def join(self, names: Iterable[str], key: object) -> None:
        for name in names:
            one, other = sorted((self.of(name), self._root(key)))
            self._parents[other] = one

    def of(self, name: str) -> int:
        return self._root(name.casefold())

    def _root(self, mark: object) -> int:
        parents = self._parents
        number = self._numbers.setdefault(mark, len(parents))
        if number == len(parents):
            parents.append(number)
        while parents[number] != number:
            parents[number] = parents[parents[number]]
            number = parents[number]
        return number
