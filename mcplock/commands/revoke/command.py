import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from mcplock.admission.recording import with_code_keys, write_events
from mcplock.admission.revocations import Revocations, read_revocations, update_revocations
from mcplock.commands.common import key_flags, project_of
from mcplock.commands.options import ProjectOptions, argument, option, switch
from mcplock.core.errors import McplockError, StoreError, UsageError
from mcplock.core.jsontext import JsonObject
from mcplock.report.terminal import Line, stderr, stdout
from mcplock.report.text import done, hint, labelled
from mcplock.report.wording import undo_command

if TYPE_CHECKING:
    from mcplock.commands.revoke.reach import Known

_warning = partial(labelled, "warning", "yellow")


class Options(ProjectOptions):
    ids: list[str] | None = argument("ID", "The servers to stop, under any id and in every project of yours.")
    all: bool = switch("--all", "Every server.")
    logout: bool = switch("--logout", "Also have the tokens of its login revoked, and remove them.")
    undo: bool = switch("--undo", "Lift the revocation.")
    key: Path | None = option("--key", "With --undo: a signer's SSH key, once one is enrolled.", "PATH")
    audit_log: Path | None = option(
        "--audit-log", "Use this audit log instead of the one in your state folder.", "PATH"
    )


def run(options: Options) -> int:
    """The kill switch: running guards refuse the next call and end the server. Every command then denies it.

    Example: mcplock revoke github
    """
    ids = _checked_ids(options)
    unlogged: list[McplockError] = []

    def log(event: str, servers: list[str], **facts: str | None) -> None:
        events: list[JsonObject] = [{"event": event, "server": server or None, **facts} for server in servers or [""]]
        with contextlib.suppress(McplockError):  # A revocation needs no project.
            events = with_code_keys(project_of(options), events)
        if fault := write_events(events, options.audit_log):
            unlogged.append(fault)

    is_complete = True
    if options.undo:
        before = read_revocations()
        by, left = _lift(ids, options)
        log("revocation_lifted", ids, by=by)
        stdout().show(_lifted_lines(ids, before, left, options))
    else:
        is_complete = _revoke(ids, options, log)
    if unlogged and options.audit_log:
        raise unlogged[0]
    stderr().show(_warning(fault.message) for fault in unlogged[:1])
    return 0 if is_complete else 2


def _checked_ids(options: Options) -> list[str]:
    ids = list(dict.fromkeys(options.ids or []))
    if bool(ids) == options.all:
        raise UsageError("revoke needs either server ids or --all", "write `mcplock revoke ID`, with --undo to lift it")
    if ids == [""]:
        raise UsageError("the server id is empty, so nothing was done", "check the variable that should hold it")
    if options.undo and options.logout:
        raise UsageError("--undo cannot be combined with --logout", "leave out one of them")
    return [server for server in ids if server]


def _revoke(ids: list[str], options: Options, log: Callable[..., None]) -> bool:
    """Revokes the ids, and then all that they reach. Returns whether everything succeeded."""
    # First of all, so that no broken config, lock or settings can delay it.
    update_revocations(lambda old: old.adding(ids))
    log("revocation", ids)
    stdout().show([done(f"Revoked {', '.join(ids) or 'all servers'}; this stops only guarded sessions", "red")])
    from mcplock.commands.revoke.reach import look_around

    known = look_around(partial(project_of, options))
    launches, unstored = {server: known.keys_of(server) for server in ids}, None
    try:
        now = update_revocations(lambda old: old.following(launches))
    except StoreError as fault:  # A list that cannot be stored does not stop the rest.
        now, unstored = read_revocations().following(launches), fault
    keys = frozenset[str]().union(*(now.launches.get(server, ()) for server in ids))
    stdout().show(_reach_lines(ids, now, known, keys))
    is_complete = not options.logout or _log_out(ids, options, known, keys, log)
    if unstored:
        message = f"the ids are revoked, but their launches may still run under other ids: {unstored.message}"
        stderr().show([labelled("error", "red", message), hint("free some space, and run this again")])
    stdout().show([hint(f"to lift it, run `{undo_command(ids, key_flags())}`")])
    with contextlib.suppress(McplockError):  # No call gets through meanwhile, and lifting it ends them too.
        _end_grants(ids, options)
    return is_complete and not unstored


def _log_out(ids: list[str], options: Options, known: "Known", keys: frozenset[str], log: Callable[..., None]) -> bool:
    """Ends the logins that the revocation covers. Returns whether all their tokens are revoked."""
    from mcplock.commands.login.logout import log_out_revoked, name_of, show_failure
    from mcplock.commands.revoke.reach import credentials_elsewhere

    faults = []
    for logout in log_out_revoked(partial(project_of, options), known, ids, keys):
        faults.append(logout.fault)
        if logout.fault:
            show_failure(logout)
        else:
            stdout().show([done(f"Signed out of {name_of(logout)}; its authorization server has revoked the tokens")])
        log("login_revocation", logout.servers, outcome="failed" if logout.fault else "revoked")
    if not faults:
        stdout().show([[f"mcplock knows of no stored login for {', '.join(ids) or 'any server'}"]])
    if rows := dict.fromkeys((each.id, ", ".join(credentials_elsewhere(each))) for each in known.covered(ids, keys)):
        stdout().show([_warning("mcplock does not hold these credentials, so rotate them by hand:")])
        stdout().show(["  ", server, "  ", names] for server, names in rows if names)
    return not any(faults)


def _reach_lines(ids: list[str], now: Revocations, known: "Known", keys: frozenset[str]) -> Iterator[Line]:
    for server in ids:
        own = now.launches.get(server, frozenset())
        if not own:
            yield _warning(f"no launch of `{server}` is known here, so only that id is revoked; check the spelling")
        elif others := [each for each in known.ids_with(own) if each not in ids]:
            yield [f"This also covers {', '.join(others)}, with the same launch as {server}"]
    if unguarded := [each for each in known.covered(ids, keys) if not each.guarded and each.off != "disabled"]:
        yield _warning("not wrapped, so still usable until you stop it in the client:")
        yield from (["  ", declaration.id, "  ", declaration.place] for declaration in unguarded)
    for problem in known.problems:
        yield _warning(f"could not look for its launches and unwrapped entries: {problem.message}")


def _lift(ids: list[str], options: Options) -> tuple[str | None, Revocations]:
    """Lifts the revocation. Returns who has signed for it, and what is still revoked."""
    from mcplock.airlock.control import authorised
    from mcplock.commands.signing import present_signer
    from mcplock.signing.signers import UNREVOKE

    if ids and read_revocations().everything:
        raise UsageError("all servers are revoked", f"lift that with `{undo_command([], key_flags())}`")
    by = authorised(present_signer(options.key, "lifting a revocation"), UNREVOKE, servers=ids, all=not ids)
    _end_grants(ids, options)
    return by, update_revocations(lambda old: old.lifting(ids))


def _end_grants(ids: list[str], options: Options) -> None:
    from mcplock.commands.airlock.held import end_revoked_grants
    from mcplock.commands.revoke.reach import look_around

    def covered() -> set[str]:
        known = look_around(partial(project_of, options))
        return {other for server in ids for other in (server, *known.ids_with(known.keys_of(server)))}

    end_revoked_grants(covered, options.audit_log)


def _lifted_lines(ids: list[str], before: Revocations, left: Revocations, options: Options) -> Iterator[Line]:
    lifted = [server for server in ids if server in before.servers]
    if lifted or (not ids and (before.servers or before.everything)):
        yield done(
            f"Lifted the revocation of {', '.join(lifted) or 'all servers'}; guards reopen once a reading passes"
        )
    elif not ids:
        yield ["Nothing was revoked"]
    if others := [server for server in ids if server not in lifted]:
        still = f"; the revoked ids are {', '.join(sorted(left.servers))}" if left.servers else ""
        yield _warning(f"no revocation names {', '.join(others)}{still}")
    if left.servers:
        from mcplock.commands.revoke.reach import look_around

        known = look_around(partial(project_of, options))
        keys = {other: known.keys_of(other) | left.launches.get(other, frozenset()) for other in sorted(left.servers)}
        for server in ids:
            if same := [other for other in keys if server in known.ids_with(keys[other])]:
                yield _warning(f"{server} is still revoked, since it has the same launch as {', '.join(same)}")
                yield hint(f"to lift that, run `{undo_command(same, key_flags())}`")
