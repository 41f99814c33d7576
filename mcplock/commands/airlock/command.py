"""Review, approve and deny held calls.

Example: mcplock airlock approve --key ~/.ssh/id_ed25519
"""

import time
from pathlib import Path
from typing import TYPE_CHECKING

from mcplock.airlock import folders
from mcplock.airlock.freeze import is_frozen
from mcplock.airlock.request import HeldCall
from mcplock.commands.airlock.held import own_key
from mcplock.commands.airlock.text import call_lines, call_name, fault_lines, request_json, request_table
from mcplock.commands.common import at_terminal, confirm
from mcplock.commands.options import AuditedOptions, FormatOptions, argument, option, switch
from mcplock.core.errors import AirlockError, UsageError
from mcplock.core.escaping import json_text
from mcplock.report.terminal import Line, Terminal, stderr, stdout
from mcplock.report.text import done, error_lines, hint, labelled
from mcplock.signing.own_keys import path_word

# Every help page imports this module, so what needs `cryptography` is imported where it is used.
if TYPE_CHECKING:
    from mcplock.airlock.queue import OpenRequest, Queue
    from mcplock.signing.sshsig import Signature

_KEY_HELP = "Sign with this SSH key, or with its .pub file if ssh-agent has the key."
_YES_HELP = "Sign without asking."


class ShowOptions:
    id: str = argument("ID", "The request.", required=True)


class ApproveOptions(AuditedOptions):
    id: str | None = argument("ID", "The request. Without it, each pending one in turn.")
    key: Path | None = option("--key", _KEY_HELP, "FILE")
    code: str | None = option("--code", "Take the code that `airlock sign` printed, in place of a key.", "CODE")
    yes: bool = switch("--yes", _YES_HELP)


class DenyOptions(AuditedOptions):
    id: str = argument("ID", "The request.", required=True)


class ExportOptions(ShowOptions):
    output: Path = option("--output", "The file to write. It holds the payload.", "FILE", required=True)


class SignOptions:
    file: Path = argument("FILE", "What `airlock export` wrote.", required=True)
    key: Path = option("--key", _KEY_HELP, "FILE", required=True)
    yes: bool = switch("--yes", _YES_HELP)


def list_requests(options: FormatOptions) -> int:
    """Show the open requests of all your guards, oldest first.

    Example: mcplock airlock list
    """
    from mcplock.airlock.queue import Queue

    requests, faults = Queue().open_requests()
    stderr().show(fault_lines(faults))
    if options.format == "json":
        document = {"version": 1, "requests": list(map(request_json, requests)), "frozen": is_frozen()}
        stdout().write(json_text(document | {"errors": [each.message for each in faults]}, indent=2) + "\n")
        return 0
    lines: list[Line] = list(request_table(requests, time.time())) if requests else [["No open requests"]]
    if is_frozen():
        lines.append(labelled("note", "yellow", "calls are frozen; `mcplock freeze --undo` lifts that"))
    elif any(each.state == "pending" for each in requests):
        lines.append(hint(f"to review each and approve it, run `mcplock airlock approve --key {own_key()}`"))
    stdout().show(lines)
    return 0


def show(options: ShowOptions) -> int:
    """Show a request's whole payload, with the tool's pinned description.

    Example: mcplock airlock show 3f9c2a71b04e
    """
    from mcplock.airlock.queue import Queue

    call, status = Queue().get(options.id)
    stdout().show(call_lines(call, status, time.time(), stdout().width))
    if status.state == "pending":
        key = own_key(besides=status.approvals)
        stdout().show(
            [
                hint(f"to approve it, run `mcplock airlock approve {options.id} --key {key}`"),
                hint(f"to deny it, run `mcplock airlock deny {options.id}`"),
            ]
        )
    return 0


def approve(options: ApproveOptions) -> int:
    """Show a request, ask, and sign it with ssh-keygen. Exits 1 if you say no.

    Example: mcplock airlock approve 3f9c2a71b04e --key ~/.ssh/id_ed25519
    """
    from mcplock.airlock import transfer
    from mcplock.airlock.queue import Queue, refuse_if_frozen

    queue = Queue(options.audit_log)
    if options.code is not None:
        if options.key:
            raise UsageError("approve takes --key or --code, not both", "run it once for each person")
        request_id, signature = transfer.read_code(options.code)
        if options.id not in (None, request_id):
            raise AirlockError(f"the code is for another request, {request_id}", "export this one, and have it signed")
        _keep(queue, request_id, signature)
        return 0
    if options.key is None:
        raise UsageError("approve needs a key or a code", f"add `--key {own_key()}`, or use `mcplock station`")
    _require_consent(yes=options.yes)
    refuse_if_frozen()
    if options.id is not None:
        return _review(queue, options.id, options.key, yes=options.yes)
    requests, faults = queue.open_requests()
    stderr().show(fault_lines(faults))
    codes: list[int] = []
    for request_id in [each.request.id for each in requests if each.state == "pending"]:
        try:
            stdout().show([[]] if codes else [])
            codes.append(_review(queue, request_id, options.key, yes=options.yes))
        except AirlockError as error:
            stderr().show(error_lines(error))
            codes.append(2)
    if not codes:
        stdout().show([["No request waits for an approval"]])
    return max(codes, default=0)


def deny(options: DenyOptions) -> int:
    """Refuse a held call, and its repeats for 15 minutes. Needs no key.

    Example: mcplock airlock deny 3f9c2a71b04e
    """
    from mcplock.airlock.queue import DENIAL_LASTS, Queue

    request = Queue(options.audit_log).deny(options.id)
    repeats = f"repeats are refused for {DENIAL_LASTS // 60} minutes"
    stdout().show([done(f"Denied request {request.id}, {call_name(request)}; {repeats}", "red")])
    return 0


def export(options: ExportOptions) -> int:
    """Write a request to a file, for a signer on another machine.

    Example: mcplock airlock export 3f9c2a71b04e --output request.json
    """
    from mcplock.airlock import transfer
    from mcplock.airlock.queue import Queue

    call, _ = _undenied(Queue(), options.id)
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

    call = transfer.call_in(folders.read_file(options.file), time.time())
    _require_consent(yes=options.yes)
    signature = _shown_and_signed(stderr(), call, None, options.key, yes=options.yes)
    if signature is None:
        stderr().show([["Not signed"]])
        return 1
    stderr().show([hint(f"send this code back, for `mcplock airlock approve {call.request.id} --code CODE`")])
    stdout().write(transfer.code_for(call.request.id, signature) + "\n")
    return 0


def _require_consent(*, yes: bool) -> None:
    if not (yes or at_terminal()):
        raise UsageError("there is no terminal to ask on, so nothing was signed", "run it in a terminal, or add --yes")


def _undenied(queue: "Queue", request_id: str) -> tuple[HeldCall, "OpenRequest"]:
    call, status = queue.get(request_id)
    if status.denied:
        raise AirlockError(f"request {request_id} was denied", "once the denial has lapsed, a repeat is a new request")
    return call, status


def _review(queue: "Queue", request_id: str, key: Path, *, yes: bool) -> int:
    call, status = _undenied(queue, request_id)
    # A person who is asked must see it, wherever stdout goes.
    signature = _shown_and_signed(stdout() if yes else stderr(), call, status, key, yes=yes)
    if signature is None:
        stdout().show([["Not approved"], hint(f"it stays open; to refuse it, run `mcplock airlock deny {request_id}`")])
        return 1
    _keep(queue, request_id, signature)
    return 0


def _shown_and_signed(
    screen: Terminal, call: HeldCall, status: "OpenRequest | None", key: Path, *, yes: bool
) -> "Signature | None":
    """Both from the one `call` in memory, so a file that changes in between gains no signature."""
    from mcplock.commands.signing import signature_by
    from mcplock.signing.signers import APPROVAL

    screen.show(call_lines(call, status, time.time(), screen.width))
    if yes or confirm(f"Approve this call to {call_name(call.request)}?"):
        return signature_by(key, call.request.encoded(), APPROVAL)
    return None


def _keep(queue: "Queue", request_id: str, signature: "Signature") -> None:
    signer, status = queue.approve(request_id, signature)
    if status.state == "approved":
        lines = [
            done(f"Approved request {request_id} as {signer.name}"),
            hint("a call that still waits runs now; otherwise have the agent repeat it"),
            hint("`mcplock receipts list` then shows its receipt"),
        ]
    else:
        lines = [
            done(f"Signed request {request_id} as {signer.name}; it needs a second person", "yellow"),
            hint(f"here, they run `mcplock airlock approve {request_id} --key KEY`"),
            hint(f"for another machine, run `mcplock airlock export {request_id} --output {request_id}.json`"),
        ]
    stdout().show(lines)


COMMANDS = {
    "list": (FormatOptions, list_requests),
    "show": (ShowOptions, show),
    "approve": (ApproveOptions, approve),
    "deny": (DenyOptions, deny),
    "export": (ExportOptions, export),
    "sign": (SignOptions, sign),
}
