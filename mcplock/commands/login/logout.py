from mcplock.commands.common import project_of
from mcplock.commands.login.command import remotes
from mcplock.commands.login.ending import Logout, log_out
from mcplock.commands.options import ProjectOptions, argument, options
from mcplock.connect.http import tokens
from mcplock.core.launch import Owner, Target
from mcplock.report.terminal import stderr, stdout
from mcplock.report.text import done, hint, labelled
from mcplock.system.folders import home


@options
class Options(ProjectOptions):
    server: str = argument("ID", "The remote server.", required=True)


def run(options: Options) -> int:
    """Sign out of a remote server, and have its authorization server revoke the tokens.

    Example: mcplock logout linear
    """
    project = project_of(options)
    owner = Owner(home() if project.user else project.root, options.server)
    # An entry that was renamed or removed has left its login behind.
    is_left_behind = owner.server not in project.configs.ids and any(
        tokens.belongs_to(owner, folder) for folder in tokens.login_folders()
    )
    targets = [Target(owner=owner)] if is_left_behind else [each.target for each in remotes(project, owner.server)]
    # A revocation is no reason to leave the tokens valid, so only policy counts.
    logouts = list(log_out(targets, project.policy))
    failed = [logout for logout in logouts if logout.fault]
    for logout in failed:
        show_failure(logout)
    if not logouts:
        stdout().show([[f"There is no stored login for {options.server}"]])
    elif not failed:
        stdout().show([done(f"Signed out of {options.server}")])
    return 2 if failed else 0


def name_of(logout: Logout) -> str:
    return ", ".join(logout.servers) or logout.host or "an unknown server"


def show_failure(logout: Logout) -> None:
    assert logout.fault
    remedy = logout.fault.hint or "revoke them in your account at the provider"
    fate = "they are removed from this machine"
    if logout.kept_in:
        fate = f"they are kept in {logout.kept_in}, so that you can run this again"
    message = f"the tokens of {name_of(logout)} may still be valid: {logout.fault.message}"
    stderr().show([labelled("error", "red", message), hint(f"{remedy}; {fate}")])
