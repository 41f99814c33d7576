"""Expands variables as a config's own client would. What it would not expand is left as written, with a note."""

import os
import re
from collections.abc import Callable, Mapping

from mcplock.config.clients.client import client_of
from mcplock.config.syntax.document import read_env_file, read_file
from mcplock.core.errors import ConfigError
from mcplock.core.launch import Declaration
from mcplock.system.folders import home, known_home

Ask = Callable[[str], str | None]

REFERENCE = re.compile(
    r"\$\{\{\s*secrets\.(?P<secrets>\w+)\s*\}\}"
    r"|\$\{(?P<scope>[A-Za-z]+):(?!-)(?P<scoped>[^{}]*)\}"
    r"|\$\{(?P<braces>[A-Za-z_]\w*|/)(?::-(?P<default>[^{}]*))?\}"
    r"|\{(?P<source>env|file):(?P<opencode>[^{}]+)\}"
    r"|\$(?P<bare>[A-Za-z_]\w*)",
    re.A,
)


def variable_suffix(name: str) -> str:
    return re.sub(r"[^A-Z0-9]", "_", name.upper())


def input_variable(name: str) -> str:
    return f"MCPLOCK_INPUT_{variable_suffix(name)}"


class Expander:
    """Fills in a declaration's variables. Collects `notes`, and in `used` the values, which may be secrets."""

    def __init__(self, declaration: Declaration, environ: Mapping[str, str], ask: Ask | None = None) -> None:
        self._declaration = declaration
        self._client = client_of(declaration.client)
        self._dialect = self._client.dialect
        self._environ = environ
        self._ask = ask
        self.notes: list[str] = []
        self.used: list[tuple[str, str]] = []

    def expand(self, text: str, place: str) -> str:
        syntaxes = self._dialect.variables_in.get(place, self._dialect.variables)
        if self._declaration.scope == "agent":
            syntaxes = self._dialect.agent_variables_in.get(place, ())
        expanded = REFERENCE.sub(lambda reference: self._replacement(reference, syntaxes, place), text)
        if text.startswith("~") and (place in ("command", "cwd") or (place == "args" and "tilde" in syntaxes)):
            return os.path.expanduser(expanded)
        return expanded

    def variable(self, name: str, default: str | None = None) -> str:
        value = self._environ.get(name)
        # A client that finds a forwarded variable unset may pass on the reference itself.
        if value is not None and REFERENCE.fullmatch(value) and name in value:
            value = None
        if not value and default is not None:
            return default
        if value is None:
            raise ConfigError(
                f"{self._declaration.place}: the variable {name} is not set", f"set {name} in the environment"
            )
        self.used.append((name, value))
        return value

    def _replacement(self, reference: re.Match[str], syntaxes: tuple[str, ...], place: str) -> str:
        value = self._value(reference, syntaxes, place)
        if value is not None:
            return value
        stands_out = reference[0] == reference.string or place == "headers"
        # A lower-case word after a bare `$` is more likely part of a password than a variable.
        if not reference["bare"] or (stands_out and reference[0].isupper()):
            shown = f"${{{reference['braces']}:-…}}" if reference["default"] else reference[0]
            self.notes.append(f"{self._dialect.name} does not expand `{shown}`; it was passed as written")
        return reference[0]

    def _value(self, reference: re.Match[str], syntaxes: tuple[str, ...], place: str) -> str | None:
        """What the client puts in place of a reference. None if it leaves that as written."""
        if not syntaxes:
            return None
        if name := reference["braces"]:
            return self._braced(name, reference["default"], syntaxes, place)
        if (name := reference["bare"]) and "bare" in syntaxes:
            # In arguments an unset `$NAME` is usually meant for a shell further down.
            return self.variable(name) if name in self._environ or place != "args" else None
        if (name := reference["secrets"]) and "secrets" in syntaxes:
            return self._secret(name)
        if (name := reference["opencode"]) and "opencode" in syntaxes:
            return self.variable(name) if reference["source"] == "env" else self._file(name)
        return self._scoped(reference["scope"], reference["scoped"], syntaxes)

    def _braced(self, name: str, default: str | None, syntaxes: tuple[str, ...], place: str) -> str | None:
        """The value of `${NAME}` or `${NAME:-default}`."""
        is_set = name in self._environ
        if default is None and name in (own := self._client.plugin_variables(self._declaration)):
            return own[name]
        if name in self._client.late_variables and not is_set:
            return default
        for syntax, values in self._predefined().items():
            if name in values and syntax in syntaxes:
                return values[name]
            if name in values and not is_set:
                return None
        if "secrets" in syntaxes and default is None:
            return self._secret(name)
        # A remote server's guard is handed an unset variable as an empty one.
        is_handed_on = self._declaration.guarded and place in ("url", "headers")
        if self._environ.get(name) == "" and not self._client.empty_is_unset and not is_handed_on:
            return ""
        return self.variable(name, default) if "braces" in syntaxes else None

    def _scoped(self, scope: str | None, name: str, syntaxes: tuple[str, ...]) -> str | None:
        """The value of `${scope:NAME}`."""
        if scope in ("localEnv", "containerEnv") and "container" in syntaxes:
            name, colon, default = name.partition(":")
            return self.variable(name, default if colon else None)
        readers: dict[str, Callable[[str], str]] = {"env": self.variable, "input": self._input, "file": self._file}
        return readers[scope](name) if scope in readers and scope in syntaxes else None

    def _predefined(self) -> dict[str, dict[str, str]]:
        workspace = self._declaration.workspace
        folder = str(workspace)
        return {
            "editor": {
                **dict.fromkeys(("workspaceFolder", "workspaceRoot", "cwd"), folder),
                "workspaceFolderBasename": workspace.name,
                **({"userHome": str(home())} if known_home() else {}),
                "pathSeparator": os.sep,
                "/": os.sep,
            },
            "container": dict.fromkeys(("containerWorkspaceFolder", "localWorkspaceFolder"), folder),
        }

    def _input(self, name: str) -> str:
        variable = input_variable(name)
        value = self._environ.get(variable)
        if value is None and self._ask:
            value = self._ask(name)
        if value is None:
            cause = f"{self._declaration.place}: `${{input:{name}}}` has no value"
            raise ConfigError(cause, f"set {variable}, or run this at a terminal")
        self.used.append(("secret", value))
        return value

    def _file(self, name: str) -> str:
        path = self._declaration.path.parent / os.path.expanduser(name)
        value = read_file(path, f"{name} (named at {self._declaration.place})", small=True).text.strip()
        self.used.append(("secret", value))
        return value

    def _secret(self, name: str) -> str:
        workspace = self._declaration.workspace
        for path in (home() / ".continue/.env", workspace / ".continue/.env", workspace / ".env"):
            if name not in self._environ and path.is_file() and (value := read_env_file(path, path.name).get(name)):
                self.used.append((name, value))
                return value
        return self.variable(name)


class LenientExpander(Expander):
    """Leaves a reference that has no value as written."""

    def _replacement(self, reference: re.Match[str], syntaxes: tuple[str, ...], place: str) -> str:
        try:
            return super()._replacement(reference, syntaxes, place)
        except ConfigError:
            return reference[0]
