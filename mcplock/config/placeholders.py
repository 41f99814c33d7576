"""A local launch with placeholders for secrets: all of them if nobody has approved it, else those that are not set."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence

from mcplock.config.clients.variables import Ask, Expander, LenientExpander, input_variable
from mcplock.config.environment import child_environment
from mcplock.config.resolve import Resolved, resolve, resolve_what_is_set
from mcplock.core import labelled_secrets
from mcplock.core.errors import ConfigError
from mcplock.core.launch import Declaration, Target
from mcplock.core.launchers import PackageLaunch, parse_all
from mcplock.core.masking import Secrets, is_secret_name, without_login

# No registry takes this for a package's name, so a launcher that is given it fetches nothing.
PLACEHOLDER = "_mcplock_placeholder"

_NO_HOST = "placeholder.invalid"
# A server would make a file of a placeholder's name.
_NAMES_A_PLACE = r"(?i)(?:PATH|DIR|DIRECTORY|FOLDER|FILE|HOME|ROOT|PWD|\bDB|_DB)$"
_NAMES_AN_ADDRESS = r"(?i)UR[IL]$"
_WHERE_WE_ARE = ("HOME", "PATH", "PWD", "USER", "LOGNAME", "USERNAME", "USERPROFILE")
_VERSION_OR_SWITCH = r"v?\d{1,4}(\.\d{1,4}){1,3}|\d{0,5}|true|false|latest"


def with_placeholders(declaration: Declaration, environ: Mapping[str, str], pass_env: Sequence[str]) -> Target:
    """The target that a trial starts. A variable that is not set gets a placeholder too."""
    launch = declaration.launch
    assert launch
    target, find_secrets, _ = resolve_what_is_set(declaration, environ, pass_env, _PlaceholderExpander)
    secrets, inherited = find_secrets(), child_environment(environ, (), {})

    def variable(name: str, value: str) -> str:
        if name in launch.env:
            return _without_secrets(labelled_secrets.in_value(name, value, PLACEHOLDER), secrets)
        if inherited.get(name) == value:
            return without_login(labelled_secrets.in_text(value, PLACEHOLDER))
        return _stand_in(name, value)

    words = [_without_secrets(word, secrets) for word in labelled_secrets.in_words(target.argv, PLACEHOLDER)]
    env = {name: variable(name, value) for name, value in target.env.items()}
    return target._replace(argv=tuple(_without_env_files(words)), env=env)


def with_unset_filled(
    declaration: Declaration, environ: Mapping[str, str], pass_env: Sequence[str], ask: Ask | None
) -> tuple[Resolved, tuple[str, ...]]:
    """Resolve a local launch with a placeholder for each value that this machine lacks, and name those.

    Raises `ConfigError` for one that says what runs or where: no placeholder would do for that.
    """
    assert declaration.launch
    unset: list[str] = []

    class Filling(Expander):
        def _replacement(self, reference: re.Match[str], syntaxes: tuple[str, ...], place: str) -> str:
            try:
                return super()._replacement(reference, syntaxes, place)
            except ConfigError:
                name = next(filter(None, reference.group("secrets", "scoped", "braces", "opencode", "bare")))
                if place not in ("env", "args") or re.search(_NAMES_A_PLACE, name) or _names_package(declaration, name):
                    raise
                unset.append(input_variable(name) if reference["scope"] == "input" else name)
                return f"https://{_NO_HOST}" if re.search(_NAMES_AN_ADDRESS, name) else PLACEHOLDER

    return resolve(declaration, environ, pass_env, ask, Filling), tuple(dict.fromkeys(unset))


def _names_package(declaration: Declaration, name: str) -> bool:
    words = declaration.launch.words if declaration.launch else ()
    launches = (each for each in parse_all(words) if isinstance(each, PackageLaunch))
    texts = (package.text for each in launches for package in each.packages)
    return any(re.search(rf"[{{:$]{re.escape(name)}\b", text) for text in texts)


def _stand_in(name: str, value: str) -> str:
    """For a value that is the user's. Any may be a secret, so only a place, a version or a switch is left."""
    is_place = os.path.isabs(value) and os.path.isdir(os.path.dirname(value))
    if name in _WHERE_WE_ARE or (not is_secret_name(name) and (is_place or re.fullmatch(_VERSION_OR_SWITCH, value))):
        return value
    scheme = re.match(r"[a-z][\w+.-]{0,30}://", value)
    return scheme[0] + _NO_HOST if scheme else PLACEHOLDER


def _without_secrets(text: str, secrets: Secrets) -> str:
    """Replace whatever a report would mask in a text that the config holds. Paths stay, since they hold no secret."""
    opening = r"\s=:/" if "://" in text else r"\s=:"
    for secret in sorted(secrets.likely, key=len, reverse=True):
        if not re.match(r"[.~]{0,2}[/\\]|\w:\\|-|\w+://", secret):
            text = re.sub(rf"(?<![^{opening}]){re.escape(secret)}(?![\w./-]*[/\\.]\w|\w)", PLACEHOLDER, text)
    return text


def _without_env_files(words: Sequence[str]) -> Iterator[str]:
    """A container engine, or Node.js, would read the secrets by itself."""
    for before, word in zip(("", *words), words, strict=False):
        if before == "--env-file":
            yield os.devnull
        elif word.startswith("--env-file="):
            yield f"--env-file={os.devnull}"
        else:
            yield word


class _PlaceholderExpander(LenientExpander):
    def variable(self, name: str, default: str | None = None) -> str:
        value = self._environ.get(name)
        if not value:
            return PLACEHOLDER if default is None else default
        is_package = not is_secret_name(name) and _names_package(self._declaration, name)
        return value if is_package else _stand_in(name, value)

    def _input(self, name: str) -> str:
        return PLACEHOLDER

    _file = _secret = _input
