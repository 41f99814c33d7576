"""What a guard's calls really reach: as a digest that binds an approval to it, and in words for the approver."""

import hmac
import json
import os
import re
import shlex
import shutil
from collections.abc import Collection

from mcplock.airlock.places import shown_command, shown_variable
from mcplock.airlock.request import Origin
from mcplock.core.digests import PREFIX
from mcplock.core.launch import Target
from mcplock.core.masking import masked_url
from mcplock.guard.startup import GuardSetup

# A terminal, a desktop or a client sets these anew for each session. An approval must outlast a restart of the client.
# Any other variable may choose the server's database or account, whether or not a config names it.
_OF_THE_SESSION = r"""(?ix)
    _ | PWD | OLDPWD | SHLVL | COLUMNS | LINES | COLORTERM | TERM(_\w+)? | \w*TTY | STY | WINDOW(ID)? | TMUX(_PANE)?
    | (ITERM|KITTY|WEZTERM|ALACRITTY|GHOSTTY|KONSOLE|GNOME_TERMINAL|VTE|WT|WARP|ZELLIJ|STARSHIP|ATUIN)_\w+
    | SSH_(AUTH_SOCK|AGENT_PID|CLIENT|CONNECTION) | XDG_(SESSION_\w+|ACTIVATION_TOKEN) | DBUS_SESSION_BUS_ADDRESS
    | XAUTHORITY | DESKTOP_STARTUP_ID | INVOCATION_ID | JOURNAL_STREAM | SYSTEMD_EXEC_PID | GIO_LAUNCHED_\w+
    | SECURITYSESSIONID | LaunchInstanceID | XPC_\w+ | SESSIONNAME | CHROME_CRASHPAD_PIPE_NAME | TRACE(PARENT|STATE)
    | PATH | FNM_MULTISHELL_PATH | npm_config_user_agent
    | (VSCODE|CURSOR|CLAUDE_CODE|GEMINI_CLI_IDE)_\w+ | (CLAUDE|CODEX|COPILOT|OPENCODE)\w*_(PID|(SESSION|THREAD|RUN)_ID)
    """
_LONGEST_COMMAND, _LONGEST_VARIABLE, _MOST_VARIABLES = 2000, 200, 40


def target_digest(setup: GuardSetup, key: bytes) -> str:
    """Keyed, since any part may hold a password and a request may be shared."""
    target, declared = setup.target, _declared_names(setup)
    variables = {
        name: value for name, value in target.env.items() if name in declared or not re.fullmatch(_OF_THE_SESSION, name)
    }
    local = [target.argv, _program(target), target.cwd or os.getcwd(), variables] if target.argv else []
    parts = [_project_folder(setup), *local, target.url, dict(target.headers), target.oauth.client_id]
    return PREFIX + hmac.new(key, json.dumps(parts, sort_keys=True).encode(), "sha256").hexdigest()


def origin_of(setup: GuardSetup) -> Origin:
    """Describes the project and the server, with the values that they really have. The client is not known yet."""
    target, mask, declared = setup.target, setup.secrets().mask, _declared_names(setup)
    words = [mask(masked_url(target.url))] if target.url else shown_command(target.argv, mask)
    runs = " ".join(shlex.quote(word) if not word or " " in word else word for word in words)
    named = target.headers if target.url else {name: target.env[name] for name in declared if name in target.env}
    variables = [_shortened(shown_variable(name, named[name], mask), _LONGEST_VARIABLE) for name in sorted(named)]
    if len(variables) > _MOST_VARIABLES:
        variables[_MOST_VARIABLES:] = [f"and {len(variables) - _MOST_VARIABLES} more"]
    return Origin(_project_folder(setup), None, _shortened(runs, _LONGEST_COMMAND), tuple(variables))


def _program(target: Target) -> str:
    """Finds the file that the command names. It stands in for `PATH`, to which Codex adds a new folder each time."""
    return os.path.realpath(shutil.which(target.argv[0], path=target.env.get("PATH")) or target.argv[0])


def _project_folder(setup: GuardSetup) -> str:
    """A server of the user's own configs serves every project, so it is the client's folder that tells which."""
    if setup.project.user:
        return os.environ.get("CLAUDE_PROJECT_DIR") or os.getcwd()
    return str(setup.project.root)


def _declared_names(setup: GuardSetup) -> Collection[str]:
    declared = (each.launch for each in setup.project.configs.declarations if each.id == setup.server)
    launches = filter(None, [setup.launch, *declared])
    passed = setup.project.policy.for_server(setup.server).pass_env
    return {*passed, *(name for launch in launches for name in (*launch.env, *launch.forwarded))}


def _shortened(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[:longest]}... ({len(text) - longest:,} more characters)"
