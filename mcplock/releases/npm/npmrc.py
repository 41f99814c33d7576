"""Reads npm's settings files, for what must be known without the time that it takes to start npm."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from mcplock.core.masking import is_secret_name, without_login
from mcplock.core.release import ReleaseError
from mcplock.releases.variables import is_of_system, steers_a_program
from mcplock.system.files import read_tool_file

_REFERENCE = r"\$\{([^${}?]+)\??\}"
# A project's file must not be a way to hand npm a variable such as `NODE_OPTIONS`.
_OF_A_REGISTRY = r"(?i)registry|url|host|user|email|scope|proxy|feed|^CI_|^NPM_(?!CONFIG_)"
_KEY_OF_A_REGISTRY = r"^//|^_auth|(registry|proxy)$|^(ca|cafile|cert|key)$"


class Npmrc:
    def __init__(
        self, cwd: str | None, env: Mapping[str, str], flags: Sequence[str], *, is_project: bool = False
    ) -> None:
        self._cwd, self._env, self._flags = Path(os.path.abspath(cwd or ".")), env, flags
        self.home = Path(env.get("USERPROFILE" if os.name == "nt" else "HOME") or os.path.expanduser("~"))
        # Which folder above is the project, only npm can say.
        files = [folder / ".npmrc" for folder in (self._cwd, *(() if is_project else self._cwd.parents))]
        files.append(self._path(self._given("userconfig") or "~/.npmrc"))
        prefix = self._given("prefix") or env.get("PREFIX")
        if os.name == "nt":
            prefix = prefix or os.path.join(env.get("APPDATA", ""), "npm")
        if named := self._given("globalconfig"):
            files.append(self._path(named))
        elif prefix := prefix or node_prefix(env):
            files.append(self._path(prefix) / "etc" / "npmrc")
        # The first of a key counts: the nearest file's last.
        lines = (line.strip() for file in files for line in reversed(text_of(file).splitlines()))
        pairs = (line.partition("=") for line in lines if not line.startswith(("#", ";")))
        self._pairs = [(key.strip(), value.strip().strip("\"'")) for key, _, value in pairs]

    @property
    def logins(self) -> frozenset[str]:
        """The variables that the files refer to for a registry's address or token."""
        found = set()
        for key, value in self._pairs:
            for name in re.findall(_REFERENCE, f"{key}={value}") if "${" in key or "${" in value else ():
                is_for_registry = re.search(_KEY_OF_A_REGISTRY, key) and not steers_a_program(name)
                if is_for_registry or is_secret_name(name) or re.search(_OF_A_REGISTRY, name):
                    found.add(name)
        return frozenset(name for name in found if not is_of_system(name))

    @property
    def cache(self) -> Path:
        if named := self.setting("cache"):
            return self._path(named)
        if os.name == "nt":
            return Path(self._env.get("LOCALAPPDATA") or self.home, "npm-cache")
        return self.home / ".npm"

    def setting(self, name: str) -> str | None:
        return self._given(name) or self.in_files(name)

    def without_logins(self) -> dict[str, str]:
        """Every setting that is made, named as in a variable, but for logins. A proxy's address keeps its own."""
        env = {name: value for name, value in self._env.items() if is_of_system(name)}
        in_files = [(key, re.sub(_REFERENCE, lambda at: env.get(at[1], at[0]), value)) for key, value in self._pairs]
        in_files += [(key, self.in_files(key) or "") for key, _ in self._pairs if key.endswith("proxy")]
        by_variable = [(name[11:], value) for name, value in self._env.items() if name.lower()[:11] == "npm_config_"]
        by_flag = [flag.removeprefix("--").partition("=")[::2] for flag in reversed(self._flags)]
        found: dict[str, str] = {}
        for key, value in (*by_flag, *by_variable, *in_files):
            name = key.lower().replace("-", "_")
            is_login = name in ("key", "cert", "otp") or is_secret_name(name) or "${" in value
            if value and re.fullmatch(r"[a-z]\w*", name) and not is_login:
                found.setdefault(name, value if name.endswith("proxy") else without_login(value))
        return found

    def in_files(self, name: str) -> str | None:
        written = next((value for key, value in self._pairs if key.removesuffix("[]") == name), None)
        return written and re.sub(_REFERENCE, lambda found: self._env.get(found[1], found[0]), written)

    def _given(self, name: str) -> str | None:
        by_flag = [flag.partition("=")[2] for flag in reversed(self._flags) if flag.startswith(f"--{name}=")]
        wanted = f"npm-config-{name}"
        by_variable = [value for variable, value in self._env.items() if variable.lower().replace("_", "-") == wanted]
        return next(filter(None, [*by_flag, *by_variable]), None)

    def _path(self, text: str) -> Path:
        return self.home / text[2:] if text.startswith(("~/", "~\\")) else self._cwd / text


def node_prefix(env: Mapping[str, str]) -> str | None:
    """The folder that the `node` on the PATH is installed under."""
    name = "node.exe" if os.name == "nt" else "node"
    node = next(filter(os.path.isfile, (os.path.join(folder, name) for folder in os.get_exec_path(env))), None)
    if node is None:
        return None
    folder = os.path.dirname(os.path.realpath(node))
    return folder if os.name == "nt" else os.path.dirname(folder)


def text_of(file: Path) -> str:
    try:
        return read_tool_file(file, ReleaseError)
    except OSError:  # npm passes over it too.
        return ""
