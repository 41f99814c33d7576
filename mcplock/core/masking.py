"""Keeps secrets out of what is shown.

A secret in an argument carries no label, so a word is shown only when it looks like a flag, a path, a package
or plain language, and hidden otherwise.
"""

import itertools
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple
from urllib.parse import quote, unquote

from mcplock.core.command_line import executable_name
from mcplock.core.digests import canonical, digest_bytes
from mcplock.core.errors import MalformedError
from mcplock.core.jsontext import Json
from mcplock.core.labelled_secrets import MASK as MASK

_MOST_GUESSES = 256
_SCHEMES = ("Bearer", "Basic")
_USER_FLAGS = ("-u", "-U", "--user", "--username", "--login", "--proxy-user")
# What follows `-p` is more often a port, a port mapping or a path.
_NOT_A_PASSWORD = r"[\d.:]+(?:/tcp|/udp)?|[.~]{0,2}[/\\].*|-.*"

_SECRET_NAME = r"(?i)secret|token|passw|passphrase|pwd|credential|auth|bearer|cookie|key|pass\b|\bpat\b"
_VARIABLE = r"\$\{\{[^{}]*\}\}|\$?\{(?:env|file|input):[^{}]*\}|\$\{[\w/]+\}|\$[A-Z_][A-Z0-9_]*"
_URL = r"(?s)([a-zA-Z][a-zA-Z0-9+.:-]{0,30}://)(?:([^?#]*)@)?([^/?#]*)([^?#]*)(.*)"
_PLAIN_RUN = r"[A-Z]?[a-z]{1,20}|(?:[A-Z][a-z]{2,}){1,4}|[A-Z]{1,5}|v?\d{1,5}|python\d|[a-z]\d{1,2}[a-z]?|sha256"
_TOKEN_PREFIX = r"(?:sk|pk|rk|gh[pousr]|github_pat|glpat|xox[a-z]|hf|ntn|tok)[-_]"
_SWITCHES = ("false", "oauth", "oauth2", "basic", "bearer", "token", "enabled", "disabled", "required", "default")
_PACKAGE = r"@?[A-Za-z0-9][\w./-]*(:\d+/[\w./-]+)?(\[[\w,-]+\])?([@:=~<>!][\w.^~*+<>=!,-]+)?"
_DIGEST_OR_COMMIT = r"@sha256:[0-9a-f]{64}$|[@#][0-9a-f]{40}$"
_PATH = r"[.~]{0,2}[/\\]|[A-Za-z]:\\|\$\{\w+\}[/\\]|[\w./\\-]+\.(?:py|[mc]?js|ts|sh|jar|json|toml|ya?ml|db)$"

# Before the `@` of an address. That of a proxy may have no scheme.
_LOGIN = r"(?:(?<=://)|^(?=[\w.%-]+:[^\s/]*@))([^\s/]*)@"
# In a connection string, as in `Server=db;Uid=sa;Pwd=...`.
_CONNECTION_PASSWORD = r"(?i)(;\s*(?:pwd|password|\w*(?:secret|token|key))\s*=\s*|^(?:pwd|password)=(?=.*;))([^;]+)"
# A word with symbols that no name, version or pattern has there.
_WITH_SYMBOLS = r"[\w!#%&@-]*[A-Za-z0-9](?:!|[#%&](?=[A-Za-z]))[\w!#%&@-]*"


class MaskedText(bytes):
    """A stored text with its secrets taken out. Its digest cannot vouch for it."""

    def is_json(self) -> bool:
        try:
            canonical(json.loads(self))
        except (ValueError, RecursionError, MalformedError):
            return False
        return True


class Secrets(NamedTuple):
    """`likely` values are hidden everywhere; `possible` ones also in a failing server's own words."""

    likely: frozenset[str] = frozenset()
    possible: frozenset[str] = frozenset()

    def __repr__(self) -> str:
        return "Secrets(...)"

    def mask(self, text: str) -> str:
        return _replace(text, self.likely)

    def mask_values(self, value: Json) -> Json:
        """Mask a text under review. Each gap says what it is, so that no config can hide words unnoticed."""
        if isinstance(value, dict) and self.likely:
            shown = {key: self.mask_values(key) for key in value}
            return {key if shown[key] in value else shown[key]: self.mask_values(v) for key, v in value.items()}
        if isinstance(value, list) and self.likely:
            return [self.mask_values(item) for item in value]
        if isinstance(value, str):
            for secret in sorted(self.likely, key=len, reverse=True):
                value = value.replace(secret, _placeholder(secret))
        return value

    def mask_all(self, text: str) -> str:
        return _replace(text, self.likely | self.possible)

    def for_storage(self, texts: Mapping[str, bytes]) -> dict[str, bytes]:
        """Mask canonical JSON texts, which are keyed by digest. One that masking would break is left out."""
        spelled = {_in_json(secret): _placeholder(secret).encode() for secret in self.likely}
        stored = dict(texts)
        for key, text in texts.items():
            if found := sorted((secret for secret in spelled if secret in text), key=len, reverse=True):
                masked = re.sub(b"|".join(map(re.escape, found)), lambda match: spelled[match[0]], text)
                stored[key] = masked = MaskedText(masked)
                if not masked.is_json():
                    del stored[key]
        return stored

    def unmasked(self, text: bytes, digest: str) -> bytes:
        """Restore a masked text, if putting these secrets back gives `digest`. Otherwise return it as it is."""
        if not isinstance(text, MaskedText):
            return text
        parts = re.split(rb"(<\d{1,9} characters masked: the config holds them as a secret>)", text)
        choices = [
            [_in_json(secret) for secret in self.likely if _placeholder(secret).encode() == part] or [part]
            for part in parts
        ]
        guesses = map(b"".join, itertools.islice(itertools.product(*choices), _MOST_GUESSES))
        return next((guess for guess in guesses if digest_bytes(guess) == digest), text)


def _placeholder(secret: str) -> str:
    return f"<{len(secret)} characters masked: the config holds them as a secret>"


def _in_json(secret: str) -> bytes:
    return json.dumps(secret, ensure_ascii=False)[1:-1].encode(errors="replace")


def is_secret_name(name: str) -> bool:
    return re.search(_SECRET_NAME, name.replace("_", " ")) is not None


def secrets_in(named: Iterable[tuple[str, str]], words: Sequence[str] = ()) -> Secrets:
    """Find the secrets among named values (variables and headers) and the words of a command line or a URL."""
    masker = _Masker()
    masker.words(words)
    possible = set()
    for name, value in named:
        possible.add(value)
        if is_secret_name(name) and not re.match(_PATH, value) and value.lower() not in _SWITCHES:
            masker.hidden += [value, value.rpartition(" ")[2]]
        else:
            masker.words(["", value])
    return Secrets(_spellings(masker.hidden, shortest=5), _spellings(possible, shortest=6))


def logins_in(env: Mapping[str, str]) -> list[tuple[str, str]]:
    """Find the credentials in the addresses of proxies and registries, named as `secrets_in` takes them."""
    logins = (found[1] for value in env.values() for found in re.finditer(_LOGIN, value) if found[1] != "git")
    return [("password", secret) for login in logins for secret in (login, login.partition(":")[2])]


def without_login(text: str) -> str:
    """Remove the user and the password from each address in a text."""
    return re.sub(_LOGIN, "", text) if "@" in text else text


def masked_words(words: Sequence[str]) -> list[str]:
    return _Masker().words(words)


def masked_package(text: str) -> str:
    return text if _is_package_name(text) else masked_words(["", text])[1]


def masked_tokens(text: str) -> str:
    """Hide what has the look of a credential in text that was not parsed, such as a comment."""

    def shown(found: re.Match[str]) -> str:
        scheme, word = found.groups("")
        return scheme + MASK if scheme or re.match(_TOKEN_PREFIX, word) or _looks_random(word) else word

    return re.sub(r"(\b(?:Bearer|Basic) +)?(\w[\w+=-]{4,})", shown, text)


def holds_token(text: str) -> bool:
    """Whether a text has a credential with a well-known prefix in it."""
    words = re.findall(r"\w[\w+=-]*", text)
    # A package may have such a prefix too, but no part of its name is so long.
    return any(re.match(_TOKEN_PREFIX, word) and re.search(r"[A-Za-z0-9]{16}", word) for word in words)


def masked_url(url: str) -> str:
    return _Masker().url(url)


def _spellings(values: Iterable[str], *, shortest: int) -> frozenset[str]:
    spellings = {
        spelling
        for value in values
        for spelling in (value, unquote(value), quote(value, safe="", errors="replace"), json.dumps(value)[1:-1])
    }
    lines = {line.strip() for spelling in spellings for line in spelling.splitlines()}
    return frozenset(spelling for spelling in spellings | lines if len(spelling) >= shortest)


def _replace(text: str, secrets: frozenset[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text


def _is_plain(word: str) -> bool:
    runs = re.findall(r"[^\W_]+", re.sub(_VARIABLE, "", word))
    return not re.match(_TOKEN_PREFIX, word) and all(re.fullmatch(_PLAIN_RUN, run) for run in runs)


def _is_harmless(word: str) -> bool:
    return _is_plain(word) and not re.search("secret|token|passw", re.sub(_VARIABLE, "", word), re.I)


def _may_be_shown(word: str) -> bool:
    if re.match(_PATH, word) and not _looks_random(word):
        return True
    if re.fullmatch(_WITH_SYMBOLS, word):
        return False
    return _is_plain(word) if _is_label(word) else _is_harmless(re.sub(_DIGEST_OR_COMMIT, "", word))


def _looks_random(segment: str) -> bool:
    return any(len(run) >= 16 and not re.fullmatch(_PLAIN_RUN, run) for run in re.findall(r"[^\W_]+", segment))


def _is_package_name(text: str) -> bool:
    text = re.sub(_DIGEST_OR_COMMIT, "", text)
    # A long name in CamelCase, as NuGet has them, is not random.
    in_words = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z]{2})", ".", text)
    return re.fullmatch(_PACKAGE, text) is not None and not _looks_random(in_words)


def _package_words(words: Sequence[str]) -> set[int]:
    """The indexes of the words that a launcher takes as a package, its version or its executable."""
    from mcplock.core.launchers import PackageLaunch, parse_all  # A guard starts without these tables.

    found = set()
    for launch in parse_all(words):
        if not isinstance(launch, PackageLaunch) or launch.in_script:  # A script is masked as a line of its own.
            continue
        named = [(package.position, package.text) for package in launch.packages]
        named += [(at, value) for flag, value, at in launch.options if value and flag == launch.syntax.version_flag]
        if launch.executable:
            named.append((launch.first_argument, launch.executable))
        found |= {at for at, text in named if _is_package_name(text) and _is_whole(words[at], text)}
    return found


def _is_whole(word: str, value: str) -> bool:
    return re.sub(r"^-[\w-]+=", "", word) == value


class _Masker:
    """Rewrites words for display and remembers what it hid."""

    def __init__(self) -> None:
        self.hidden: list[str] = []

    def words(self, words: Sequence[str]) -> list[str]:
        shown, names = [], _package_words(words)
        for index, word in enumerate(words):
            before = words[index - 1] if index else ""
            is_program = index == 0 and not re.search(r"[\s=]|://", word)
            is_variable_name = before in ("-e", "--env") and re.fullmatch(r"[A-Z_][A-Z0-9_]*", word)
            if is_program or is_variable_name or index in names:
                shown.append(word)
            elif _announces_secret(before) and not word.startswith("--"):
                is_path = re.match(r"[.~]{0,2}/.*/|\./", word) and not _looks_random(word)
                shown.append(word if is_path or word in _SCHEMES else self._hide(word))
            elif (start := _password_start(words, index)) is not None:
                shown.append(word[:start] + self._hide(word[start:]))
            else:
                shown.append(self._word(word))
        return shown

    def url(self, url: str) -> str:
        parts = re.fullmatch(_URL, url)
        if parts is None:
            return self._hide(url)
        scheme, user, host, path, query = parts.groups()
        if user is not None and re.fullmatch(r"[^:/]+(?::\d+)?/.*", user):  # The `@` belongs to the path.
            user, (host, slash, rest) = None, f"{user}@{host}{path}".partition("/")
            path = slash + rest
        if user is not None:
            self.hidden.append(user.partition(":")[2])
        segments = (part if _is_harmless(part) else self._hide(part) for part in path.split("/"))
        query = re.sub(r"([?&#;])([\w.\[\]-]*=)?([^&#;]*)", lambda m: m[1] + (m[2] or "") + self._hide(m[3]), query)
        host = re.sub(r"(?<=:-)[^}]+", lambda default: self._word(default[0]), host)
        return scheme + ("" if user is None else self._hide(user) + "@") + host + "/".join(segments) + query

    def _word(self, word: str) -> str:
        if word.lstrip().startswith(("{", "[")) and not re.match(_VARIABLE, word):
            return self._json(word)
        word = re.sub(_CONNECTION_PASSWORD, lambda pair: pair[1] + self._hide(pair[2]), word)
        if re.search(r"\s", re.sub(_VARIABLE, "", word)):
            return " ".join(self.words(["", *word.split()])[1:])
        if named := re.fullmatch(r"(-{0,2}[A-Za-z_][\w.-]{0,40}=|[A-Za-z-]{1,40}:(?!//))([^=].*)", word):
            name, value = named.groups()
            if is_secret_name(name):
                return name + (value if value in _SCHEMES else self._hide(value))
            if name.endswith("="):
                return name + (self._hide(value) if value.count("=") > 20 else self._word(value))
        if found := re.search(r"[a-zA-Z][a-zA-Z0-9+.:-]{0,30}://", word):
            return self._word(word[: found.start()]) + self.url(word[found.start() :])
        if login := re.fullmatch(r"((?!(?:npm|jsr|pkg|file|docker):)[\w.-]+:)([^@/]+)(@(?!sha256:)[A-Za-z(].*)", word):
            return login[1] + self._hide(login[2]) + self._word(login[3])
        return word if _may_be_shown(word) else self._hide(word)

    def _json(self, word: str) -> str:
        for name, value in re.findall(r'(?:"([^"\\]*)"\s*:\s*)?"((?:[^"\\]|\\.)*)"(?!\s*:)', word):
            if len(value) < len(word) - 2:
                self.hidden += secrets_in([(name, value)]).likely
        return self._hide(word)

    def _hide(self, value: str) -> str:
        if value in ("", MASK) or re.fullmatch(f"(?:Bearer )?(?:{_VARIABLE})", value):
            return value
        self.hidden.append(value)
        return MASK


def _password_start(words: Sequence[str], index: int) -> int | None:
    """Find where a password begins in this word, if its place on the command line tells that it holds one."""
    word, before = words[index], words[max(index - 1, 0)]
    if "://" in word or not re.match(r"-p|[^-]|--user=", word):
        return None
    login = re.match(r"(--user=)?[\w.@-]+:(?!\d{1,6}$)(?=.)", word)
    if login and (login[1] or before in _USER_FLAGS):
        return login.end()
    if word.startswith("-p"):
        return 2 if _has_joined_password(word, words[:index]) else None
    return 0 if _is_password(words, index) else None


def _has_joined_password(word: str, earlier: Sequence[str]) -> bool:
    """Whether a word that begins with `-p` is as in `mysql -pPASSWORD`."""
    is_database = any(re.search("mysql|mariadb|mongo|sshpass", executable_name(each)) for each in earlier)
    return word != "-p" and (is_database or re.fullmatch(r"-p[^a-z].{3,}", word) is not None)


def _is_password(words: Sequence[str], index: int) -> bool:
    word, before = words[index], words[max(index - 1, 0)]
    programs = set(map(executable_name, words[:index])) if before in ("-p", "-P", "-a") else set()
    if before in ("-p", "-P") or (before == "-a" and "redis-cli" in programs):
        is_python = re.match(r"[cp]?python|pypy", word) and not {"uv", "uvx"}.isdisjoint(programs)
        is_port = re.fullmatch(_NOT_A_PASSWORD, word) and not (word.isdecimal() and len(word) > 5)
        return not (is_port or is_python)
    # `--user NAME PASSWORD`, where that ends the line. A launcher's `--user` has the image after it.
    follows_name = index >= 2 and words[index - 2] in _USER_FLAGS[2:] and index == len(words) - 1
    return follows_name and not re.match(f"{_PATH}|-", word) and ":" not in before


def _is_label(word: str) -> bool:
    """Whether it is a flag, a header's name or a scheme, which says what the next word is."""
    return word.startswith("-") or word.endswith(":") or word in _SCHEMES


def _announces_secret(word: str) -> bool:
    return _is_label(word) and "=" not in word and (is_secret_name(word) or word in _SCHEMES)
