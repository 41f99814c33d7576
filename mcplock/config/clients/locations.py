"""Every place from which the clients that the tests run load servers. Within a scope, a later one wins."""

import os
import sys
from pathlib import Path
from typing import NamedTuple

from mcplock.config.clients import claude_plugins
from mcplock.config.clients.side_files import folders_in, lenient_table
from mcplock.core.launch import Scope
from mcplock.core.lock import LOCK_NAME
from mcplock.system.folders import home

EXTENSION_MANIFEST = "gemini-extension.json"
# These also load the configs of the folders above the one that they run in.
LOOK_ABOVE = ("claude-code", "codex", "copilot", "opencode")
_LAYER_NAMES = {"claude-code": ".mcp.json", "codex": ".codex/config.toml", "copilot": ".github/mcp.json"}
_OPENCODE_NAMES = ("opencode.json", "opencode.jsonc")
_AGENT_FOLDERS = {".claude": "claude-code", ".gemini": "gemini", ".codex": "codex"}


class Location(NamedTuple):
    """A name or a glob in a folder. For a plugin, the folder is the plugin's own."""

    folder: Path
    pattern: str
    scope: Scope = "project"


def up_to_top(folder: Path) -> list[Path]:
    """The folder and those above it in its repository, the nearest first."""
    chain = [folder, *folder.parents]
    top = next((index for index, each in enumerate(chain) if os.path.exists(each / ".git")), 0)
    return [each for each in chain[: top + 1] if each == folder or each != home()]


def project_layers(client: str, folder: Path) -> list[Location]:
    """The project's files that the client lays over one another when it runs in this folder."""
    if client not in LOOK_ABOVE:
        return []
    chain = up_to_top(folder)
    if client != "opencode":
        return [Location(each, _LAYER_NAMES[client]) for each in reversed(chain)]
    plain = [Location(each, name) for each in reversed(chain) for name in _OPENCODE_NAMES]
    return plain + [Location(each, f".opencode/{name}") for each in chain for name in _OPENCODE_NAMES]


def project_locations(client: str, root: Path) -> list[Location]:
    """A folder above the root is left to the lock that covers it, if one does."""
    if client not in (*LOOK_ABOVE, "gemini"):
        return []
    chain = up_to_top(root)
    locked = [index for index, each in enumerate(chain) if os.path.isfile(each / LOCK_NAME)]
    ours = [root, *chain[max(locked, default=0) + 1 :]]
    found = [layer for layer in project_layers(client, root) if layer.folder in ours]
    if client == "claude-code":
        found += (agents for each in ours for agents in _agents(each / ".claude/agents", "*.md"))
        found += _plugins(claude_plugins.in_skills(root / ".claude"))
    elif client == "codex":
        found += (agents for each in ours for agents in _agents(each / ".codex/agents", "*.toml"))
    elif client == "gemini":
        found += [Location(root, ".gemini/settings.json"), Location(root / ".gemini/agents", "[!_]*.md", "agent")]
    return found


def user_layers(client: str) -> list[Location]:
    """The user's and the administrator's files that take part in deciding which declaration of an id counts."""
    variables = os.environ
    if client == "claude-code":
        legacy = os.path.isfile(claude_folder() / ".config.json")
        state = Path(variables.get("CLAUDE_CONFIG_DIR") or home())
        return [
            Location(claude_folder(), ".config.json", "user") if legacy else Location(state, ".claude.json", "user"),
            Location(_system("claude-code", "ClaudeCode", "ProgramFiles"), "managed-mcp.json", "system"),
        ]
    if client == "codex":
        system = _system("codex", "OpenAI/Codex", "ProgramData", macos_as_linux=True)
        return [
            Location(system, "config.toml", "user"),
            Location(codex_folder(), "config.toml", "user"),
            Location(codex_folder() if sys.platform == "win32" else system, "managed_config.toml", "system"),
        ]
    if client == "gemini":
        usual = _system("gemini-cli", "GeminiCli" if sys.platform == "darwin" else "gemini-cli", "ProgramData")
        settings = Path(variables.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or usual / "settings.json").absolute()
        defaults = Path(variables.get("GEMINI_CLI_SYSTEM_DEFAULTS_PATH") or settings.parent / "system-defaults.json")
        return [
            Location(defaults.parent, defaults.name, "user"),
            Location(gemini_home(), ".gemini/settings.json", "user"),
            Location(settings.parent, settings.name, "system"),
        ]
    if client != "opencode":
        return []
    usual = Path(variables.get("XDG_CONFIG_HOME") or home() / ".config", "opencode")
    found = [Location(usual, name, "user") for name in ("config.json", *_OPENCODE_NAMES)]
    if named := variables.get("OPENCODE_CONFIG"):
        found.append(Location(Path(named).absolute().parent, Path(named).name, "user"))
    for folder in filter(None, (str(home() / ".opencode"), variables.get("OPENCODE_CONFIG_DIR"))):
        found += (Location(Path(folder).absolute(), name, "overriding") for name in _OPENCODE_NAMES)
    return found + [
        Location(_system("opencode", "opencode", "ProgramData"), name, "system") for name in _OPENCODE_NAMES
    ]


def user_locations(client: str) -> list[Location]:
    found = user_layers(client)
    if client == "claude-code":
        found += _agents(claude_folder() / "agents", "*.md")
        found += _plugins([*claude_plugins.in_skills(claude_folder()), *claude_plugins.installed(claude_folder())])
    elif client == "codex":
        found += [Location(codex_folder(), "*.config.toml", "profile"), *_agents(codex_folder() / "agents", "*.toml")]
    elif client == "gemini":
        found.append(Location(gemini_home() / ".gemini/agents", "[!_]*.md", "agent"))
        extensions = folders_in(gemini_home() / ".gemini/extensions")
        found += (Location(_linked(folder), EXTENSION_MANIFEST, "plugin") for folder in extensions)
    return found


def recognised(path: Path) -> tuple[str, Path, Location] | None:
    """The client, the folder that it runs in and the location, for a named file that no dialect's row covers."""
    for client in (*_AGENT_FOLDERS.values(), "opencode"):
        for layer in user_layers(client):
            if layer.folder / layer.pattern == path:
                return client, home(), layer
    if path.parent == codex_folder() and path.name.endswith(".config.toml"):
        return "codex", home(), Location(path.parent, path.name, "profile")
    if path.name == EXTENSION_MANIFEST:
        return "gemini", path.parent, Location(path.parent, path.name, "plugin")
    plugin = path.parent.parent if path.match(claude_plugins.MANIFEST) else path.parent
    if path.match(claude_plugins.MANIFEST) or (plugin.match(".claude/skills/*") and claude_plugins.is_plugin(plugin)):
        workspace = plugin.parents[2] if plugin.match(".claude/skills/*") else plugin
        return "claude-code", workspace, Location(plugin, path.name, "plugin")
    for folder in path.parents if path.suffix in (".md", ".toml") else ():
        if folder.name == "agents" and folder.parent.name in _AGENT_FOLDERS:
            return _AGENT_FOLDERS[folder.parent.name], folder.parents[1], Location(path.parent, path.name, "agent")
    return None


def is_system_default(path: Path) -> bool:
    """An administrator's file that ranks below the user's own."""
    return any(folder / name == path for folder, name, _ in (user_layers("codex")[0], user_layers("gemini")[0]))


def claude_folder() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or home() / ".claude")


def codex_folder() -> Path:
    return Path(os.environ.get("CODEX_HOME") or home() / ".codex")


def gemini_home() -> Path:
    return Path(os.environ.get("GEMINI_CLI_HOME") or home())


def repository_of(folder: Path) -> Path:
    """The folder under whose name Claude Code keeps its settings for this one: the top of the main work tree."""
    top = up_to_top(folder)[-1]
    if not os.path.isfile(top / ".git"):
        return top
    try:
        with open(top / ".git", encoding="utf-8") as pointer:
            linked = Path(os.path.normpath(top / pointer.read(4096).removeprefix("gitdir:").strip()))
    except (OSError, ValueError):
        return top
    return linked.parents[2] if linked.match(".git/worktrees/*") else top


def _system(linux: str, elsewhere: str, windows_variable: str, *, macos_as_linux: bool = False) -> Path:
    if moved := os.environ.get("MCPLOCK_SYSTEM_CONFIGS"):
        return Path(moved, linux)
    if sys.platform == "win32":
        usual = "C:/Program Files" if windows_variable == "ProgramFiles" else "C:/ProgramData"
        return Path(os.environ.get(windows_variable) or usual, elsewhere)
    on_macos = sys.platform == "darwin" and not macos_as_linux
    return Path("/Library/Application Support", elsewhere) if on_macos else Path("/etc", linux)


def _agents(top: Path, pattern: str) -> list[Location]:
    """Each folder at any depth, through links too."""
    found, seen, waiting = [], set(), [top]
    while waiting:
        folder = waiting.pop()
        if (real := os.path.realpath(folder)) not in seen:
            seen.add(real)
            found.append(Location(folder, pattern, "agent"))
            waiting += reversed(folders_in(folder))
    return found


def _plugins(folders: list[Path]) -> list[Location]:
    return [Location(folder, name, "plugin") for folder in folders for name in claude_plugins.server_files(folder)]


def _linked(extension: Path) -> Path:
    """`gemini extensions link` leaves only a note of where the extension is."""
    note = lenient_table(extension / ".gemini-extension-install.json")
    return Path(note["source"]) if note.get("type") == "link" and isinstance(note.get("source"), str) else extension
