"""Who we say we are. Servers list different tools to different clients, so `--as` can borrow a client's name."""

from typing import NamedTuple

from mcplock.core.jsontext import JsonObject
from mcplock.core.version import __version__

_ROOTS = {"roots": {"listChanged": True}}
_APPS = {"extensions": {"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}}}
_TASKS: JsonObject = {
    "tasks": {"list": {}, "cancel": {}, "requests": {"sampling": {"createMessage": {}}, "elicitation": {"create": {}}}}
}


class Identity(NamedTuple):
    name: str
    capabilities: JsonObject

    @property
    def info(self) -> JsonObject:
        return {"name": self.name, "version": __version__}


IDENTITIES = {
    "mcplock": Identity("mcplock", {**_ROOTS, "sampling": {}, "elicitation": {}}),
    "amazonq": Identity("Q DEV CLI", {}),
    "claude-code": Identity("claude-code", {**_ROOTS, "elicitation": {}}),
    "claude-desktop": Identity("claude-ai", {}),
    "cline": Identity("Cline", {}),
    "codex": Identity("codex-mcp-client", {"elicitation": {}}),
    "continue": Identity("continue-client", {}),
    "copilot": Identity("github-copilot-developer", {"sampling": {}, "elicitation": {}}),
    "cursor": Identity("cursor-vscode", {**_ROOTS, "elicitation": {}, **_APPS}),
    "gemini": Identity("gemini-cli-mcp-client", {**_ROOTS}),
    "goose": Identity("goose", {}),
    "opencode": Identity("opencode", {}),
    "roo": Identity("Roo Code", {}),
    "vscode": Identity(
        "Visual Studio Code", {**_ROOTS, "sampling": {}, "elicitation": {"form": {}, "url": {}}, **_TASKS, **_APPS}
    ),
    "windsurf": Identity("Windsurf", {}),
    "zed": Identity("Zed", {}),
}
DEFAULT_IDENTITY = IDENTITIES["mcplock"]
