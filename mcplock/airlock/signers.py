"""Who may approve: a file in OpenSSH's `allowed_signers` format, and how many people a set of signatures is."""

import base64
import calendar
import hashlib
import re
import time
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from mcplock.airlock import sshsig
from mcplock.airlock.sshsig import Signature
from mcplock.core.errors import AirlockError, Place
from mcplock.system.files import is_present, read_text

APPROVAL, RECEIPT, SIGNERS, THAW = "mcplock-approval", "mcplock-receipt", "mcplock-signers", "mcplock-thaw"
LOCK, UNREVOKE = "mcplock-lock", "mcplock-unrevoke"
# The name of the key that signs receipts. It is never a person.
GUARD = "mcplock-guard"
NAME = re.compile(r"[A-Za-z0-9_][\w.@+-]{0,63}", re.A)

_LINE = re.compile(r'("[^"]*"|\S+)\s+(?:((?:[^\s"]|"[^"]*")+)\s+)??((?:ssh|ecdsa|sk)-\S+)\s+(\S+)(?:\s+(.*))?')
_OPTION = re.compile(r'([\w-]+)(?:="([^"]*)")?(?:,|$)')


class Signer(NamedTuple):
    name: str
    key: bytes
    # Patterns; none means any.
    namespaces: tuple[str, ...] = ()
    valid_after: float = 0
    valid_before: float = float("inf")
    comment: str = ""
    line: int = 0
    # For each further list, its entries for this key. One of each must allow a signature too.
    also_in: tuple[tuple["Signer", ...], ...] = ()

    @property
    def fingerprint(self) -> str:
        return "SHA256:" + base64.b64encode(hashlib.sha256(self.key).digest()).decode().rstrip("=")

    def may_sign(self, namespace: str, when: float) -> bool:
        patterns = (each.replace("[", "[[]") for each in self.namespaces)  # To OpenSSH only `*` and `?` are special.
        named = [each.startswith("!") for each in patterns if fnmatchcase(namespace, each.removeprefix("!"))]
        allowed = not self.namespaces or (bool(named) and not any(named))
        allowed &= all(any(each.may_sign(namespace, when) for each in entries) for entries in self.also_in)
        return (
            allowed and (self.name == GUARD) == (namespace == RECEIPT) and self.valid_after <= when <= self.valid_before
        )


def signer_line(name: str, key: bytes, *, namespace: str = "", comment: str = "") -> str:
    options = [f'namespaces="{namespace}"'] if namespace else []
    return (
        " ".join([name, *options, sshsig.key_type(key), base64.b64encode(key).decode(), *filter(None, [comment])])
        + "\n"
    )


def read_signers(path: Path) -> list[Signer]:
    """No file means nobody. A file that cannot be read whole is an error."""
    return parse_signers(read_text(path, path.name, AirlockError).text, path.name) if is_present(path) else []


def parse_signers(text: str, shown: str) -> list[Signer]:
    signers = []
    for number, line in enumerate(map(str.strip, text.split("\n")), start=1):
        if "\r" in line:  # To OpenSSH that ends no line, so what follows would pass for a comment.
            raise AirlockError(
                "a line ends with a carriage return alone",
                "save the file with LF or CRLF line ends",
                at=Place(shown, number),
            )
        try:
            signers += _signers_on(line, number) if line and not line.startswith("#") else []
        except AirlockError as error:
            raise AirlockError(error.message, "correct or remove that line", at=Place(shown, number)) from None
    return signers


def narrowed(signers: Sequence[Signer], further: Sequence[Sequence[Signer]]) -> list[Signer]:
    """Those whose key is in every further list too."""
    entries = [
        tuple(tuple(each for each in other if each.key == signer.key) for other in further) for signer in signers
    ]
    return [signer._replace(also_in=own) for signer, own in zip(signers, entries, strict=True) if all(own)]


def signer_of(
    signature: Signature, message: bytes, namespace: str, signers: Sequence[Signer], when: float | None = None
) -> Signer:
    """Raises `AirlockError` unless one of the signers has signed the message for this purpose."""
    signature.check(message, namespace)
    guards = {sshsig.key_identity(each.key) for each in signers if each.name == GUARD}
    known = [each for each in signers if each.key == signature.key]
    if not known:
        raise AirlockError("the key is not an enrolled signer's", "`mcplock signers list` shows who may sign")
    allowed = [each for each in known if each.may_sign(namespace, time.time() if when is None else when)]
    if not allowed or (namespace != RECEIPT and sshsig.key_identity(signature.key) in guards):
        raise AirlockError(f"the key of `{known[0].name}` may not sign this, or not at this time")
    return allowed[0]


def people_among(some: Iterable[Signer], signers: Sequence[Signer]) -> list[str]:
    """One name for each person. Two names with one key are one person, and so are two keys under one name."""
    groups: list[set[object]] = []
    for signer in signers:
        marks = {signer.name.casefold(), sshsig.key_identity(signer.key)}
        groups = [group for group in groups if not group & marks] + [marks.union(*(g for g in groups if g & marks))]
    people: dict[int, str] = {}
    for signer in some:
        person = next(index for index, group in enumerate(groups) if signer.name.casefold() in group)
        people.setdefault(person, signer.name)
    return sorted(people.values())


def approvers(signers: Sequence[Signer]) -> list[str]:
    return people_among((each for each in signers if each.may_sign(APPROVAL, time.time())), signers)


def _signers_on(line: str, number: int) -> list[Signer]:
    found = _LINE.fullmatch(line)
    if found is None:
        raise AirlockError("expected a name, a key's type and the key")
    names, options, kind, encoded, comment = found.groups(default="")
    try:
        key = base64.b64decode(encoded, validate=True)
    except ValueError:
        raise AirlockError("the key is not base64") from None
    if sshsig.key_type(key) != kind:
        raise AirlockError("the key is not of the type that the line gives")
    limits = _options(options)
    after, before = limits.get("valid-after"), limits.get("valid-before")
    signer = Signer(
        "",
        key,
        tuple(limits["namespaces"].split(",")) if "namespaces" in limits else (),
        _moment(after) if after is not None else 0,
        _moment(before) if before is not None else float("inf"),
        comment,
        number,
    )
    principals = names.strip('"').split(",")
    if not all(map(NAME.fullmatch, principals)):
        raise AirlockError("a name may have up to 64 letters, digits and `_.@+-`; patterns name no one person")
    return [signer._replace(name=name) for name in principals]


def _options(text: str) -> dict[str, str]:
    options = {name.lower(): value for name, value in _OPTION.findall(text)}
    if _OPTION.sub("", text) or options.keys() - {"namespaces", "valid-after", "valid-before"}:
        raise AirlockError("the only options here are namespaces, valid-after and valid-before")
    if len(options) < len(_OPTION.findall(text)):
        raise AirlockError("an option is given twice")
    return options


def _moment(text: str) -> float:
    digits = text.removesuffix("Z")
    try:
        parts = time.strptime(digits, {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}[len(digits)])
        return calendar.timegm(parts) if text.endswith("Z") else time.mktime(parts)
    except (KeyError, ValueError, OverflowError):
        raise AirlockError("a time must be written as YYYYMMDD, with HHMM or HHMMSS and a Z if wanted") from None
