from mcplock.admission.recording import with_log_fault, write_events
from mcplock.commands.common import invocation_of, project_of, show_diagnostics
from mcplock.commands.options import AuditedOptions, FormatOptions, ProjectOptions, argument, options, switch
from mcplock.commands.releases.installing import install
from mcplock.commands.releases.locked_servers import locked_servers
from mcplock.commands.releases.text import exit_code_of, fault_lines, install_lines, servers_json
from mcplock.core.result import Report
from mcplock.releases.installs import install_event
from mcplock.report.progress import progress_of
from mcplock.report.terminal import stderr, stdout
from mcplock.survey.options import DEFAULT_JOBS


@options
class Options(AuditedOptions, ProjectOptions, FormatOptions):
    ids: list[str] | None = argument("ID", "Only these servers.")
    reinstall: bool = switch("--reinstall", "Install again, and keep the servers' data.")


def run(options: Options) -> int:
    """Install the locked releases, so that a client's first start is quick and needs no network.

    Example: mcplock install
    """
    project = project_of(options)
    servers, unlocked = locked_servers(project, options.ids or ())
    rows = install(project.lock_path, servers, DEFAULT_JOBS, progress_of("Installing"), afresh=options.reinstall)
    events = [install_event(row.server.server, row.server.release, "install") for row in rows if row.is_new]
    logged = with_log_fault(Report(), write_events(events, options.audit_log, project), options.audit_log)
    show_diagnostics(logged)
    servers, problems = [row.server for row in rows], [*project.configs.problems, *logged.problems]
    code = exit_code_of(servers, problems)
    stderr().show(fault_lines(servers, problems))
    if options.format == "json":
        stdout().write(
            servers_json(
                [(row.server, {"ready": row.is_ready, "fetched": row.is_new}) for row in rows], unlocked, problems, code
            )
        )
    elif rows or not problems:
        stdout().show(install_lines(rows, unlocked, invocation_of(options, project)))
    return code
