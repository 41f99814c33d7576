from datetime import UTC, datetime

from mcplock.commands.common import invocation_of, project_of
from mcplock.commands.options import FormatOptions, ProjectOptions, argument, options, switch
from mcplock.commands.releases.locked_servers import locked_servers
from mcplock.commands.releases.text import exit_code_of, fault_lines, outdated_keys, outdated_lines, servers_json
from mcplock.commands.releases.upgrades import outdated
from mcplock.report.progress import progress_of
from mcplock.report.terminal import stderr, stdout
from mcplock.survey.options import DEFAULT_JOBS


@options
class Options(ProjectOptions, FormatOptions):
    ids: list[str] | None = argument("ID", "Only these servers.")
    exit_code: bool = switch("--exit-code", "Exit 1 if a release can be upgraded.")


def run(options: Options) -> int:
    """Show which locked releases have a newer one. Runs none of their code, and writes nothing.

    Example: mcplock outdated --exit-code
    """
    project = project_of(options)
    servers, unlocked = locked_servers(project, options.ids or ())
    rows = outdated(project, servers, DEFAULT_JOBS, progress_of("Resolving"))
    servers, problems = [row.server for row in rows], project.configs.problems
    code = exit_code_of(servers, problems) or int(options.exit_code and any(row.is_outdated for row in rows))
    stderr().show(fault_lines(servers, problems))
    if options.format == "json":
        stdout().write(servers_json([(row.server, outdated_keys(row)) for row in rows], unlocked, problems, code))
    elif rows or not problems:
        stdout().show(outdated_lines(rows, unlocked, invocation_of(options, project), datetime.now(UTC)))
    return code
