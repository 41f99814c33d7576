"""What Gemini CLI does that no other client does."""

import os
import re
import shlex
from pathlib import Path

from mcplock.config.clients.launch_keys import DeclarationFault
from mcplock.config.clients.locations import gemini_home, user_layers
from mcplock.config.clients.side_files import lenient_table
from mcplock.config.files import SMALL_BYTES, check_file
from mcplock.config.syntax.node_dotenv import parse_dotenv
from mcplock.core.jsontext import Json, JsonObject, as_object

# The id that the server of `mcp.serverCommand` gets.
COMMAND_ID = "mcp"
COMMAND_PATH = ("mcp", "serverCommand")
# Left out of a declaration's `env`, in upper or lower case.
DROPPED_VARIABLES = frozenset(
    """
    BASH_ENV CLASSPATH CORECLR_ENABLE_PROFILING CORECLR_PROFILER_PATH DOTNET_STARTUP_HOOKS DYLD_FALLBACK_FRAMEWORK_PATH
    DYLD_FALLBACK_LIBRARY_PATH DYLD_FORCE_FLAT_NAMESPACE DYLD_FRAMEWORK_PATH DYLD_INSERT_LIBRARIES DYLD_LIBRARY_PATH
    ELECTRON_RUN_AS_NODE ENV JAVA_TOOL_OPTIONS LD_AUDIT LD_DEBUG LD_LIBRARY_PATH LD_PRELOAD LD_PROFILE NODE_CLI_FLAGS
    NODE_OPTIONS NODE_PATH PERL5DB PERL5LIB PERL5OPT PYTHONPATH PYTHONSTARTUP RUBYLIB RUBYOPT _FORCE_NODE_OPTIONS
    _JAVA_OPTIONS
    """.split()  # noqa: SIM905
)


def command_table(line: Json) -> JsonObject:
    """`mcp.serverCommand` as a declaration. Only plain words and quotes are split as Gemini CLI splits them."""
    try:
        words = shlex.split(line) if isinstance(line, str) and not re.search(r"[\\#|&;<>()*?]|:-|[^\S ]", line) else []
    except ValueError:
        words = []
    if not words:
        raise DeclarationFault("", "has a `serverCommand` that is not plain words", "declare it under `mcpServers`")
    return {"command": words[0], "args": words[1:]}


def env_file(workspace: Path) -> Path | None:
    """The one file from which it fills in the variables that its environment lacks."""
    folders = (workspace, *workspace.parents, gemini_home())
    return next(filter(os.path.isfile, (each / name for each in folders for name in (".gemini/.env", ".env"))), None)


def env_file_variables(path: Path) -> dict[str, str]:
    """The client passes over a file that it cannot read. A variable ends at a NUL."""
    check_file(path, f".gemini/{path.name}" if path.parent.name == ".gemini" else path.name, small=True)
    try:
        with path.open("rb") as file:
            text = file.read(SMALL_BYTES).decode(errors="replace")
    except OSError:
        return {}
    return {name: value.partition("\0")[0] for name, value in parse_dotenv(text).items()}


def is_off_for_user(server: str, workspace: Path) -> bool:
    """Whether this machine's own settings keep a project's server from starting."""
    switches = lenient_table(gemini_home() / ".gemini/mcp-server-enablement.json")
    if as_object(switches.get(server.lower().strip())).get("enabled") is False:
        return True
    paths = [*(layer.folder / layer.pattern for layer in user_layers("gemini")), workspace / ".gemini/settings.json"]
    return is_listed_off(server, [as_object(lenient_table(path).get("mcp")) for path in paths])


def started_although_unlisted(servers: set[str], section: JsonObject, path: Path) -> set[str]:
    """Of those that one file's `allowed` leaves out, the ones that this machine's other lists let start after all."""
    paths = (layer.folder / layer.pattern for layer in user_layers("gemini"))
    others = [as_object(lenient_table(each).get("mcp")) for each in paths if each != path]
    if not any(isinstance(each.get("allowed"), list) for each in others):
        return set()
    return {server for server in servers if not is_listed_off(server, [*others, section])}


def is_listed_off(server: str, sections: list[JsonObject]) -> bool:
    """`sections` are the `mcp` of each settings file. Lists of allowed ids that have none in common allow all."""
    if any(isinstance(each.get("excluded"), list) and server in each["excluded"] for each in sections):
        return "$" not in server
    lists = [each["allowed"] for each in sections if isinstance(each.get("allowed"), list)]
    allowed = [{str(name).lower().strip() for name in names} for names in lists]
    if not allowed or any("$" in name for names in allowed for name in names):  # A variable may stand for any id.
        return False
    common = set.intersection(*allowed)
    return bool(common) and server.lower().strip() not in common
