"""Finds the hosts, IP and e-mail addresses and credential paths in searchable text.

Each pattern starts with a literal, which `re` finds many times faster than a class of characters.
"""

import ipaddress
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

Kind = Literal[
    "email", "host", "ip", "credentials", "programs", "network", "eval", "native", "script", "startup", "publisher",
    "provenance",
]  # fmt: skip
ADDRESSES: tuple[Kind, ...] = ("email", "host", "ip")


class Mark(NamedTuple):
    offset: int
    kind: Kind
    value: str


_NAME = r"(?:[\w-]{1,63}+\.){1,10}[a-zA-Z][\w-]{1,23}+"
_URL = re.compile(
    r"""://(?:[^\s/@"'`\\]{0,200}+@)?(\[[\da-fA-F:.]{2,45}\]|(?:[\w.-]|\$?\{[^{}\n]{0,80}\}|%s){1,255}+)"""
)
_PORT = re.compile(r":\d+[/\"'`]")
_PLACEHOLDER = re.compile(r".*(?:\}|%s)")
_MAIL_DOMAIN = re.compile(rf"""@(?<=[\w"'`}}+-]@)({_NAME})(?![\w(@]|\.\w)""")
_MAILBOX = re.compile(r"[\w.+%-]*$")
# A range, such as 10.0.0.0/8, is no address to send to.
_OCTETS = re.compile(r"\.\d{1,3}\.\d{1,3}\.\d{1,3}(?![\w.-]|/\d\d?[\"'])")
_FIRST_OCTET = re.compile(r"""(?<![^"'`\s@=,])\d{1,3}$""")
_IPV6 = re.compile(r""":(?<=["'\[][23][\da-fA-F]{3}:)[\da-fA-F:]{2,34}+(?=["'\]])""")
# Seldom the name of a property or the end of a file's name. So a name with one is a host in any string.
_PLAIN_ENDS = "com|net|org|io|ru|cn|xyz|club|biz|onion|gov|edu|example"
# These make a host only of a whole string.
_OTHER_ENDS = (
    "ai|app|dev|co|me|cloud|site|online|top|tech|shop|info|test|invalid|live|icu|pw|su|tk|ml|ga|cf|gq|ws|tv|gg|ly|fun|pro|"
    "eu|us|uk|de|fr|nl|jp|kr|br|ca|au|ch|se|ir|kp|ua|vn|hk|tw|sg|za|cz|es|fi|nz|lol|sbs|cfd|cyou|vip|buzz"
)
_BARE_END = re.compile(rf"""\.(?:({_PLAIN_ENDS})(?=["'`/:?\s]|\Z)|(?:{_OTHER_ENDS})(?=["'`/]|:\d))""")
_BARE_START = re.compile(r"(?:[a-zA-Z\d-]+\.)*[a-zA-Z\d-]+$")
# The name of a symbol, or the rest of a URL, which is found as one.
_NO_BARE_HOST = re.compile(r"""Symbol(?:\.for)?\(.$|://[^\s"'`]*$""")
# After one of these words, a name with any ending is a host.
_AS_HOST = [
    re.compile(rf"""{word}["']?\s?[:=(]\s?\(?(?:\d+, ?)?["'`]({_NAME})["'`:]""")
    for word in ("ost(?:name)?", "OST", "omain", "onnect(?:ion)?", "SMTP(?:_SSL)?")
]
_FILE_ENDS = re.compile(r"\.(?:[cm]?[jt]sx?|json|png|jpe?g|gif|svg|webp|css|html?|txt|ya?ml|map|lock)$")
# Names that lead nowhere, or that only identify a format.
_NO_HOSTS = re.compile(r"localhost|(?:www\.)?(?:example\.(?:com|org|net)|w3\.org|json-schema\.org)")
_CREDENTIALS = (
    re.compile(
        r"""\.(?<![\w)\]?.]\.)(?:ssh|aws|gnupg|kube|azure|npmrc|pypirc|netrc|pgpass|git-credentials|vault-token|"""
        r"""docker(?=/config|["'`], ?["'`]config)|config/(?:gcloud|gh)|claude\.json|claude/\.credentials|"""
        r"""codex/auth|bash_history|zsh_history|env)(?=["'`/\\\s])(?<!\s\.env)(?:/[\w.-]{1,40})?"""
    ),
    re.compile(r"id_(?<!\wid_)(?:rsa|ed25519|ecdsa|dsa)\b"),
    re.compile(r"/(?:etc/(?:shadow|passwd)|proc/self/environ|Library/Keychains|Login Data|run/secrets)\b"),
)


def addresses_in(text: str, *, needs_quotes: bool = True) -> Iterator[Mark]:
    """In a shell script or a config file, a host stands without quotes."""
    yield from _in_urls(text)
    yield from _mail_addresses(text)
    yield from _ip_addresses(text)
    yield from _bare_hosts(text, needs_quotes=needs_quotes)
    for pattern in _CREDENTIALS:
        for found in pattern.finditer(text):
            if not _before(text, found.start()).rpartition("\n")[2].isspace():  # Else a property, in a chain of calls.
                yield Mark(found.start(), "credentials", found[0])


def _before(text: str, offset: int) -> str:
    return text[max(offset - 100, 0) : offset]


def _in_urls(text: str) -> Iterator[Mark]:
    for found in _URL.finditer(text):
        host = _PLACEHOLDER.sub("*", found[1]).lower().rstrip(".")
        if re.fullmatch(r"\d{8,10}|0x[\da-f]{8}", host):
            yield Mark(found.start(1), "ip", host)
        elif re.fullmatch(r"[\d.]+|\[.*", host):
            yield from _ip(found.start(1), host.strip("[]"))
        elif "." in host.removeprefix("*.") or ("*" not in host and _PORT.match(text, found.end())):
            yield from _host(found.start(1), host)


def _host(offset: int, name: str) -> Iterator[Mark]:
    if not (_NO_HOSTS.fullmatch(name := name.lower()) or _FILE_ENDS.search(name)):
        yield Mark(offset, "host", name)


def _ip(offset: int, written: str) -> Iterator[Mark]:
    try:
        address = ipaddress.ip_address(written)
    except ValueError:
        return
    if not (address.is_loopback or address.is_reserved or address.is_multicast or written.startswith(("0.", "::"))):
        yield Mark(offset, "ip", str(address))


def _mail_addresses(text: str) -> Iterator[Mark]:
    for found in _MAIL_DOMAIN.finditer(text):
        before = _before(text, found.start())
        mailbox = _MAILBOX.search(before, max(len(before) - 64, 0))
        assert mailbox
        is_login = re.search(r"""://[^\s/"'`]*$""", before)
        is_name = found[1].rpartition(".")[2].isalpha() and not _FILE_ENDS.search(found[1])
        if is_name and not is_login:
            yield Mark(found.start(), "email", f"{mailbox[0]}@{found[1]}".lower())


def _ip_addresses(text: str) -> Iterator[Mark]:
    for found in _OCTETS.finditer(text):
        first = _FIRST_OCTET.search(text, max(found.start() - 3, 0), found.start())
        # ASN.1's object identifiers look the same.
        if first and not (first[0] + found[0]).startswith(("2.5.", "1.3.")):
            yield from _ip(first.start(), first[0] + found[0])
    for found in _IPV6.finditer(text):
        yield from _ip(found.start() - 4, text[found.start() - 4 : found.end()])


def _bare_hosts(text: str, *, needs_quotes: bool) -> Iterator[Mark]:
    for found in _BARE_END.finditer(text):
        before = _before(text, found.start())
        labels = before[len(before.rstrip("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-")) :]
        lead = before[: len(before) - len(labels)].rpartition("\n")[2]
        if not _BARE_START.fullmatch(name := labels.removeprefix(".")):
            continue
        if name.startswith(("com.", "org.")) or _NO_BARE_HOST.search(lead):
            continue
        is_whole = lead.endswith(('"', "'", "`", '"//', "'//")) and name == labels
        is_plain = found[1] or text.startswith("/", found.end())
        is_in_string = any(lead.count(quote) % 2 for quote in "\"'`") or text.startswith(tuple("\"'`"), found.end())
        is_word = not lead or lead.endswith((" ", "=", "}", '"', "'", "`"))
        if is_whole or (is_plain and is_word and (is_in_string or not needs_quotes)):
            yield from _host(found.start() - len(name), name + found[0])
    for pattern in _AS_HOST:
        for found in pattern.finditer(text):
            yield from _host(found.start(1), found[1])
