"""Installs every locked release, and starts nothing."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from mcplock.admission.recording import with_code_keys, with_log_fault, write_events
from mcplock.commands.common import invocation_of, progress_of, project_of, show_diagnostics
from mcplock.commands.options import AuditedOptions, FormatOptions, ProjectOptions, argument, switch
from mcplock.commands.release_text import tree_summary
from mcplock.commands.releases.locked_servers import LockedServer, locked_servers
from mcplock.commands.releases.text import check_any_locked, left_out, none_locked, show_outcome
from mcplock.core.errors import SERVER_ID, McplockError
from mcplock.core.result import Report
from mcplock.core.verdict import Unmet
from mcplock.releases.installs import Install, install_event, install_for
from mcplock.releases.pruning import prune
from mcplock.report.terminal import Line, Styled
from mcplock.report.text import done
from mcplock.report.wording import Invocation, count
from mcplock.survey.options import DEFAULT_JOBS
from mcplock.system.folders import installs_folder
from mcplock.system.threads import outcomes_of


class Options(AuditedOptions, ProjectOptions, FormatOptions):
    ids: list[str] | None = argument("ID", "Only these servers.")
    reinstall: bool = switch("--reinstall", "Install again, and keep the servers' data.")


def run(options: Options) -> int:
    """Install the locked releases, so that a client's first start is quick and needs no network.

    Example: mcplock install
    """
    project = project_of(options)
    servers, unlocked = locked_servers(project, options.ids or ())
    servers = install(project.lock_path, servers, afresh=options.reinstall)
    events = [install_event(each.server, each.release, "install") for each in servers if each.is_fetched]
    events = with_code_keys(project, events)
    logged = with_log_fault(Report(), write_events(events, options.audit_log, project), options.audit_log)
    show_diagnostics(logged)
    rows = [(each, {"ready": each.tree is not None, "fetched": each.is_fetched}) for each in servers]
    invocation = invocation_of(options, project)
    lines = None if options.format == "json" else install_lines(servers, unlocked, invocation)
    problems = project.configs.problems or check_any_locked(options.ids or (), servers, invocation)
    return show_outcome(rows, unlocked, [*problems, *logged.problems], lines)


def install(lock_path: Path, servers: Sequence[LockedServer], *, afresh: bool) -> list[LockedServer]:
    """Returns the servers, of which only those that are ready to start still have a tree."""
    servers = [_unless_barred(each) for each in servers]
    look = {
        each.server: (each.server, partial(_absent, lock_path, each, afresh=afresh)) for each in servers if each.tree
    }
    looks = outcomes_of(look, DEFAULT_JOBS)
    work = {name: (name, partial(_ensure, found)) for name, found in looks.items() if isinstance(found, list) and found}
    outcomes = {**looks, **outcomes_of(work, DEFAULT_JOBS, progress_of("Installing"))}
    prune(installs_folder())
    return [
        each._replace(tree=None, error=outcome)
        if isinstance(outcome := outcomes.get(each.server), McplockError)
        else each._replace(is_fetched=outcome is True)
        for each in servers
    ]


def _unless_barred(server: LockedServer) -> LockedServer:
    if isinstance(server.barred, Unmet):
        hint = f"review it with `mcplock diff {SERVER_ID}`, and have a signer pin it"
        return server._replace(tree=None, error=McplockError(f"it {server.barred.message}", hint))
    return server._replace(tree=None, denial=server.barred) if server.barred else server


def _absent(lock_path: Path, server: LockedServer, *, afresh: bool) -> list[Install]:
    """Those that are there are checked, and get the server's data."""
    assert server.tree
    # Launches of one server may use different runtimes.
    installs = (install_for(manager, server.tree, lock_path, server.server) for manager in server.managers)
    absent = []
    for each in {each.home: each for each in installs}.values():
        if not afresh and (folder := each.checked_folder()):
            _make_ready(each, folder)
        else:
            absent.append(each)
    return absent


def _ensure(installs: Sequence[Install]) -> bool:
    made = [each.ensure(afresh=True) for each in installs]
    for each in installs:
        _make_ready(each, each.installed_folder())
    return any(made)


def _make_ready(install: Install, folder: Path) -> None:
    install.carry_data(folder)
    install.target(folder)


def install_lines(servers: Sequence[LockedServer], unlocked: Sequence[str], invocation: Invocation) -> Iterator[Line]:
    ready = [each for each in servers if each.tree]
    for server in ready:
        if server.is_fetched and server.tree:
            yield [*done(f"Installed {server.server}"), " ", Styled(f"({tree_summary(server.tree)})", "dim")]
    if ready:
        yield [f"{count(len(ready), 'release')} ready to start{left_out(unlocked)}"]
    elif not servers:
        yield from none_locked(invocation)
