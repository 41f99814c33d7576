"""What Claude Code's settings say about servers. It drops a whole file if any value in it has the wrong shape."""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path

from mcplock.config.clients.client import ListedOff
from mcplock.config.files import check_file
from mcplock.core.errors import ConfigError
from mcplock.core.jsontext import Json, JsonObject, as_object
from mcplock.system.files import read_text

PROJECT_FILES = (".claude/settings.json", ".claude/settings.local.json")

Shape = Callable[[Json], bool]


def _is(kind: type) -> Shape:
    return lambda value: type(value) is kind


def _one_of(*words: str) -> Shape:
    return lambda value: value in words


def _list(shape: Shape) -> Shape:
    return lambda value: isinstance(value, list) and all(map(shape, value))


def _map(shape: Shape) -> Shape:
    return lambda value: isinstance(value, dict) and all(map(shape, value.values()))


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
    "enabledPlugins": _map(_SWITCH),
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


def listed_off(workspace: Path, key: str) -> ListedOff:
    """The ids that a project's settings switch off under this key."""
    certain: dict[str, None] = {}
    doubtful: dict[str, str] = {}
    for name in PROJECT_FILES:
        settings = read_settings(workspace / name)
        ids = settings[key] if _TEXTS(settings.get(key)) else []
        odd = _odd_key(settings)
        if odd is None:
            certain |= dict.fromkeys(ids)
        else:
            why = (
                f"Claude Code drops all of {name} if its `{odd[:40]}` is not valid, which mcplock cannot tell; "
                f"keep `{key}` in the other settings file"
            )
            doubtful |= dict.fromkeys(ids, why)
    return {**doubtful, **certain}


def off_for_user(settings_file: Path, section: JsonObject) -> set[str]:
    """The ids of an `.mcp.json` that the user's settings, or a folder's section of `.claude.json`, switch off."""
    settings = read_settings(settings_file)
    lists = [section.get("disabledMcpServers")]
    if _odd_key(settings) is None:
        lists.append(settings.get("disabledMcpjsonServers"))
    return {name for names in lists if _TEXTS(names) for name in names or ()}


def _odd_key(settings: JsonObject) -> str | None:
    return next((key for key, value in settings.items() if not (key in _KNOWN and _KNOWN[key](value))), None)


def variables(file: Path) -> dict[str, str]:
    """Read the `env` of a settings file."""
    pairs = ((_as_text(name), _as_text(value)) for name, value in as_object(read_settings(file).get("env")).items())
    return {name: value for name, value in pairs if name and "=" not in name and "\0" not in name + value}


def _as_text(value: Json) -> str:
    """Claude Code takes any value, as JavaScript spells it."""
    if isinstance(value, list):
        value = ",".join("" if each is None else _as_text(each) for each in value)
    elif isinstance(value, dict):
        value = "[object Object]"
    text = value if isinstance(value, str) else json.dumps(value)
    return text.encode(errors="replace").decode()


def read_settings(path: Path) -> JsonObject:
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
