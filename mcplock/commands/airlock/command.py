"""Review, approve and deny held calls.

Example: mcplock airlock approve --key ~/.ssh/id_ed25519
"""

import time
from pathlib import Path
from typing import TYPE_CHECKING

from mcplock.airlock import folders
from mcplock.airlock.freeze import freeze_in_force
from mcplock.commands.airlock.held import approving_way, own_key
from mcplock.commands.airlock.text import (
    call_lines,
    call_name,
    fault_lines,
    grant_json,
    grant_table,
    question_about,
    request_json,
    request_table,
)
from mcplock.commands.common import at_terminal, confirm
from mcplock.commands.options import AuditedOptions, FormatOptions, argument, option, switch
from mcplock.core.errors import AirlockError, McplockError, UsageError
from mcplock.core.escaping import json_text
from mcplock.report.terminal import Line, stderr, stdout
from mcplock.report.text import done, hint, labelled
from mcplock.signing.own_keys import path_word

if TYPE_CHECKING:
    from mcplock.airlock.queue import OpenRequest

# Every help page imports this module, so what needs `cryptography` is imported where it is used.

_KEY_HELP = "Sign with this SSH key, or with its .pub file if ssh-agent has the key."
_YES_HELP = "Sign without asking."


class ShowOptions:
    id: str = argument("ID", "The request.", required=True)


class ApproveOptions(AuditedOptions):
    id: str | None = argument("ID", "The request. Without it, each pending one in turn.")
    key: Path | None = option("--key", _KEY_HELP, "FILE")
    code: str | None = option("--code", "Take the code that `airlock sign` printed, in place of a key.", "CODE")
    duration: str | None = option(
        "--for", "Also sign for any further call of that tool, for a time such as 15m.", "TIME"
    )
    watch: bool = switch("--watch", "Keep waiting, and show each request as it comes.")
    yes: bool = switch("--yes", _YES_HELP)


class DenyOptions(AuditedOptions):
    id: str = argument("ID", "The request or the grant.", required=True)


class ExportOptions(ShowOptions):
    output: Path = option("--output", "The file to write. It holds the payload.", "FILE", required=True)


class SignOptions:
    file: Path = argument("FILE", "What `airlock export` wrote.", required=True)
    key: Path = option("--key", _KEY_HELP, "FILE", required=True)
    yes: bool = switch("--yes", _YES_HELP)


def list_requests(options: FormatOptions) -> int:
    """Show the open requests of all your guards, oldest first, and the open grants.

    Example: mcplock airlock list
    """
    from mcplock.airlock.queue import Queue

    queue, now, freeze = Queue(), time.time(), freeze_in_force()
    (requests, faults), grants = queue.open_requests(), queue.open_grants()
    stderr().show(fault_lines([*faults, *_revocation_faults(requests)]))
    if options.format == "json":
        document = {
            "version": 1,
            "requests": list(map(request_json, requests)),
            "grants": list(map(grant_json, grants)),
        }
        document |= {"frozen": bool(freeze), "frozenCalls": freeze, "errors": [each.message for each in faults]}
        stdout().write(json_text(document, indent=2) + "\n")
        return 0
    lines: list[Line] = list(request_table(requests, now)) if requests else [["No open requests"]]
    if freeze:
        which = "all calls" if freeze == "all" else "calls that may change something"
        lines.append(labelled("note", "yellow", f"{which} are frozen; `mcplock freeze --undo` lifts that"))
    elif any(each.state == "pending" for each in requests):
        lines.append(hint(f"to review each and approve it, {approving_way()}"))
    if grants:
        lines += [[], *grant_table(grants, now), hint(f"to end one, run `mcplock airlock deny {grants[0].grant.id}`")]
    stdout().show(lines)
    return 0


def show(options: ShowOptions) -> int:
    """Show a request's whole payload, with the tool's pinned description.

    Example: mcplock airlock show 3f9c2a71b04e
    """
    from mcplock.airlock.queue import Queue

    call, status = Queue().get(options.id)
    stdout().show(call_lines(call, status, time.time(), stdout().width))
    if faults := _revocation_faults([status]):
        stdout().show(fault_lines(faults))
    elif status.state == "pending":
        stdout().show(
            [
                hint(f"to approve it, {approving_way(options.id, status.approvals)}"),
                hint(f"to deny it, run `mcplock airlock deny {options.id}`"),
            ]
        )
    return 0


def approve(options: ApproveOptions) -> int:
    """Show a request, ask, and sign it with ssh-keygen. Exits 1 if you say no.

    Example: mcplock airlock approve 3f9c2a71b04e --key ~/.ssh/id_ed25519
    """
    from mcplock.airlock import transfer
    from mcplock.airlock.queue import Queue
    from mcplock.commands.airlock.approving import Approver, grant_seconds, keep_approval

    queue = Queue(options.audit_log)
    if options.code is not None:
        if options.key:
            raise UsageError("approve takes --key or --code, not both", "run it once for each person")
        if options.watch or options.duration is not None:
            raise UsageError("a code approves one call", "--for and --watch need --key")
        request_id, signature = transfer.read_code(options.code)
        if options.id not in (None, request_id):
            raise AirlockError(f"the code is for another request, {request_id}", "export this one, and have it signed")
        keep_approval(queue, request_id, signature)
        return 0
    if options.key is None:
        raise UsageError(
            "approve needs a key or a code", f"add `--key {own_key()}`, or use a passkey in `mcplock station`"
        )
    if options.watch and options.id is not None:
        raise UsageError("--watch waits for every request, so it takes no id", "leave out one of them")
    seconds = None if options.duration is None else grant_seconds(options.duration)
    _require_consent(yes=options.yes)
    approver = Approver(queue, options.key, options.yes, seconds)
    if options.watch:
        approver.watch()
    return approver.review_pending() if options.id is None else approver.review(options.id)


def deny(options: DenyOptions) -> int:
    """Refuse a held call and its repeats for 15 minutes, or end a grant. Needs no key.

    Example: mcplock airlock deny 3f9c2a71b04e
    """
    from mcplock.airlock.queue import DENIAL_LASTS, Queue

    request, grant = Queue(options.audit_log).refuse(options.id)
    if grant:
        stdout().show([done(f"Ended grant {grant.id}; calls to {call_name(grant)} are no longer covered by it", "red")])
    if request:
        repeats = f"repeats are refused for {DENIAL_LASTS // 60} minutes"
        stdout().show([done(f"Denied request {request.id}, {call_name(request)}; {repeats}", "red")])
    return 0


def export(options: ExportOptions) -> int:
    """Write a request to a file, for a signer on another machine.

    Example: mcplock airlock export 3f9c2a71b04e --output request.json
    """
    from mcplock.airlock import transfer
    from mcplock.airlock.queue import Queue
    from mcplock.commands.airlock.approving import undenied

    call, _ = undenied(Queue(), options.id)
    folders.write_file(options.output, transfer.export_file(call), private=True)
    stdout().show(
        [
            done(f"Wrote request {options.id} to {options.output}; it holds the payload, so send it with care"),
            hint(f"the other person runs `mcplock airlock sign {path_word(options.output.name)} --key KEY`"),
            hint(f"with the code that they get, run `mcplock airlock approve {options.id} --code CODE`"),
        ]
    )
    return 0


def sign(options: SignOptions) -> int:
    """Show an exported request, ask, and print a code that approves it and nothing else. Exits 1 if you say no.

    Example: mcplock airlock sign request.json --key ~/.ssh/id_ed25519
    """
    from mcplock.airlock import transfer
    from mcplock.commands.signing import signature_by
    from mcplock.signing.signers import APPROVAL

    call = transfer.call_in(folders.read_file(options.file), time.time())
    _require_consent(yes=options.yes)
    stderr().show(call_lines(call, None, time.time(), stderr().width))
    if not (options.yes or confirm(question_about(call.request))):
        stderr().show([["Not signed"]])
        return 1
    signature = signature_by(options.key, call.request.encoded(), APPROVAL)
    stderr().show([hint(f"send this code back, for `mcplock airlock approve {call.request.id} --code CODE`")])
    stdout().write(transfer.code_for(call.request.id, signature) + "\n")
    return 0


def _revocation_faults(requests: "list[OpenRequest]") -> list[AirlockError]:
    from mcplock.station.revoked import refuse_if_revoked

    faults = []
    for each in requests:
        try:
            if not each.denied:
                refuse_if_revoked(each.request.subject)
        except McplockError as fault:
            faults.append(AirlockError(f"request {each.request.id}: {fault.message}", fault.hint))
    return faults


def _require_consent(*, yes: bool) -> None:
    if not (yes or at_terminal()):
        raise UsageError("there is no terminal to ask on, so nothing was signed", "run it in a terminal, or add --yes")


COMMANDS = {
    "list": (FormatOptions, list_requests),
    "show": (ShowOptions, show),
    "approve": (ApproveOptions, approve),
    "deny": (DenyOptions, deny),
    "export": (ExportOptions, export),
    "sign": (SignOptions, sign),
}
