"""Expands variables as a config's own client would. What it would not expand is left as written, with a note."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from mcplock.config.clients.claude_plugins import is_plugin
from mcplock.config.clients.dialects import DIALECT_BY_KEY
from mcplock.config.files import read_file
from mcplock.core.errors import ConfigError
from mcplock.core.launch import Declaration
from mcplock.system.folders import home, known_home

Ask = Callable[[str], str | None]

_CLAUDE_OWN = ("CLAUDE_PROJECT_DIR", "CLAUDE_PLUGIN_ROOT")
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


def read_env_file(path: Path, shown: str) -> dict[str, str]:
    import io
    import logging

    import dotenv

    logging.getLogger("dotenv").setLevel(logging.ERROR)
    stream = io.StringIO(read_file(path, shown, small=True).text)
    values = dotenv.dotenv_values(stream=stream, interpolate=False)
    return {name: value for name, value in values.items() if value is not None}


class Expander:
    """Collects `notes`, and in `used` the values that it filled in, which may be secrets."""

    def __init__(self, declaration: Declaration, environ: Mapping[str, str], ask: Ask | None = None) -> None:
        self._declaration = declaration
        self._dialect = DIALECT_BY_KEY[declaration.client]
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
            raise self._missing(f"the variable {name} is not set", f"set {name} in the environment")
        self.used.append((name, value))
        return value

    def _replacement(self, reference: re.Match[str], syntaxes: tuple[str, ...], place: str) -> str:
        value = self._value(reference, syntaxes, place)
        if value is not None:
            return value
        if not reference["bare"] or reference[0] == reference.string or place == "headers":
            shown = f"${{{reference['braces']}:-…}}" if reference["default"] else reference[0]
            # A lower-case word after a bare `$` is more likely part of a password than a variable.
            if not reference["bare"] or shown.isupper():
                self.notes.append(f"{self._dialect.name} does not expand `{shown}`; it was passed as written")
        return reference[0]

    def _value(self, reference: re.Match[str], syntaxes: tuple[str, ...], place: str) -> str | None:
        if name := reference["braces"]:
            if syntaxes and name in (own := self._plugin_variables()) and reference["default"] is None:
                return own[name]
            if "claude" in syntaxes and name in _CLAUDE_OWN and name not in self._environ:
                return reference["default"]  # It sets these for the server, and does not know them itself.
            for syntax, values in self._predefined().items():
                if name in values and (syntax in syntaxes or name not in self._environ):
                    return values[name] if syntax in syntaxes else None
            if "secrets" in syntaxes and reference["default"] is None:
                return self._secret(name)
            # A remote server's guard is handed an unset variable as an empty one.
            handed_on = self._declaration.guarded and place in ("url", "headers")
            if "claude" in syntaxes and self._environ.get(name) == "" and not handed_on:
                return ""  # Its default is only for a variable that is not set.
            return self.variable(name, reference["default"]) if "braces" in syntaxes else None
        if name := reference["bare"]:
            # In arguments an unset `$NAME` is usually meant for a shell further down.
            return self.variable(name) if "bare" in syntaxes and (name in self._environ or place != "args") else None
        if name := reference["secrets"]:
            return self._secret(name) if "secrets" in syntaxes else None
        if name := reference["opencode"]:
            if "opencode" not in syntaxes:
                return None
            return self.variable(name) if reference["source"] == "env" else self._file(name)
        scope, name = reference["scope"], reference["scoped"]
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

    def _plugin_variables(self) -> dict[str, str]:
        declaration = self._declaration
        folder, workspace = declaration.plugin_folder, str(declaration.workspace)
        if declaration.client == "gemini" and folder:
            return {"extensionPath": str(folder), "workspacePath": workspace, "/": os.sep, "pathSeparator": os.sep}
        if declaration.client != "claude-code":
            return {}
        # A plugin's own repository has its `.mcp.json` at the top.
        folder = folder or (declaration.path.parent if is_plugin(declaration.path.parent) else None)
        return {"CLAUDE_PLUGIN_ROOT": str(folder), "CLAUDE_PROJECT_DIR": workspace} if folder else {}

    def _input(self, name: str) -> str:
        variable = input_variable(name)
        value = self._environ.get(variable)
        if value is None and self._ask:
            value = self._ask(name)
        if value is None:
            raise self._missing(f"`${{input:{name}}}` has no value", f"set {variable}, or run this at a terminal")
        self.used.append(("secret", value))
        return value

    def _file(self, name: str) -> str:
        path = self._declaration.path.parent / os.path.expanduser(name)
        value = read_file(path, f"{name} (named at {self._declaration.place})", small=True).text.strip()
        self.used.append(("secret", value))
        return value

    def _secret(self, name: str) -> str:
        workspace = self._declaration.workspace
        for path in (workspace / ".env", workspace / ".continue/.env", home() / ".continue/.env"):
            if name not in self._environ and path.is_file() and (value := read_env_file(path, path.name).get(name)):
                self.used.append((name, value))
                return value
        return self.variable(name)

    def _missing(self, cause: str, hint: str) -> ConfigError:
        return ConfigError(f"{self._declaration.place}: {cause}", hint)


class LenientExpander(Expander):
    def _replacement(self, reference: re.Match[str], syntaxes: tuple[str, ...], place: str) -> str:
        try:
            return super()._replacement(reference, syntaxes, place)
        except ConfigError:
            return reference[0]
