"""Claude Code's own rules: its folders, agents and plugins, and what its settings do to a server."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from mcplock.config.clients.client import Client, ConfigFile, Entry, ListedOff, Location, value_at
from mcplock.config.clients.discovery import repository_of, up_to_top
from mcplock.config.clients.side_files import agents_below, folders_in, lenient_table, system_folder
from mcplock.config.syntax.document import check_file
from mcplock.config.syntax.spans import KeyPath
from mcplock.core.errors import ConfigError
from mcplock.core.jsontext import Json, JsonObject, as_object
from mcplock.core.launch import Declaration, ProjectVariable
from mcplock.system.files import read_text
from mcplock.system.folders import home

_MANIFEST = ".claude-plugin/plugin.json"
_PROJECT_FILES = (".claude/settings.json", ".claude/settings.local.json")

Shape = Callable[[Json], bool]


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
        for name in _PROJECT_FILES:
            enabled = as_object(_read_settings(root / name).get("enabledPlugins"))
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
        key = self.dialect.off_list[0]
        certain: dict[str, None] = {}
        doubtful: dict[str, str] = {}
        for name in _PROJECT_FILES:
            settings = _read_settings(file.workspace / name)
            listed = settings[key] if _TEXTS(settings.get(key)) else []
            odd = _odd_key(settings)
            if odd is None:
                certain |= dict.fromkeys(listed)
            else:
                why = f"Claude Code drops all of {name} if its `{odd[:40]}` is not valid, which mcplock cannot tell"
                doubtful |= dict.fromkeys(listed, f"{why}; keep `{key}` in the other settings file")
        return {**doubtful, **certain}

    def off_for_user(self, folder: Path) -> Callable[[Declaration], bool]:
        state = self.user_layers()[0]
        top = _read_settings(state.folder / state.pattern)
        section = as_object(value_at(top, ("projects", str(repository_of(folder)))))
        settings = _read_settings(_folder() / "settings.json")
        lists = [section.get("disabledMcpServers")]
        if _odd_key(settings) is None:
            lists.append(settings.get("disabledMcpjsonServers"))
        off = {name for names in lists if _TEXTS(names) for name in names or ()}
        return lambda declaration: declaration.id in off

    def own_environment(self, declaration: Declaration, environ: Mapping[str, str]) -> Mapping[str, str]:
        return {**environ, **_env_in(_folder() / "settings.json")}

    def plugin_variables(self, declaration: Declaration) -> dict[str, str]:
        # A plugin's own repository has its `.mcp.json` at the top.
        folder = declaration.plugin_folder or declaration.path.parent
        if not declaration.plugin_folder and not _is_plugin(folder):
            return {}
        return {"CLAUDE_PLUGIN_ROOT": str(folder), "CLAUDE_PROJECT_DIR": str(declaration.workspace)}

    def project_variables(self, workspace: Path) -> list[ProjectVariable]:
        found = {
            name: ProjectVariable(name, value, file)
            for file in _PROJECT_FILES
            for name, value in _env_in(workspace / file).items()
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


def _is(kind: type) -> Shape:
    return lambda value: type(value) is kind


def _one_of(*words: str) -> Shape:
    return lambda value: value in words


def _list(shape: Shape) -> Shape:
    return lambda value: isinstance(value, list) and all(map(shape, value))


def _table(shapes: Mapping[str, Shape], *required: str) -> Shape:
    return lambda value: (
        isinstance(value, dict)
        and all(key in value for key in required)
        and all(key in shapes and shapes[key](item) for key, item in value.items())
    )


def _is_positive(value: Json) -> bool:
    return type(value) is int and 0 < value < 1_000_000


_TEXT, _TEXTS, _SWITCH = _is(str), _list(_is(str)), _is(bool)
_COMMAND = {"type": _one_of("command"), "command": lambda value: _TEXT(value) and bool(value)}
_HOOK = _table({**_COMMAND, "timeout": _is_positive, "statusMessage": _TEXT, "async": _SWITCH}, *_COMMAND)
_EVENTS = (
    *("PreToolUse", "PostToolUse", "UserPromptSubmit", "Notification", "PreCompact"),
    *("Stop", "SubagentStop", "SessionStart", "SessionEnd"),
    *("PermissionRequest", "PostToolUseFailure", "SubagentStart"),
)
# The common settings, in shapes that Claude Code is known to accept.
_KNOWN: Mapping[str, Shape] = {
    **dict.fromkeys(("$schema", "model", "outputStyle", "language"), _TEXT),
    **dict.fromkeys(("disabledMcpjsonServers", "enabledMcpjsonServers"), _TEXTS),
    **dict.fromkeys(("enableAllProjectMcpServers", "includeCoAuthoredBy", "alwaysThinkingEnabled"), _SWITCH),
    **dict.fromkeys(("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "otelHeadersHelper"), _TEXT),
    **dict.fromkeys(("agent", "plansDirectory"), _TEXT),
    **dict.fromkeys(("spinnerTipsEnabled", "respectGitignore", "disableAllHooks", "autoMemoryEnabled"), _SWITCH),
    **dict.fromkeys(("includeGitInstructions", "prefersReducedMotion", "skipDangerousModePermissionPrompt"), _SWITCH),
    **dict.fromkeys(("companyAnnouncements", "claudeMdExcludes"), _TEXTS),
    "effortLevel": _one_of("low", "medium", "high"),
    "sandbox": _table(
        {
            **dict.fromkeys(("enabled", "autoAllowBashIfSandboxed", "allowUnsandboxedCommands"), _SWITCH),
            "excludedCommands": _TEXTS,
        }
    ),
    "cleanupPeriodDays": _is_positive,
    "env": _is(dict),
    "enabledPlugins": lambda value: isinstance(value, dict) and all(map(_SWITCH, value.values())),
    "attribution": _table({"commit": _TEXT, "pr": _TEXT}),
    "statusLine": _table({**_COMMAND, "padding": _is(int)}, *_COMMAND),
    "hooks": _table(dict.fromkeys(_EVENTS, _list(_table({"matcher": _TEXT, "hooks": _list(_HOOK)}, "hooks")))),
    "permissions": _table(
        {
            **dict.fromkeys(("allow", "deny", "ask", "additionalDirectories"), _TEXTS),
            "defaultMode": _one_of("default", "acceptEdits", "plan", "bypassPermissions", "dontAsk"),
            "disableBypassPermissionsMode": _one_of("disable"),
        }
    ),
}


def _odd_key(settings: JsonObject) -> str | None:
    """Find a key that may have the wrong shape. For one such, Claude Code drops the whole file."""
    return next((key for key, value in settings.items() if not (key in _KNOWN and _KNOWN[key](value))), None)


def _env_in(file: Path) -> dict[str, str]:
    pairs = ((_as_text(name), _as_text(value)) for name, value in as_object(_read_settings(file).get("env")).items())
    return {name: value for name, value in pairs if name and "=" not in name and "\0" not in name + value}


def _as_text(value: Json) -> str:
    """Claude Code takes any value, as JavaScript spells it."""
    if isinstance(value, list):
        value = ",".join("" if each is None else _as_text(each) for each in value)
    elif isinstance(value, dict):
        value = "[object Object]"
    text = value if isinstance(value, str) else json.dumps(value)
    return text.encode(errors="replace").decode()


def _read_settings(path: Path) -> JsonObject:
    """Empty unless the file is plain JSON in UTF-8. One that is too large is an error, since Claude Code obeys it."""

    def refuse(constant: str) -> None:
        raise ValueError(constant)

    if not os.path.isfile(path):
        return {}
    check_file(path, f"{path.parent.name}/{path.name}", small=path.name.startswith("settings"))
    try:
        file = read_text(path, path.name, ConfigError)
        plain = file.encoded(file.text).removeprefix(b"\xef\xbb\xbf").decode()
        return as_object(json.loads(plain, parse_constant=refuse))
    except (ConfigError, ValueError, RecursionError):
        return {}
