"""Takes out of a launch the values that their name or place marks as secret, and nothing else.

The rest goes into the launch digest, so whatever is taken out can change unnoticed. That is why this is narrower than
`masking`, which hides any doubtful word from the screen. A change to these rules changes digests in users' locks.
"""

import re
from collections.abc import Sequence

MASK = "***"

_PASSWORD = r"\w*(?:password|passwd|passphrase)"
# These are also words for other things, as in `KEY_VAULT`. So they must end the name, or only a qualifier may follow.
_OTHER_SECRET = r"\w*(?:secret|token|apikey|privatekey)|key|pass|pwd?|pat|credentials?|cookie|bearer|auth|authorization"
_QUALIFIER = r"\d+|prod(?:uction)?|dev|test|staging|ro|rw|value|base64|b64"
# `TOKEN_URL` says where a secret is or how it is used, and `--no-password` takes no value.
_ABOUT_A_SECRET = (
    r"ur[il]|host|endpoint|server|port|file|path|dir|command|cmd|helper|module|script|provider|source|store"
    r"|type|mode|method|name|id|env|var|header|scopes?|limit|stdin"
)
_SWITCH_OPENING = r"no|use|with|without|require|allow|skip|enable|disable|ask|prompt|max"
_PLAIN_KEY = r"(?:project|space|public|partition|primary|sort|cache) key"

_REFERENCE = r"\$\{[^{}]*\}+|\{(?:env|file):[^{}]*\}|\$[A-Z_][A-Z0-9_]*\b"
_NO_SECRET = r"(?is)[.~]{0,2}[/\\].*|[a-z]:\\.*|[a-z][\w+.-]*://.*|true|false|none|oauth2?|basic|bearer|[01]?"
_SCHEME = r"(?i:(?:bearer|basic|token) +)?"
_ISSUED_TOKEN = r"(?:sk|pk|rk|gh[pousr]|github_pat|glpat|xox[a-z]|hf|ntn)[-_][\w-]{12,}|(?:Bearer|Basic) [\w.~+/=-]+"

_URL_PASSWORD = r"(?<![\w.%+-])([a-zA-Z][\w+.-]{0,30}://[^\s/\\:@]*:)([^\s/\\?#@]+)(?=@)"
_DSN_PASSWORD = r"^([\w.-]+:)([^\s/]+)(?=@(?:tcp|unix)\()"
# In a query, a connection string, a header, JSON or a script. The value ends where a shell could begin to act.
_PAIR = rf"""(?<![\w.-])([\w.-]{{1,80}})("?(?:=|: ?)["']?{_SCHEME})(?=([^\s"'`;&|<>(){{}}$\\,]++(?![({{$]))?)"""
_SHELL = r"(?is)(?:.*[/\\])?(?:(?:ba|z|da|k|fi)?sh|cmd|powershell|pwsh|ssh|wsl)(?:\.exe)?"
_CODE_FLAGS = ("-c", "-e", "--eval")
_USER_FLAGS = ("-u", "-U", "--user", "--username", "--login", "--proxy-user")
# A word: the switch that gives a password after it.
_PASSWORD_SWITCHES = {"redis-cli": "-a", "-U": "-P"}
_DATABASE = r"mysql|mariadb|mongo|sshpass"
_PORT = r"[\d.:]*:[\d.:]*(?:/tcp|/udp)?|\d{1,5}"


def names_a_secret(name: str) -> bool:
    """Whether a variable, header, flag or key of this name holds a secret itself."""
    # No word for a secret is as short as `-y`, and the patterns are slow to compile.
    if len(name.lstrip("-")) < 2:
        return False
    parts = re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    if not parts or re.fullmatch(_ABOUT_A_SECRET, parts[-1]) or re.fullmatch(_SWITCH_OPENING, parts[0]):
        return False
    if re.search(_PLAIN_KEY, " ".join(parts)):
        return False
    stem = [part for part in parts if not re.fullmatch(_QUALIFIER, part)]
    return any(re.fullmatch(_PASSWORD, part) for part in parts) or bool(stem and re.fullmatch(_OTHER_SECRET, stem[-1]))


def in_value(name: str, value: str, mask: str = MASK) -> str:
    """The value of a variable or a header, with `mask` in place of each secret."""
    if names_a_secret(name) or re.fullmatch(_ISSUED_TOKEN, value):
        return _whole(value, mask)
    return in_text(value, mask)


def in_words(words: Sequence[str], mask: str = MASK) -> list[str]:
    """A command line, with `mask` in place of each secret."""
    # A shell may read any of its arguments as code, so there only plain words are taken out.
    has_shell = any(re.fullmatch(_SHELL, word) for word in words)
    shown = []
    has_login, other_switch = False, None
    for before, word in zip(("", *words), words, strict=False):
        start = _secret_start(before, word, has_login=has_login, other_switch=other_switch)
        if (
            start is None
            or (has_shell and re.search(r"[\s`;&|<>()]", word))
            or (before in _CODE_FLAGS and re.search(r"[\s;(]", word))
        ):
            shown.append(in_text(word, mask))
        else:
            shown.append(word[:start] + _whole(word[start:], mask))
        # After a flag, that name may be one of a launcher's packages, and a `-p` may bring the next.
        is_named = not word.startswith("-") and (not before.startswith("-") or before in ("-y", "--yes", "--"))
        has_login |= word in _USER_FLAGS or (is_named and re.search(_DATABASE, word) is not None)
        other_switch = _PASSWORD_SWITCHES.get(word.rpartition("/")[2], other_switch)
    return shown


def in_text(text: str, mask: str = MASK) -> str:
    """A URL, a connection string or any other text, with `mask` in place of each secret."""
    if ":" not in text and "=" not in text:  # Each pattern below needs one, and is slow to compile.
        return text
    for login in (_URL_PASSWORD, _DSN_PASSWORD):
        text = re.sub(login, lambda found: found[0] if _is_code(found[2]) else found[1] + _whole(found[2], mask), text)
    parts, done = [], 0
    for pair in re.finditer(_PAIR, text):
        if pair.start() >= done and pair[3] and names_a_secret(pair[1]) and not re.fullmatch(_NO_SECRET, pair[3]):
            parts += [text[done : pair.start(3)], mask]
            done = pair.end(3)
    return "".join([*parts, text[done:]])


def _is_code(text: str) -> bool:
    return "$(" in text or "`" in text


def _whole(value: str, mask: str) -> str:
    """A variable stays as written, since it says which secret is sent. So does a path or a URL."""
    if re.search(_REFERENCE, value):
        return re.sub(r"(?<=:-)[^{}]+(?=\})", lambda default: _whole(default[0], mask), value)
    if re.fullmatch(_NO_SECRET, value):
        return in_text(value, mask)
    scheme = re.match(_SCHEME, value)
    assert scheme
    return scheme[0] + mask


def _secret_start(before: str, word: str, *, has_login: bool, other_switch: str | None) -> int | None:
    """Where in a word of a command line a secret begins that runs to its end."""
    if named := re.match(r"(-{0,2}[A-Za-z_][\w.-]*)=", word):
        is_connection_string = re.search(r";\s*[\w ]+=", word)
        if names_a_secret(named[1]) and not is_connection_string:
            return named.end()
    if (login := re.match(r"(--user=)?[\w.@-]+:(?!\d+$|//)", word)) and (login[1] or before in _USER_FLAGS):
        return login.end()
    if word.startswith("-"):
        return 2 if has_login and re.match(r"-p[^a-z]|-p.*\d", word) else None
    if re.fullmatch(r"--?[\w.-]+", before) and names_a_secret(before):
        return 0
    follows_switch = (has_login and before == "-p") or before == other_switch
    return 0 if follows_switch and not re.fullmatch(_PORT, word) else None
