"""Ends stored logins: those of one server for `logout`, and all that a revocation covers for `revoke --logout`."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mcplock.admission.revocations import Keys, inspected, login_keys
from mcplock.commands.common import project_of
from mcplock.commands.login.command import remotes
from mcplock.commands.options import ProjectOptions, argument
from mcplock.commands.revoke.reach import Known
from mcplock.connect.http import tokens
from mcplock.core.errors import McplockError, ServerError
from mcplock.core.launch import OAuthClient, Owner, Target
from mcplock.core.patterns import host_of
from mcplock.core.policy import Policy
from mcplock.project import Project
from mcplock.report.terminal import stderr, stdout
from mcplock.report.text import done, hint, labelled
from mcplock.system.folders import home


class Logout(NamedTuple):
    # Where its tokens are kept for another try. None if they are removed.
    kept_in: Path | None
    # The ids that are known to use the login.
    servers: list[str]
    host: str
    # None if its tokens are revoked.
    fault: McplockError | None


def _log_out(targets: Sequence[Target], policy: Policy) -> Iterator[Logout]:
    """Ends every login of the targets' owners, also for a URL that they had before. None stays in use."""
    for folder in tokens.login_folders():
        if not (users := _users_of(folder, targets)):
            continue
        from mcplock.connect.http import logouts

        kept_in: Path | None = None
        fault: ServerError | None = None
        try:
            logouts.revoke_tokens(folder, _client_among(users), policy.egress_denial)
        except logouts.IrrevocableError as error:
            fault = error
        except ServerError as error:
            kept_in, fault = folder, error
        if kept_in:
            logouts.set_aside(folder, policy.egress_denial)
        else:
            logouts.forget(folder)
        yield Logout(kept_in, _ids_of(users), host_of(users[0].url), fault)


def log_out_revoked(
    find_project: Callable[[], Project], known: Known, ids: Sequence[str], keys: Keys
) -> Iterator[Logout]:
    """Ends every owner's login under one of `ids` or with one of `keys`; with no ids, all.

    One that could not be revoked is kept.
    """
    declared = [inspected(each) for each, _ in known.declarations if each.launch and each.launch.remote]
    for folder in tokens.login_folders():
        from mcplock.connect.http import logouts

        users = _users_of(folder, declared)
        url = _url_of(folder, declared)
        own = login_keys(url) if url else frozenset()
        made_under = [server for server in (*ids, *dict(known.launches)) if tokens.is_for_id(server, folder)]
        servers = made_under[:1] or _ids_of(users) or known.ids_with(own)
        if ids and not own & keys and set(ids).isdisjoint(servers):
            continue
        fault = None
        try:
            client = _client_among(users or [each for each in declared if each.url == url])
            logouts.revoke_tokens(folder, client, find_project().policy.egress_denial)
            logouts.forget(folder)
        except McplockError as error:
            fault = error
        yield Logout(folder if fault else None, servers, host_of(url), fault)


def _users_of(folder: Path, targets: Sequence[Target]) -> list[Target]:
    return [each for each in targets if each.owner and tokens.belongs_to(each.owner, folder)]


def _ids_of(targets: Sequence[Target]) -> list[str]:
    return sorted({each.owner.server for each in targets if each.owner})


def _client_among(targets: Sequence[Target]) -> OAuthClient:
    """The OAuth client to revoke as. One whose secret is known wins."""
    clients = [each.oauth for each in targets]
    return max(clients, key=lambda client: client.client_secret is not None, default=OAuthClient())


def _url_of(folder: Path, declared: Sequence[Target]) -> str:
    """The URL that the login is for, by its tokens or else by its folder's name. Empty if neither tells."""
    from mcplock.connect.http.token_store import held_tokens

    with contextlib.suppress(ServerError):  # Revoking it reports that.
        for stored in held_tokens(folder):
            return stored.context.server_url
    return next((each.url for each in declared if tokens.is_for_url(each.url, folder)), "")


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
    logouts = list(_log_out(targets, project.policy))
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
