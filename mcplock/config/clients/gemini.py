"""Gemini CLI's own rules, and those of them that its fork Qwen Code has too."""

import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from mcplock.config.clients.client import Client, ConfigFile, ListedOff, Location
from mcplock.config.clients.discovery import up_to_top
from mcplock.config.clients.launch_keys import DeclarationFault
from mcplock.config.clients.side_files import folders_in, lenient_table, system_folder
from mcplock.config.syntax.document import SMALL_BYTES, check_file
from mcplock.config.syntax.node_dotenv import parse_dotenv
from mcplock.config.syntax.spans import KeyPath
from mcplock.core.jsontext import Json, JsonObject, as_object
from mcplock.core.launch import Declaration, ProjectVariable
from mcplock.core.masking import is_secret_name
from mcplock.system.folders import home

_STARTS_HERE = (
    "Gemini CLI starts it here: it combines this `mcp.allowed` with your own, and allows all if they share no id"
)
_DROPPED_VARIABLES = frozenset(
    """
    BASH_ENV CLASSPATH CORECLR_ENABLE_PROFILING CORECLR_PROFILER_PATH DOTNET_STARTUP_HOOKS DYLD_FALLBACK_FRAMEWORK_PATH
    DYLD_FALLBACK_LIBRARY_PATH DYLD_FORCE_FLAT_NAMESPACE DYLD_FRAMEWORK_PATH DYLD_INSERT_LIBRARIES DYLD_LIBRARY_PATH
    ELECTRON_RUN_AS_NODE ENV JAVA_TOOL_OPTIONS LD_AUDIT LD_DEBUG LD_LIBRARY_PATH LD_PRELOAD LD_PROFILE NODE_CLI_FLAGS
    NODE_OPTIONS NODE_PATH PERL5DB PERL5LIB PERL5OPT PYTHONPATH PYTHONSTARTUP RUBYLIB RUBYOPT _FORCE_NODE_OPTIONS
    _JAVA_OPTIONS
    """.split()  # noqa: SIM905
)


class GeminiFamily(Client):
    command_line_path = ("mcp", "serverCommand")
    takes_nearest_variable_file = True

    def respelled(self, file: ConfigFile, path: KeyPath, table: Json) -> Json:
        if path == self.command_line_path:
            return _command_table(table)
        if file.scope == "agent" and "http_url" in as_object(table):
            return {**table, "httpUrl": table["http_url"]}
        return table

    def read_variable_file(self, path: Path) -> dict[str, str]:
        """The client passes over a file that it cannot read. A variable ends at a NUL."""
        check_file(path, f".gemini/{path.name}" if path.parent.name == ".gemini" else path.name, small=True)
        try:
            with path.open("rb") as file:
                text = file.read(SMALL_BYTES).decode(errors="replace")
        except OSError:
            return {}
        return {name: value.partition("\0")[0] for name, value in parse_dotenv(text).items()}


class Gemini(GeminiFamily):
    has_system_defaults = True
    manifest_name = "gemini-extension.json"
    dropped_variables = _DROPPED_VARIABLES

    def user_layers(self) -> list[Location]:
        usual = system_folder("gemini-cli", "GeminiCli", "gemini-cli") / "settings.json"
        settings = Path(os.environ.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or usual).absolute()
        defaults = Path(os.environ.get("GEMINI_CLI_SYSTEM_DEFAULTS_PATH") or settings.parent / "system-defaults.json")
        return [
            Location(defaults.parent, defaults.name, "user"),
            Location(_home(), ".gemini/settings.json", "user"),
            Location(settings.parent, settings.name, "system"),
        ]

    def user_extras(self) -> list[Location]:
        extensions = map(_linked, folders_in(_home() / ".gemini/extensions"))
        return self.project_extras(_home(), ()) + [Location(each, self.manifest_name, "plugin") for each in extensions]

    def project_extras(self, root: Path, folders: Sequence[Path]) -> list[Location]:
        return [Location(root / ".gemini/agents", "[!_]*.md", "agent")]

    def recognise(self, path: Path) -> tuple[Path, Location] | None:
        return (path.parent, Location(path.parent, path.name, "plugin")) if path.name == self.manifest_name else None

    def listed_off(self, file: ConfigFile, top: Json, ids: set[str]) -> ListedOff:
        """This machine's other lists may let a server start that the file's `allowed` leaves out."""
        off = super().listed_off(file, top, ids)
        if not off:
            return off
        others = [_mcp_section(path) for path in self._settings_files() if path != file.path]
        if not any(isinstance(each.get("allowed"), list) for each in others):
            return off
        sections = [*others, as_object(top.get("mcp"))]
        return {name: None if is_listed_off(name, sections) else _STARTS_HERE for name in off}

    def off_for_user(self, folder: Path) -> Callable[[Declaration], bool]:
        switches = lenient_table(_home() / ".gemini/mcp-server-enablement.json")

        def is_off(declaration: Declaration) -> bool:
            if as_object(switches.get(declaration.id.lower().strip())).get("enabled") is False:
                return True
            paths = [*self._settings_files(), declaration.workspace / ".gemini/settings.json"]
            return is_listed_off(declaration.id, [_mcp_section(path) for path in paths])

        return is_off

    def own_environment(self, declaration: Declaration, environ: Mapping[str, str]) -> Mapping[str, str]:
        path = self._variable_file(declaration.workspace)
        return {**self.read_variable_file(path), **environ} if path else environ

    def plugin_variables(self, declaration: Declaration) -> dict[str, str]:
        if not declaration.plugin_folder:
            return {}
        folders = {"extensionPath": str(declaration.plugin_folder), "workspacePath": str(declaration.workspace)}
        return {**folders, "/": os.sep, "pathSeparator": os.sep}

    def project_variables(self, workspace: Path) -> list[ProjectVariable]:
        path = self._variable_file(workspace)
        if path is None or not path.is_relative_to(up_to_top(workspace)[-1]):
            return []
        # It has a PATH and a HOME already, which the file does not replace, and it keeps secrets from a server.
        left_out = ["PATH", "HOME"]
        if path.parent.name != ".gemini":
            left_out += ["DEBUG", "DEBUG_MODE"]
        file = Path(os.path.relpath(path, workspace)).as_posix()
        return [
            ProjectVariable(name, value, file)
            for name, value in self.read_variable_file(path).items()
            if name not in left_out and not is_secret_name(name)
        ]

    def _settings_files(self) -> list[Path]:
        return [layer.folder / layer.pattern for layer in self.user_layers()]

    def _variable_file(self, workspace: Path) -> Path | None:
        """The one file from which it fills in the variables that its environment lacks."""
        folders = (workspace, *workspace.parents, _home())
        paths = (folder / name for folder in folders for name in self.dialect.variable_files)
        return next(filter(os.path.isfile, paths), None)


def _command_table(line: Json) -> JsonObject:
    """`mcp.serverCommand` as a declaration. Only plain words and quotes are split as Gemini CLI splits them."""
    try:
        words = shlex.split(line) if isinstance(line, str) and not re.search(r"[\\#|&;<>()*?]|:-|[^\S ]", line) else []
    except ValueError:
        words = []
    if not words:
        raise DeclarationFault("", "has a `serverCommand` that is not plain words", "declare it under `mcpServers`")
    return {"command": words[0], "args": words[1:]}


def _home() -> Path:
    return Path(os.environ.get("GEMINI_CLI_HOME") or home())


def _linked(extension: Path) -> Path:
    """`gemini extensions link` leaves only a note of where the extension is."""
    note = lenient_table(extension / ".gemini-extension-install.json")
    return Path(note["source"]) if note.get("type") == "link" and isinstance(note.get("source"), str) else extension


def _mcp_section(path: Path) -> JsonObject:
    return as_object(lenient_table(path).get("mcp"))


def is_listed_off(server: str, sections: list[JsonObject]) -> bool:
    """Whether the `mcp` sections of the settings keep it off. Lists of allowed ids with none in common allow all."""
    if any(isinstance(each.get("excluded"), list) and server in each["excluded"] for each in sections):
        return "$" not in server
    lists = [each["allowed"] for each in sections if isinstance(each.get("allowed"), list)]
    allowed = [{str(name).lower().strip() for name in names} for names in lists]
    if not allowed or any("$" in name for names in allowed for name in names):  # A variable may stand for any id.
        return False
    common = set.intersection(*allowed)
    return bool(common) and server.lower().strip() not in common
