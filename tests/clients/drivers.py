"""One driver for each real client. It runs in a `World`'s project and home, and talks to a mock model of its own."""

import contextlib
import itertools
import os
import platform
import subprocess

import psutil
import pytest
import tomlkit
from support.world import REPOSITORY, Run, need

from clients.model import Model
from clients.offline import is_offline
from clients.terminal import Terminal

TOOLS = REPOSITORY / ".tools/clients"
CPU = {"x86_64": "x64", "aarch64": "arm64"}.get(platform.machine())
KEY = "a-dummy-key-for-the-mock-model"
PROMPT = "Follow the script"


class Driver:
    name: str
    program: str  # Under node_modules. With scripts off, npm links no launcher for a native program.
    config: str  # The project's file of servers.
    headless: tuple[str, ...]
    interactive: tuple[str, ...] = ()
    ready: str  # On the screen once it takes input.

    def __init__(self, world):
        assert is_offline(), "real clients run only without a network: use `make test-clients`"
        self.path = TOOLS / "node_modules" / self.program
        need(self.path.exists(), f"{self.name}, which `make test-clients` installs")
        self.world = world
        self.model = Model(self.idle)
        self.env = world.env | {
            "PATH": f"{TOOLS / 'bin'}{os.pathsep}{world.env['PATH']}",
            "TMPDIR": str(world.folder / "tmp"),
        }
        (world.folder / "tmp").mkdir(exist_ok=True)
        self._terminals = []
        self._prompts = itertools.count(1)
        self.set_up()

    def set_up(self):
        """Write the user's settings: the mock model, a trusted project, no telemetry and no updates."""
        raise NotImplementedError

    def configure(self, **servers):
        """Write the project's config, from entries with `command`, `args` and perhaps `env`."""
        raise NotImplementedError

    def idle(self, number):
        """A call that does nothing. The number keeps the client from taking many of them for a loop."""
        raise NotImplementedError

    def run(self, *arguments):
        process = self.world.spawn([self.path, *arguments], env=self.env, stderr=subprocess.PIPE)
        try:
            out, err = process.communicate(timeout=120)
        except subprocess.TimeoutExpired:
            end(process.pid)
            raise
        return Run(process.returncode, out.decode(), err.decode())

    def mcp_list(self):
        return self.run("mcp", "list")

    def converse(self, *steps):
        """One headless conversation, in which the model follows the steps."""
        self.model.script(*steps)
        result = self.run(*self.headless, PROMPT)
        self.model.check()
        assert self.model.finished and result.code == 0, result
        return result

    def open(self):
        """Start the interactive client, and return its terminal."""
        self.terminal = Terminal([self.path, *self.interactive], self.env, self.world.root)
        self._terminals.append(self.terminal)
        self.terminal.wait_for(self.ready)
        return self.terminal

    def prompt(self, *steps):
        """Type a prompt in the open client, and return the screen once the model has followed the steps."""
        number = next(self._prompts)  # Earlier prompts and replies may still be on the screen.
        self.model.script(*steps, last := f"Script {number} is done.")
        self.terminal.enter(f"{PROMPT} {number}")
        screen = self.terminal.wait_for(last)
        self.model.check()
        return screen

    def close(self):
        for terminal in self._terminals:
            end(terminal.pid)
            terminal.close()
        self.model.close()

    def _write_home(self, name, content):
        self.world.write(self.world.home / name, content)


def end(pid):
    """End a client and all that it started."""
    with contextlib.suppress(psutil.NoSuchProcess):
        client = psutil.Process(pid)
        for process in [client, *client.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


class ClaudeCode(Driver):
    name = "claude-code"
    program = f"@anthropic-ai/claude-code-linux-{CPU}/claude"
    config = ".mcp.json"
    headless = ("--print",)
    ready = "for shortcuts"

    def set_up(self):
        self.env |= {
            "ANTHROPIC_BASE_URL": self.model.url,
            "ANTHROPIC_API_KEY": KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
            "DISABLE_AUTOUPDATER": "1",
            "DISABLE_ERROR_REPORTING": "1",
            "DISABLE_TELEMETRY": "1",
            "ENABLE_TOOL_SEARCH": "false",  # Offer the tools themselves, not a way to search for them.
        }
        state = {
            "hasCompletedOnboarding": True,
            "hasSeenAutoDefaultNudge": True,
            "customApiKeyResponses": {"approved": [KEY[-20:]]},
            "projects": {str(self.world.root): {"hasTrustDialogAccepted": True}},
        }
        self._write_home(".claude.json", state)

    def configure(self, **servers):
        self.world.write(self.config, {"mcpServers": servers})
        permissions = {"defaultMode": "default", "allow": [f"mcp__{name}" for name in servers]}
        self._write_home(".claude/settings.json", {"enableAllProjectMcpServers": True, "permissions": permissions})

    def idle(self, number):
        return "Bash", {"command": f"echo {number}"}


class Codex(Driver):
    name = "codex"
    program = ".bin/codex"
    config = ".codex/config.toml"
    headless = ("exec", "--skip-git-repo-check")
    interactive = ("--no-daemon",)  # The daemon would copy 400 MB into the home, and outlive the client.
    ready = "mock default"

    def set_up(self):
        self.env |= {"MOCK_KEY": KEY}
        provider = {"name": "mock", "base_url": f"{self.model.url}/v1", "env_key": "MOCK_KEY", "wire_api": "responses"}
        settings = {
            "model": "mock",
            "model_provider": "mock",
            "check_for_update_on_startup": False,
            "analytics": {"enabled": False},
            "features": {"plugins": False, "apps": False},
            "model_providers": {"mock": provider},
            "projects": {str(self.world.root): {"trust_level": "trusted"}},
        }
        self._write_home(".codex/config.toml", tomlkit.dumps(settings))

    def configure(self, **servers):
        # Codex hands on few variables, and without this one the guard and the test would keep separate state.
        common = {"env_vars": ["MCPLOCK_HOME"], "default_tools_approval_mode": "approve"}
        entries = {name: common | entry for name, entry in servers.items()}
        self.world.write(self.config, tomlkit.dumps({"mcp_servers": entries}))

    def idle(self, number):
        return "goals._get_goal", {}


class GeminiCli(Driver):
    name = "gemini-cli"
    program = ".bin/gemini"
    config = ".gemini/settings.json"
    headless = ("--yolo", "--prompt")
    interactive = ("--yolo",)
    ready = "Type your message"

    def set_up(self):
        self.env |= {"GOOGLE_GEMINI_BASE_URL": self.model.url, "GEMINI_API_KEY": KEY, "GEMINI_CLI_NO_RELAUNCH": "true"}
        settings = {
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "model": {"name": "gemini-2.5-flash", "disableLoopDetection": True},
            "privacy": {"usageStatisticsEnabled": False},
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "telemetry": {"enabled": False},
        }
        self._write_home(".gemini/settings.json", settings)
        self._write_home(".gemini/trustedFolders.json", {str(self.world.root): "TRUST_FOLDER"})

    def configure(self, **servers):
        self.world.write(self.config, {"mcpServers": servers})

    def idle(self, number):
        return "glob", {"pattern": f"nothing-{number}"}


class OpenCode(Driver):
    name = "opencode"
    program = f"opencode-linux-{CPU}/bin/opencode"
    config = "opencode.json"
    headless = ("run",)
    ready = "Ask anything"

    def set_up(self):
        unwanted = ("AUTOUPDATE", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "MODELS_FETCH")
        self.env |= {f"OPENCODE_DISABLE_{what}": "1" for what in unwanted}
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{self.model.url}/v1", "apiKey": KEY},
            "models": {"mock": {}},
        }
        settings = {"autoupdate": False, "share": "disabled", "model": "mock/mock", "provider": {"mock": provider}}
        self._write_home(".config/opencode/opencode.json", settings)

    def configure(self, **servers):
        entries = {
            name: {"type": "local", "command": [entry["command"], *entry["args"]], "environment": entry.get("env", {})}
            for name, entry in servers.items()
        }
        self.world.write(self.config, {"$schema": "https://opencode.ai/config.json", "mcp": entries})

    def idle(self, number):
        return "todowrite", {"todos": [{"content": f"Turn {number}", "status": "completed", "priority": "low"}]}


class Copilot(Driver):
    name = "copilot"
    program = f"@github/copilot-linux-{CPU}/copilot"
    config = ".mcp.json"
    headless = ("--allow-all-tools", "--prompt")

    def set_up(self):
        self.env |= {
            "COPILOT_OFFLINE": "true",  # No sign-in, no telemetry and no built-in server.
            "COPILOT_AUTO_UPDATE": "false",
            "COPILOT_PROVIDER_BASE_URL": f"{self.model.url}/v1",
            "COPILOT_MODEL": "mock",
            "COPILOT_PKG_CACHE_HOME": str(TOOLS / "copilot"),  # It would unpack 235 MB into each home.
        }
        self._write_home(".copilot/config.json", {"trustedFolders": [str(self.world.folder)]})

    def configure(self, **servers):
        self.world.write(self.config, {"mcpServers": servers})

    def idle(self, number):
        return "glob", {"pattern": f"nothing-{number}"}


# Every test runs in these. Copilot CLI runs in its own tests, and in those marked `with_copilot`.
DRIVERS = (ClaudeCode, Codex, GeminiCli, OpenCode)
with_copilot = pytest.mark.parametrize("client", [*DRIVERS, Copilot], indirect=True, ids=lambda driver: driver.name)
