"""List, export and check the receipts of held calls, and remove their payloads.

Example: mcplock receipts list
"""

import shlex
import time
from pathlib import Path

from mcplock.airlock import folders, retention
from mcplock.airlock.request import read_time
from mcplock.commands.airlock.text import check_lines, fault_lines, receipt_json, receipt_table
from mcplock.commands.options import FormatOptions, argument, option, switch
from mcplock.core.durations import seconds_in
from mcplock.core.errors import UsageError
from mcplock.core.escaping import json_text
from mcplock.report.terminal import stderr, stdout
from mcplock.report.text import done, hint, labelled
from mcplock.report.wording import count


class ExportOptions:
    id: str = argument("ID", "The receipt, which has its request's id.", required=True)
    output: Path = option("--output", "A new or empty folder to write to.", "DIR", required=True)
    with_payload: bool = switch("--with-payload", "Add the call's arguments.")


class ForgetOptions:
    ids: list[str] | None = argument("ID", "The receipts.")
    older_than: str | None = option("--older-than", "Those decided longer ago than this, such as 30d.", "TIME")
    denied: bool = switch("--denied", "Those of denied calls.")


class VerifyOptions(FormatOptions):
    folder: Path = argument("DIR", "What `receipts export` wrote.", required=True)
    signers: Path = option(
        "--signers", "The keys that you trust, as `signers list --export` prints them.", "FILE", required=True
    )


def list_receipts(options: FormatOptions) -> int:
    """Show each held call that was sent or denied, newest first. Exits 1 if a receipt is damaged.

    Example: mcplock receipts list --format json
    """
    from mcplock.airlock.archive import past_receipts
    from mcplock.airlock.queue import Queue

    Queue().tidy()
    receipts, faults = past_receipts()
    stderr().show(fault_lines(faults))
    if options.format == "json":
        document = {"receipts": list(map(receipt_json, receipts)), "errors": [each.message for each in faults]}
        stdout().write(json_text({"version": 1, **document}, indent=2) + "\n")
    elif receipts:
        command = f"mcplock receipts export {receipts[0].id} --output receipt-{receipts[0].id}"
        stdout().show([*receipt_table(receipts), hint(f"to hand one over, run `{command}`")])
    elif not faults:
        stdout().show([["No receipts"]])
    return 1 if faults else 0


def export(options: ExportOptions) -> int:
    """Write a receipt as files that anyone can check. They hold no argument, unless you ask.

    Example: mcplock receipts export 3f9c2a71b04e --output receipt
    """
    from mcplock.airlock.archive import receipt_files
    from mcplock.airlock.queue import Queue

    Queue().tidy()
    files = receipt_files(options.id, with_payload=options.with_payload)
    folders.write_folder(options.output, files, private=folders.PAYLOAD_FILE)
    content = "with its payload" if options.with_payload else "without its payload"
    verify = shlex.join(["mcplock", "receipts", "verify", str(options.output), "--signers", "allowed_signers"])
    stdout().show(
        [
            done(f"Wrote receipt {options.id} to {options.output}, {content}"),
            hint(f"to check it, run `mcplock signers list --export > allowed_signers`, then `{verify}`"),
        ]
    )
    return 0


def forget(options: ForgetOptions) -> int:
    """Remove the payloads of past calls. Their receipts stay, and still verify.

    Example: mcplock receipts forget --older-than 30d
    """
    from mcplock.airlock.archive import existing_receipt, past_receipts
    from mcplock.airlock.queue import Queue

    if bool(options.ids) == (options.denied or options.older_than is not None):
        raise UsageError("forget needs either ids, or --older-than or --denied", "`--older-than 0` names every receipt")
    if (age := seconds_in("0" if options.older_than is None else options.older_than)) is None:
        raise UsageError("--older-than needs a length of time", "write it as 30d or 12h, or 0 for every receipt")
    ids = list(map(existing_receipt, options.ids or ()))
    receipts, faults = ([], []) if ids else past_receipts()
    stderr().show(fault_lines(faults))
    old = (each for each in receipts if read_time(each.decided) <= time.time() - age)
    ids += [each.id for each in old if each.outcome == "denied" or not options.denied]
    with folders.using("the receipts"):
        removed = sum(map(retention.forget_payload, ids))
    Queue().tidy()
    stdout().show([done(f"Removed {count(removed, 'payload')}; each receipt keeps its digest")])
    if faults:
        stdout().show([hint("a damaged receipt keeps its payload until you give its id")])
    return 1 if faults else 0


def verify(options: VerifyOptions) -> int:
    """Check an exported receipt's signatures, hashes, approvers and time. Exits 1 if any is wrong.

    Example: mcplock receipts verify receipt --signers allowed_signers
    """
    from mcplock.airlock.archive import check_receipt, is_evidence
    from mcplock.commands.signing import warn_of_lines_passed_over
    from mcplock.signing.signers import parse_file, signers_text

    shown = str(options.signers)
    trusted = parse_file(signers_text(options.signers, shown), shown)
    warn_of_lines_passed_over(trusted, shown)
    check = check_receipt(folders.read_folder(options.folder, is_evidence), trusted.signers)
    if options.signers.resolve().is_relative_to(options.folder.resolve()):
        trust = "the signers file is in the receipt's folder; if it came with the receipt, this proves nothing"
        stderr().show([labelled("warning", "yellow", trust)])
    code = 1 if check.faults else 0
    if options.format == "json":
        receipt = check.receipt and receipt_json(check.receipt)
        document = {"faults": check.faults, "receipt": receipt, "payload": check.has_payload, "ignored": check.ignored}
        stdout().write(json_text({"version": 1, "exitCode": code, **document}, indent=2) + "\n")
    else:
        stdout().show(check_lines(check))
    return code


COMMANDS = {
    "list": (FormatOptions, list_receipts),
    "export": (ExportOptions, export),
    "forget": (ForgetOptions, forget),
    "verify": (VerifyOptions, verify),
}
