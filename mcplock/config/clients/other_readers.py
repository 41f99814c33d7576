"""Copilot CLI, VS Code and Qwen Code load other clients' files, by their own rules. A file must be right for each."""

import os
import re
from collections.abc import Iterator, Sequence

from mcplock.config.clients.client import ConfigFile, client_of
from mcplock.config.clients.dialects import DIALECT_BY_KEY
from mcplock.config.clients.launch_keys import DeclarationFault
from mcplock.config.clients.variables import REFERENCE
from mcplock.core.jsontext import JsonObject, as_object
from mcplock.core.launch import Declaration, Launch

COPILOT = "copilot"
VSCODE = "vscode"
QWEN = "qwen"

# Other clients' names for the project's folder. Copilot CLI leaves them as written, and so finds no folder.
_UNKNOWN_TO_COPILOT = r"\$\{(?:workspaceFolder|workspaceRoot|CLAUDE_PLUGIN_ROOT|CLAUDE_PROJECT_DIR)\}"
_WORKING_FOLDER = r"(?:\$PWD|\$\{PWD\}|\$\{CLAUDE_PROJECT_DIR:-\.\})/?"


def readers_of(file: ConfigFile | Declaration, client: str) -> tuple[str, ...]:
    """Those of the three that load a file of this client."""
    return client_of(client).readers(file)


def refuse_other_readings(declaration: Declaration, table: JsonObject, readers: Sequence[str]) -> None:
    """Raise `DeclarationFault` if one of the readers would start something else than the declaration's launch."""
    launch = declaration.launch
    if launch is None or not readers:
        return
    command, url = table.get("command"), table.get("url")
    goes_to_url = launch.remote and isinstance(url, str) and url.strip() == launch.url
    if VSCODE in readers and url and not goes_to_url:
        raise DeclarationFault("url", "has a `url` beside its launch, which VS Code would take", "remove one")
    if QWEN in readers and table.get("httpUrl") and table["httpUrl"] != launch.url:
        cause = "has an `httpUrl` beside its launch, which Qwen Code would take"
        raise DeclarationFault("httpUrl", cause, "remove one")
    if command and launch.remote and not declaration.guard_program and not (goes_to_url and table.get("type")):
        cause = f"has a command beside its URL, which {DIALECT_BY_KEY[readers[0]].name} would start"
        raise DeclarationFault("command", cause, "remove one")
    if COPILOT in readers and declaration.client != COPILOT and command:
        refuse_other_folder(declaration, table)
        for name in _defaults_set_by_env(launch):
            cause = f"gives `{name}` a default and sets it in `env`, from which only Copilot CLI fills it in"
            raise DeclarationFault("env", cause, "write the value in place of the variable")


def refuse_other_folder(declaration: Declaration, table: JsonObject) -> None:
    """Refuse a `cwd` that Claude Code ignores, and in which Copilot CLI starts the command, even a guard."""
    cwd = table.get("cwd")
    if isinstance(cwd, str) and _moves_copilot(cwd, declaration, as_object(table.get("env"))):
        raise DeclarationFault(
            "cwd",
            "has a `cwd`, which Copilot CLI obeys and Claude Code ignores",
            "remove it; if the server needs that folder, name it in the server's arguments",
        )


def _moves_copilot(cwd: str, declaration: Declaration, env: JsonObject) -> bool:
    """It fills in variables from the entry's own `env` too. Windows ignores the case of a name."""
    own = {name.upper() for name in env}
    if "\0" in cwd or any((found["braces"] or found["bare"] or "").upper() in own for found in REFERENCE.finditer(cwd)):
        return True
    if re.fullmatch(_WORKING_FOLDER, cwd):
        return False
    if unknown := re.fullmatch(rf"({_UNKNOWN_TO_COPILOT})(?:/\.?|(?:/[\w-][\w.-]*)+/?)?", cwd):
        return os.path.lexists(declaration.workspace / unknown[1])
    if os.path.isabs(cwd) and "$" not in cwd:
        return os.path.realpath(cwd) != os.path.realpath(declaration.workspace)
    return cwd not in ("", ".", "./")


def _defaults_set_by_env(launch: Launch) -> Iterator[str]:
    """The variables for which Claude Code takes the default, and Copilot CLI another value from `env`."""
    for found in (found for word in (launch.command, *launch.args) for found in REFERENCE.finditer(word)):
        name, default = found["braces"], found["default"]
        if default is not None and launch.env.get(name) not in (None, default, found[0], f"${{{name}}}", f"${name}"):
            yield name
