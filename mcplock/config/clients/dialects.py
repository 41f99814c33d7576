"""Every client's way of writing a config, as data. A new client is a row here and a row in the tests.

What a row cannot say is in the module that its `rules` names: see `client.py`.
"""

from collections.abc import Mapping
from typing import NamedTuple

from mcplock.core.launch import Scope, Transport


class Dialect(NamedTuple):
    key: str
    name: str
    # The module beside this one, and the class in it, that hold its own rules.
    rules: str = ""
    # Where those rules know further places: the variables that move these. Unmoved, they have the module's name.
    moved_by: tuple[str, ...] = ()
    # Globs below the project root, and below a folder that `discovery` fills in.
    project: tuple[str, ...] = ()
    user: tuple[str, ...] = ()
    # Whether it also loads `project` in the folders above. The nearest wins, except among the files in `outer_wins`.
    looks_above: bool = False
    outer_wins: tuple[str, ...] = ()
    # The clients that load its files too, by their own rules. VS Code loads most only if its discovery is on.
    also_read_by: tuple[str, ...] = ()
    # Key paths of the tables of servers; `*` is any key, and names the folder that the table is for.
    tables: tuple[tuple[str, ...], ...] = (("mcpServers",),)
    # Files that hold other settings too. Only `tables` are looked at there.
    shared_files: tuple[str, ...] = ()
    # The syntaxes that `variables` expands, in all places or by place.
    variables: tuple[str, ...] = ()
    variables_in: Mapping[str, tuple[str, ...]] = {}
    workspace_variable: str = ""
    # The files in a folder from which it fills in variables, the strongest first.
    variable_files: tuple[str, ...] = ()
    command_key: str = "command"
    command_is_array: bool = False
    env_key: str = "env"
    forward_key: str | None = None
    env_file: bool = False
    url_keys: tuple[str, ...] = ("url",)
    headers_key: str = "headers"
    stdio_type: str = "stdio"
    # The `type` that `add` gives a remote entry. A client without one gets none for a local entry either.
    http_type: str | None = None
    # For `add` too: the key above `headers_key`, whether YAML has a list of servers, and whether entries have a `name`.
    headers_under: str | None = None
    lists_in_yaml: bool = False
    repeats_name: bool = False
    # What a `url` without a `type` means. None: the client refuses the declaration.
    untyped_url: Transport | None = "auto"
    # The key and value with which the client switches a server off.
    off_switch: tuple[str, bool] | None = None
    # The key path of a list of ids that are off.
    off_list: tuple[str, ...] = ()
    # The key path of a list of the only ids that are on.
    only_list: tuple[str, ...] = ()
    # The key of a list of ids that are off, beside a table of servers.
    off_list_beside: str | None = None
    # The values of `type` that name a part of the client itself.
    built_in_types: tuple[str, ...] = ()
    # What an entry with neither a command nor a URL is, if that is no mistake.
    bare_entry: str = ""
    # The client whose file names this one took over. A copy of such a file elsewhere is that client's.
    fork_of: str = ""
    # The key of a shell command that gives a remote server's headers.
    headers_helper_key: str | None = None
    # Of two declarations with one id, the client takes that of the earlier scope. Other scopes stand beside these.
    precedence: tuple[Scope, ...] = ("project", "user")
    # Scopes in which a declaration that is off lets a lower one count.
    gives_way: tuple[Scope, ...] = ()
    # Whether, within a scope, a file that is read later outranks the others.
    later_file_wins: bool = False
    # Whether a declaration takes over the keys of those that it outranks.
    merges: bool = False
    # Those of `LAUNCH_KEYS` that the client obeys. None: not known, so all count.
    obeyed_keys: tuple[str, ...] | None = None
    # Whether `"type": "stdio"` makes the client pass over a URL. Otherwise such a declaration has two meanings.
    stdio_type_decides: bool = True
    # The same for a remote `type` and a command.
    remote_type_decides: bool = True
    # A key under which the client looks for a whole declaration first.
    nests_under: str | None = None
    # Where an agent's file has its servers, and the syntaxes that are expanded there, by place.
    agent_table: tuple[str, ...] = ()
    agent_variables_in: Mapping[str, tuple[str, ...]] = {}
    # It obeys `cwd` and has no variable for the project's folder, so a guard takes over a `cwd` that leads out of it.
    moves_cwd: bool = False
    # It does not replace its own PATH with a declaration's, so the guard must not do so for it.
    keeps_path: bool = False
    # It looks for the command on a PATH that an `envFile` sets.
    path_from_env_file: bool = False
    # A key, and its only value with which the server runs as an ordinary process on this machine.
    runs_here: tuple[str, str | bool] | None = None
    # A key with which it reaches a remote server through a local socket.
    socket_key: str | None = None


def _dotted(*tables: str) -> tuple[tuple[str, ...], ...]:
    """Every way of writing these paths with nested and dotted keys, the nested one first."""
    spellings: list[tuple[str, ...]] = []
    for table in tables:
        first, *rest = table.split(".")
        paths: list[tuple[str, ...]] = [(first,)]
        for key in rest:
            paths = [way for path in paths for way in ((*path, key), (*path[:-1], f"{path[-1]}.{key}"))]
        spellings += paths
    return tuple(spellings)


_DISABLED = ("disabled", True)
_NOT_ENABLED = ("enabled", False)
_EDITOR = ("env", "editor")
_VSCODE = Dialect(
    "vscode",
    "VS Code",
    rules="vscode.VSCode",
    http_type="http",
    keeps_path=True,
    runs_here=("sandboxEnabled", False),
    project=(".vscode/mcp.json", ".vscode/settings.json", ".vscode/*.code-workspace", "*.code-workspace"),
    user=tuple(
        f"{folder}/User/{profile}{name}"
        for folder in ("{apps}/Code", "{apps}/Code - Insiders", "{apps}/VSCodium", "{home}/.vscode-server/data")
        for name in ("mcp.json", "settings.json")
        for profile in ("", "profiles/*/")
    ),
    tables=_dotted("servers", "mcp.servers", "settings.mcp.servers", "amp.mcpServers", "settings.amp.mcpServers"),
    shared_files=("settings.json", "*.code-workspace"),
    variables=(*_EDITOR, "input", "tilde"),
    remote_type_decides=False,
    nests_under="config",
    workspace_variable="${workspaceFolder}",
    env_file=True,
)
_AMAZONQ_FILES = ("mcp.json", "cli-agents/*.json", "agents/*.json", "default.json")
_CONTINUE_AGENTS = tuple(f"{folder}/*.{suffix}" for folder in ("agents", "assistants") for suffix in ("yaml", "yml"))
_CONTINUE_FILES = (*(f"mcpServers/*.{suffix}" for suffix in ("yaml", "yml", "json")), *_CONTINUE_AGENTS)
_ZED_OVERRIDES = ("linux", "macos", "windows", "stable", "preview", "nightly", "dev")
_CODEX_HEADERS = ("http_headers", "env_http_headers", "bearer_token_env_var")
_KILO_FILES = ("kilo.json", "kilo.jsonc")


def _extension_storage(path: str) -> tuple[str, ...]:
    """An extension of VS Code runs in its forks too."""
    editors = ("Code", "Code - Insiders", "VSCodium", "Cursor", "Windsurf")
    folders = (*(f"{{apps}}/{editor}" for editor in editors), "{home}/.vscode-server/data")
    return tuple(f"{folder}/User/globalStorage/{path}" for folder in folders)


_ROO = Dialect(
    "roo",
    "Roo Code",
    http_type="streamable-http",
    project=(".roo/mcp.json",),
    user=_extension_storage("rooveterinaryinc.roo-cline/settings/mcp_settings.json"),
    variables=_EDITOR,
    workspace_variable="${workspaceFolder}",
    untyped_url=None,
    off_switch=_DISABLED,
)
DIALECTS = (
    Dialect(
        "claude-code",
        "Claude Code",
        http_type="http",
        rules="claude.ClaudeCode",
        moved_by=("CLAUDE_CONFIG_DIR",),
        looks_above=True,
        project=(".mcp.json",),
        user=("{home}/.claude.json",),
        tables=(("mcpServers",), ("projects", "*", "mcpServers")),
        shared_files=(".claude.json", ".config.json"),
        variables=("braces",),
        untyped_url=None,
        off_list=("disabledMcpjsonServers",),
        off_list_beside="disabledMcpServers",
        headers_helper_key="headersHelper",
        precedence=("system", "folder", "project", "user"),
        gives_way=("project",),
        later_file_wins=True,
        obeyed_keys=("command", "args", "env", "url", "headers"),
        agent_table=("mcpServers",),
    ),
    Dialect(
        "cursor",
        "Cursor",
        also_read_by=("vscode",),
        path_from_env_file=True,
        project=(".cursor/mcp.json",),
        user=("{home}/.cursor/mcp.json",),
        variables=_EDITOR,
        workspace_variable="${workspaceFolder}",
        env_file=True,
    ),
    _VSCODE,
    _VSCODE._replace(
        key="devcontainer",
        name="VS Code in a dev container",
        project=(".devcontainer/devcontainer.json", ".devcontainer/*/devcontainer.json", ".devcontainer.json"),
        user=(),
        runs_here=None,
        tables=_dotted(
            "customizations.vscode.mcp.servers",
            "customizations.vscode.settings.mcp.servers",
            "customizations.vscode.settings.amp.mcpServers",
            "settings.mcp.servers",
            "settings.amp.mcpServers",
        ),
        shared_files=("devcontainer.json", ".devcontainer.json"),
        variables=(*_VSCODE.variables, "container"),
    ),
    Dialect(
        "copilot",
        "Copilot CLI",
        http_type="http",
        looks_above=True,
        also_read_by=("copilot", "vscode"),
        moves_cwd=True,
        project=(".github/mcp.json",),
        user=("{copilot}/mcp-config.json",),
        variables=("braces", "bare"),
        untyped_url="http",
    ),
    Dialect(
        "codex",
        "Codex",
        rules="codex.Codex",
        moved_by=("CODEX_HOME",),
        looks_above=True,
        moves_cwd=True,
        runs_here=("environment_id", "local"),
        project=(".codex/config.toml",),
        user=("{codex}/config.toml",),
        tables=(("mcp_servers",),),
        shared_files=("config.toml",),
        forward_key="env_vars",
        headers_key="http_headers",
        headers_helper_key="http_headers_helper",
        precedence=("system", "project", "user"),
        later_file_wins=True,
        merges=True,
        obeyed_keys=("command", "args", "cwd", "env", "url", *_CODEX_HEADERS),
        remote_type_decides=False,
        stdio_type_decides=False,
        agent_table=("mcp_servers",),
        untyped_url="http",
        off_switch=_NOT_ENABLED,
    ),
    Dialect(
        "gemini",
        "Gemini CLI",
        rules="gemini.Gemini",
        moved_by=("GEMINI_CLI_HOME", "GEMINI_CLI_SYSTEM_SETTINGS_PATH", "GEMINI_CLI_SYSTEM_DEFAULTS_PATH"),
        variable_files=(".gemini/.env", ".env"),
        moves_cwd=True,
        project=(".gemini/settings.json",),
        user=("{home}/.gemini/settings.json",),
        shared_files=("settings.json",),
        variables=("braces", "bare"),
        url_keys=("httpUrl", "url"),
        off_list=("mcp", "excluded"),
        only_list=("mcp", "allowed"),
        precedence=("system", "project", "user"),
        later_file_wins=True,
        obeyed_keys=("command", "args", "cwd", "env", "url", "httpUrl", "headers"),
        stdio_type_decides=False,
        agent_table=("mcp_servers",),
        agent_variables_in={"env": ("braces", "bare"), "headers": ("braces", "bare")},
    ),
    Dialect(
        "zed",
        "Zed",
        bare_entry="a Zed extension",
        runs_here=("remote", False),
        project=(".zed/settings.json",),
        user=("{xdg}/zed/settings.json", "{apps}/Zed/settings.json"),
        tables=(("context_servers",), *((section, "context_servers") for section in _ZED_OVERRIDES)),
        shared_files=("settings.json",),
        untyped_url="http",
        off_switch=_NOT_ENABLED,
    ),
    Dialect(
        "opencode",
        "OpenCode",
        http_type="remote",
        rules="opencode.OpenCode",
        moved_by=("OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR"),
        looks_above=True,
        outer_wins=(".opencode/opencode.json", ".opencode/opencode.jsonc"),
        moves_cwd=True,
        project=("opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc"),
        user=("{xdg}/opencode/opencode.json", "{xdg}/opencode/opencode.jsonc"),
        tables=(("mcp",),),
        shared_files=("opencode.json", "opencode.jsonc"),
        variables=("opencode",),
        command_is_array=True,
        env_key="environment",
        stdio_type="local",
        precedence=("system", "overriding", "project", "user"),
        later_file_wins=True,
        merges=True,
        obeyed_keys=("command", "cwd", "environment", "url", "headers"),
        off_switch=_NOT_ENABLED,
    ),
    _ROO,
    Dialect(
        "kiro",
        "Kiro",
        project=(".kiro/settings/mcp.json", ".kiro/agents/*.json"),
        user=("{home}/.kiro/settings/mcp.json", "{home}/.kiro/agents/*.json"),
        shared_files=("agents/*.json",),
        variables=("braces",),
        off_switch=_DISABLED,
    ),
    Dialect(
        "amazonq",
        "Amazon Q",
        http_type="http",
        keeps_path=True,
        project=tuple(f".amazonq/{name}" for name in _AMAZONQ_FILES),
        user=tuple(f"{{home}}/.aws/amazonq/{name}" for name in _AMAZONQ_FILES),
        shared_files=_AMAZONQ_FILES[1:],
        variables_in={"command": ("braces", "bare"), "env": ("env",), "headers": ("env",)},
        untyped_url=None,
        off_switch=_DISABLED,
    ),
    Dialect(
        "continue",
        "Continue",
        http_type="streamable-http",
        headers_under="requestOptions",
        lists_in_yaml=True,
        variable_files=(".continue/.env", ".env"),
        moves_cwd=True,
        project=tuple(f".continue/{name}" for name in _CONTINUE_FILES),
        user=tuple(f"{{home}}/.continue/{name}" for name in (*_CONTINUE_FILES, "config.yaml")),
        shared_files=("config.yaml", *_CONTINUE_AGENTS),
        variables=("secrets", "braces"),
    ),
    Dialect(
        "claude-desktop",
        "Claude Desktop",
        http_type="http",
        also_read_by=("vscode",),
        user=(
            "{apps}/Claude/claude_desktop_config.json",
            "{msix}/Claude_*/LocalCache/Roaming/Claude/claude_desktop_config.json",
        ),
        shared_files=("*",),
        untyped_url=None,
    ),
    Dialect(
        "windsurf",
        "Windsurf",
        also_read_by=("vscode",),
        project=(".devin/mcp_config.json", ".devin/mcp_config.local.json"),
        user=(
            "{home}/.codeium/windsurf/mcp_config.json",
            "{home}/.codeium/mcp_config.json",
            "{xdg}/devin/mcp_config.json",
            "{apps}/devin/mcp_config.json",
        ),
        variables=("env", "file"),
        url_keys=("serverUrl", "url"),
        off_switch=_DISABLED,
    ),
    Dialect(
        "cline",
        "Cline",
        http_type="streamableHttp",
        user=(
            "{home}/.cline/data/settings/cline_mcp_settings.json",
            "{home}/.cline/mcp.json",
            *_extension_storage("saoudrizwan.claude-dev/settings/cline_mcp_settings.json"),
        ),
        variables=("env",),
        untyped_url="sse",
        off_switch=_DISABLED,
    ),
    Dialect(
        "goose",
        "Goose",
        http_type="streamable_http",
        repeats_name=True,
        keeps_path=True,
        socket_key="socket",
        user=("{xdg}/goose/config.yaml", "{apps}/Block/goose/config/config.yaml"),
        tables=(("extensions",),),
        shared_files=("config.yaml",),
        variables_in={"url": ("braces", "bare"), "headers": ("braces", "bare")},
        command_key="cmd",
        env_key="envs",
        forward_key="env_keys",
        url_keys=("uri",),
        built_in_types=("builtin", "platform"),
        off_switch=_NOT_ENABLED,
    ),
    Dialect(
        "amp",
        "Amp",
        rules="vscode.VSCode",
        project=(".amp/settings.json", ".amp/settings.jsonc", ".agents/skills/*/mcp.json"),
        user=("{xdg}/amp/settings.json", "{xdg}/amp/settings.jsonc"),
        tables=_dotted("amp.mcpServers")[::-1],
        shared_files=("settings.json", "settings.jsonc"),
        variables=("braces",),
    ),
    Dialect(
        "qwen",
        "Qwen Code",
        rules="gemini.GeminiFamily",
        variable_files=(".qwen/.env", ".env"),
        moves_cwd=True,
        project=(".qwen/settings.json",),
        user=("{home}/.qwen/settings.json",),
        shared_files=("settings.json",),
        variables=("braces", "bare"),
        url_keys=("httpUrl", "url"),
        untyped_url="sse",
        off_list=("mcp", "excluded"),
        only_list=("mcp", "allowed"),
        stdio_type_decides=False,
        fork_of="gemini",
    ),
    Dialect("junie", "Junie", project=(".junie/mcp/mcp.json",), user=("{home}/.junie/mcp/mcp.json",)),
    _ROO._replace(
        key="kilocode",
        name="Kilo Code",
        project=(".kilocode/mcp.json",),
        user=(
            *_extension_storage("kilocode.kilo-code/settings/mcp_settings.json"),
            "{home}/.kilocode/cli/global/settings/mcp_settings.json",
        ),
        fork_of="roo",
    ),
    Dialect(
        "kilo",
        "Kilo",
        http_type="remote",
        rules="opencode.OpenCodeFamily",
        project=tuple(f"{folder}{name}" for folder in (".kilo/", ".kilocode/", "") for name in _KILO_FILES),
        user=tuple(f"{{xdg}}/kilo/{name}" for name in _KILO_FILES),
        tables=(("mcp",),),
        shared_files=_KILO_FILES,
        variables=("opencode",),
        command_is_array=True,
        env_key="environment",
        stdio_type="local",
        off_switch=_NOT_ENABLED,
        obeyed_keys=("command", "cwd", "environment", "url", "headers"),
        fork_of="opencode",
    ),
    Dialect(
        "factory",
        "Factory Droid",
        http_type="http",
        project=(".factory/mcp.json",),
        user=("{home}/.factory/mcp.json",),
        variables=("braces",),
        off_switch=_DISABLED,
    ),
)
DIALECT_BY_KEY = {dialect.key: dialect for dialect in DIALECTS}

# Spellings of `type`, in lower case without `-` and `_`.
TRANSPORTS: Mapping[str, Transport] = {
    "stdio": "stdio",
    "local": "stdio",
    "http": "http",
    "streamablehttp": "http",
    "sse": "sse",
    "remote": "auto",
}
UNSUPPORTED_TYPES = {
    "ws": "a WebSocket server",
    "websocket": "a WebSocket server",
    "sdk": "a server inside the client's process",
    "inlinepython": "inline Python that the client runs",
    "frontend": "tools that the client's front end provides",
}
