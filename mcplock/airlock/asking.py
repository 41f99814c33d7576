"""How a command gets a passkey's signature: it leaves its statement for the station, and waits.

The files give no authority. The station shows what the statement itself says, and the command verifies the answer.
"""

import contextlib
import os
import time
from pathlib import Path
from typing import NamedTuple

from mcplock.airlock.folders import read_part, using
from mcplock.airlock.presence import is_fresh
from mcplock.airlock.request import ID
from mcplock.core.errors import AirlockError
from mcplock.signing.sshsig import Signature
from mcplock.system.files import make_private_folder, replace_file
from mcplock.system.folders import airlock_folder

_PATIENCE = 600
_GAP = 0.2


class Asked(NamedTuple):
    id: str
    namespace: str
    statement: bytes


def ask_station(statement: bytes, namespace: str) -> Signature:
    """Waits for the signature. Raises `AirlockError` if the person declines, or after ten minutes."""
    question = _folder() / os.urandom(6).hex()
    reply, deadline = question.with_suffix(".sig"), time.monotonic() + _PATIENCE
    with using("the station's files"):
        make_private_folder(_folder())
        try:
            replace_file(question, namespace.encode() + b"\n" + statement, private=True, durable=False)
            while not reply.exists():
                if time.monotonic() > deadline:
                    raise AirlockError("nobody confirmed it in ten minutes, so nothing was done", "run it again")
                os.utime(question)
                time.sleep(_GAP)
            if not (armoured := read_part(reply)):
                raise AirlockError("it was declined in the station, so nothing was done")
            return Signature.read(armoured)
        finally:
            question.unlink(missing_ok=True)
            reply.unlink(missing_ok=True)


def waiting() -> list[Asked]:
    """Lists the statements whose command still waits."""
    found = []
    for path in sorted(_folder().glob("*")):
        if ID.fullmatch(path.name) and is_fresh(path) and not path.with_suffix(".sig").exists():
            with contextlib.suppress(OSError):
                namespace, _, statement = read_part(path).partition(b"\n")
                found.append(Asked(path.name, namespace.decode(errors="replace"), statement))
    return found


def answer(asked: Asked, signature: Signature | None) -> None:
    """Hands over the signature, or with None declines."""
    with using("the station's files"):
        replace_file(_folder() / f"{asked.id}.sig", signature.armoured if signature else b"", private=True)


def _folder() -> Path:
    return airlock_folder() / "asked"
