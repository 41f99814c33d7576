"""Claude Code's own rules: its folders, agents and plugins, and what its settings do to a server."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from mcplock.config.clients import claude_settings
from mcplock.config.clients.client import Client, ConfigFile, Entry, ListedOff, Location, value_at
from mcplock.config.clients.locations import repository_of, up_to_top
from mcplock.config.clients.side_files import agents_below, folders_in, lenient_table, system_folder
from mcplock.config.syntax.spans import KeyPath
from mcplock.core.jsontext import Json, as_object
from mcplock.core.launch import Declaration, ProjectVariable
from mcplock.system.folders import home

_MANIFEST = ".claude-plugin/plugin.json"


class ClaudeCode(Client):
    manifest_name = "plugin.json"
    foreign_agent_tables: Mapping[tuple[str, ...], str] = {("mcp-servers",): "copilot"}
    late_variables = ("CLAUDE_PROJECT_DIR", "CLAUDE_PLUGIN_ROOT")
    empty_is_unset = False

    def user_layers(self) -> list[Location]:
        state = Location(Path(os.environ.get("CLAUDE_CONFIG_DIR") or home()), ".claude.json", "user")
        if os.path.isfile(_folder() / ".config.json"):  # The older name.
            state = Location(_folder(), ".config.json", "user")
        system = system_folder("claude-code", "ClaudeCode", "ClaudeCode", "ProgramFiles")
        return [state, Location(system, "managed-mcp.json", "system")]

    def user_extras(self) -> list[Location]:
        plugins = _plugins_in_skills(_folder()) + _installed_plugins()
        return agents_below(_folder() / "agents", "*.md") + _server_files(plugins)

    def project_extras(self, root: Path, folders: Sequence[Path]) -> list[Location]:
        agents = [found for folder in folders for found in agents_below(folder / ".claude/agents", "*.md")]
        return agents + _server_files(_plugins_in_skills(root / ".claude"))

    def recognise(self, path: Path) -> tuple[Path, Location] | None:
        plugin = path.parents[1] if path.match(_MANIFEST) else path.parent
        is_skill = plugin.match(".claude/skills/*")
        if not path.match(_MANIFEST) and not (is_skill and _is_plugin(plugin)):
            return None
        return plugin.parents[2] if is_skill else plugin, Location(plugin, path.name, "plugin")

    def unread(self, root: Path | None) -> Iterator[str]:
        if root is None:
            return
        for name in claude_settings.PROJECT_FILES:
            enabled = as_object(claude_settings.read_settings(root / name).get("enabledPlugins"))
            if plugins := [plugin for plugin, on in enabled.items() if on]:
                yield (
                    f"{name} switches on plugins, whose servers this lock does not cover: {', '.join(plugins)}; "
                    "`mcplock verify --user` checks those that are installed"
                )
        for folder in up_to_top(root)[-1].parents:
            if os.path.isfile(path := folder / ".mcp.json"):
                yield f"Claude Code also loads {path}, which is outside the project; check it from its own folder"

    def readers(self, file: ConfigFile | Declaration) -> tuple[str, ...]:
        return ("copilot", "vscode", "qwen") if file.scope == "project" and file.path.name == ".mcp.json" else ()

    def entries_in(self, file: ConfigFile, path: KeyPath, servers: Json) -> Iterable[Entry] | None:
        if file.scope not in ("agent", "plugin") or not isinstance(servers, list | str):
            return None
        entries: list[Entry] = []
        # An item is a table of servers, or names a server or a file that is read elsewhere.
        for index, item in enumerate(servers if isinstance(servers, list) else [servers]):
            if isinstance(item, dict):
                entries += ((name, (*path, index, name), table) for name, table in item.items())
            elif file.scope == "plugin" and not _is_file_of_servers(item):
                entries.append((f"{file.path.parents[1].name}-{index + 1}", (*path, index), item))
        return entries

    def listed_off(self, file: ConfigFile, top: Json, ids: set[str]) -> ListedOff:
        """The list stands in the settings, and not in the config."""
        if file.scope != "project" or not any(map(file.path.match, self.dialect.project)):
            return {}
        return claude_settings.listed_off(file.workspace, self.dialect.off_list[0])

    def off_for_user(self, folder: Path) -> Callable[[Declaration], bool]:
        state = self.user_layers()[0]
        top = claude_settings.read_settings(state.folder / state.pattern)
        section = as_object(value_at(top, ("projects", str(repository_of(folder)))))
        off = claude_settings.off_for_user(_folder() / "settings.json", section)
        return lambda declaration: declaration.id in off

    def own_environment(self, declaration: Declaration, environ: Mapping[str, str]) -> Mapping[str, str]:
        return {**environ, **claude_settings.variables(_folder() / "settings.json")}

    def plugin_variables(self, declaration: Declaration) -> dict[str, str]:
        # A plugin's own repository has its `.mcp.json` at the top.
        folder = declaration.plugin_folder or declaration.path.parent
        if not declaration.plugin_folder and not _is_plugin(folder):
            return {}
        return {"CLAUDE_PLUGIN_ROOT": str(folder), "CLAUDE_PROJECT_DIR": str(declaration.workspace)}

    def project_variables(self, workspace: Path) -> list[ProjectVariable]:
        found = {
            name: ProjectVariable(name, value, file)
            for file in claude_settings.PROJECT_FILES
            for name, value in claude_settings.variables(workspace / file).items()
        }
        return list(found.values())

    def set_for_server(self, declaration: Declaration, environ: Mapping[str, str]) -> dict[str, str]:
        variables = {each.name: each.value for each in self.project_variables(declaration.workspace)}
        variables["CLAUDE_PROJECT_DIR"] = str(declaration.workspace)
        if declaration.plugin_folder:
            variables["CLAUDE_PLUGIN_ROOT"] = str(declaration.plugin_folder)
        return variables


def _folder() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or home() / ".claude")


def _is_plugin(folder: Path) -> bool:
    return os.path.exists(folder / _MANIFEST)


def _plugins_in_skills(claude_folder: Path) -> list[Path]:
    """A skill that has a manifest is loaded as a plugin, without being installed."""
    return list(filter(_is_plugin, folders_in(claude_folder / "skills")))


def _installed_plugins() -> list[Path]:
    """Without those that the user's settings switch off."""
    enabled = as_object(lenient_table(_folder() / "settings.json").get("enabledPlugins"))
    plugins = as_object(lenient_table(_folder() / "plugins/installed_plugins.json").get("plugins"))
    folders = (
        as_object(install).get("installPath")
        for name, installs in plugins.items()
        if enabled.get(name) is not False
        for install in (installs if isinstance(installs, list) else [installs])
    )
    return [Path(folder) for folder in folders if isinstance(folder, str) and "\0" not in folder]


def _server_files(plugins: Iterable[Path]) -> list[Location]:
    found: list[Location] = []
    for plugin in plugins:
        named = lenient_table(plugin / _MANIFEST).get("mcpServers")
        others = filter(_is_file_of_servers, named if isinstance(named, list) else [named])
        names = dict.fromkeys((".mcp.json", *(os.path.normpath(str(name)) for name in others), _MANIFEST))
        found += (Location(plugin, name, "plugin") for name in names)
    return found


def _is_file_of_servers(name: object) -> bool:
    """A manifest may also name a bundle, which is an archive."""
    return isinstance(name, str) and name.endswith(".json") and not {"\0", "*", ":"} & set(name)
