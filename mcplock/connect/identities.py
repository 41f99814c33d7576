"""Who we say we are. Servers list different tools to different clients, so `--as` can borrow a client's name."""

from collections.abc import Mapping
from typing import NamedTuple

from mcplock.core.jsontext import JsonObject
from mcplock.core.protocol import LEGACY_VERSIONS
from mcplock.core.version import __version__

_ROOTS = {"roots": {"listChanged": True}}
_ELICITATION: JsonObject = {"elicitation": {"form": {}, "url": {}}}
_APPS = {"extensions": {"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}}}
_TASKS: JsonObject = {
    "tasks": {"list": {}, "cancel": {}, "requests": {"sampling": {"createMessage": {}}, "elicitation": {"create": {}}}}
}


class Identity(NamedTuple):
    name: str
    capabilities: JsonObject
    # The rest of its `clientInfo`.
    details: Mapping[str, str] = {}
    # The revision that its `initialize` asks for, and whether it tries `server/discover` before that.
    version: str = LEGACY_VERSIONS[-1]
    probes: bool = False

    @property
    def info(self) -> JsonObject:
        return {"name": self.name, "version": __version__, **self.details}


IDENTITIES = {
    "mcplock": Identity("mcplock", {**_ROOTS, "sampling": {}, **_ELICITATION}),
    "amazonq": Identity("Q DEV CLI", {}),
    "claude-code": Identity(
        "claude-code",
        {**_ROOTS, **_ELICITATION},
        {
            "title": "Claude Code",
            "version": "2.1.358",
            "description": "Anthropic's agentic coding tool",
            "websiteUrl": "https://claude.com/claude-code",
        },
        probes=True,
    ),
    "claude-desktop": Identity("claude-ai", {}),
    "cline": Identity("Cline", {}),
    "codex": Identity(
        "codex-mcp-client",
        {"experimental": {"codex/auth-change": {}}, "extensions": {"codex/connection-lease": {}}, **_ELICITATION},
        {"title": "Codex", "version": "0.177.3"},
        version="2025-06-18",
        probes=True,
    ),
    "continue": Identity("continue-client", {}),
    "copilot": Identity("copilot-cli", {"sampling": {}, **_ELICITATION}, {"version": "1.0.102"}, probes=True),
    "cursor": Identity("cursor-vscode", {**_ROOTS, "elicitation": {}, **_APPS}),
    "gemini": Identity("gemini-cli-mcp-client", {**_ROOTS}, {"version": "0.72.0"}),
    "goose": Identity("goose", {}),
    "opencode": Identity("opencode", {"roots": {}}, {"version": "1.19.5"}),
    "roo": Identity("Roo Code", {}),
    "vscode": Identity("Visual Studio Code", {**_ROOTS, "sampling": {}, **_ELICITATION, **_TASKS, **_APPS}),
    "windsurf": Identity("Windsurf", {}),
    "zed": Identity("Zed", {}),
}
DEFAULT_IDENTITY = IDENTITIES["mcplock"]
