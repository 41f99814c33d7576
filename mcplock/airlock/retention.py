"""Removes payloads from receipts. A receipt stays valid, since it names its payload only by a salted digest."""

import contextlib
import os
from pathlib import Path

from mcplock.airlock.folders import PAYLOAD_FILE, receipts_folder, requests_folder
from mcplock.airlock.request import ID, ApprovalRequest
from mcplock.system.files import flush_names, is_present, make_private_folder, replace_file
from mcplock.system.folders import airlock_folder


def forget_payload(receipt_id: str) -> bool:
    """Returns whether the receipt still had one. Raises `OSError`."""
    (requests_folder() / receipt_id / PAYLOAD_FILE).unlink(missing_ok=True)  # A denial is remembered for a while.
    try:
        (receipts_folder() / receipt_id / PAYLOAD_FILE).unlink()
    except FileNotFoundError:
        return False
    flush_names(receipts_folder() / receipt_id)
    return True


def forget_at_expiry(request: ApprovalRequest) -> None:
    """Notes when a receipt's payload must go, in the name of an empty file, so that no receipt has to be read."""
    make_private_folder(_notes_folder())
    replace_file(_notes_folder() / f"{request.id}.{request.expires}", b"", private=True)


def forget_expired(now: float) -> None:
    for name in os.listdir(_notes_folder()) if is_present(_notes_folder()) else ():
        receipt_id, _, expires = name.partition(".")
        if ID.fullmatch(receipt_id) and expires.isdecimal() and int(expires) <= now:
            with contextlib.suppress(OSError):  # The note stays, for the next try.
                forget_payload(receipt_id)
                (_notes_folder() / name).unlink()


def _notes_folder() -> Path:
    return airlock_folder() / "expiring"
