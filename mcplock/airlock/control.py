"""Changes that need a present signer's signature: who the signers are, and lifting a freeze."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from mcplock.airlock import candidates
from mcplock.airlock.folders import using
from mcplock.airlock.freeze import freeze_in_force, is_frozen, record_thaw, set_frozen
from mcplock.airlock.queue import Queue
from mcplock.airlock.receipts import guard_public_key, log_event
from mcplock.core.errors import AirlockError
from mcplock.core.escaping import json_text
from mcplock.core.jsontext import Json
from mcplock.signing import signers, sshsig
from mcplock.signing.enrolled import administrator_lists, enrolled_signers, signers_file, signers_files
from mcplock.signing.signers import GUARD, NAME, RECEIPT, SIGNERS, THAW, Signer
from mcplock.signing.sshsig import Signature
from mcplock.signing.unattended import UNATTENDED
from mcplock.system import native
from mcplock.system.files import exclusive, flush_names, is_present, make_private_folder, replace_file
from mcplock.system.folders import freeze_files

# Gets a signature of a message in a namespace, or raises `AirlockError`. It is called only if one is needed.
Sign = Callable[[bytes, str], Signature]


def line_for(name: str, key: bytes, comment: str) -> str:
    if not NAME.fullmatch(name) or name.casefold() == GUARD:
        raise AirlockError("that cannot be a signer's name", "use up to 64 letters, digits and `_.@+-`")
    return signers.signer_line(name, key, comment=comment)


def add_signer(name: str, key: bytes, sign: Sign, log: Path | None = None, *, comment: str = "") -> Signer:
    """The first needs no signature."""
    line, new, text = line_for(name, key, comment), Signer(name, key), _own_signers_text()
    if sshsig.key_identity(key) == sshsig.key_identity(guard_public_key()):
        raise AirlockError("that is the guard's own key, which is no person's")
    if any((each.name, each.key) == (name, key) for each in signers.parse_signers(text, str(signers_file()))):
        raise AirlockError(f"`{name}` is enrolled with that key already")
    unattended = {"unattended": True} if comment == UNATTENDED else {}
    by = authorised(sign, SIGNERS, add=name, key=new.fingerprint, **unattended)
    log_event(log, "signer_added", signer=name, key=new.fingerprint, by=by)
    Queue(log).end_unsigned_grants()  # The key may have been taken out of the file by hand.
    _replace_signers(text, text + "\n" * (text[-1:] not in ("", "\n")) + line)
    candidates.withdraw(new)
    return new


def remove_signer(name: str, sign: Sign, log: Path | None = None) -> None:
    """Removes every key of that name, and ends the grants that they signed."""
    text = _own_signers_text()
    listed = signers.parse_signers(text, str(signers_file()))
    numbers = {each.line for each in listed if each.name == name}
    if not numbers:
        raise AirlockError(f"there is no signer `{name}`", "`mcplock signers list` shows them")
    by = authorised(sign, SIGNERS, remove=name)
    shared = {each.line for each in listed if each.name != name}
    lines = []
    for number, line in enumerate(text.split("\n"), start=1):
        if number not in numbers:
            lines.append(line)
        elif number in shared:
            lines.append(signers.without_name(line, name))
    log_event(log, "signer_removed", signer=name, by=by)
    _replace_signers(text, "\n".join(lines))
    Queue(log).end_unsigned_grants()


def exported_signers() -> str:
    """The file that `receipts verify` and `ssh-keygen` need: the signers, and the key that signs receipts."""
    numbers = {each.line for each in enrolled_signers()}
    text = _signers_text().encode(errors="replace").decode()
    if administrator_lists():
        text = "".join(f"{line}\n" for number, line in enumerate(text.split("\n"), start=1) if number in numbers)
    line = signers.signer_line(GUARD, guard_public_key(), namespace=RECEIPT)
    return text + "\n" * (text[-1:] not in ("", "\n")) + line


def freeze(log: Path | None = None, *, allow_reads: bool = False) -> int:
    """Needs no key, and ends every grant. Returns how many open requests it voided."""
    set_frozen(allow_reads=allow_reads)  # First, so that nothing can delay it.
    voided = None
    try:
        voided = Queue(log).void_all()
    finally:
        log_event(log, "freeze", voided=voided, stops=freeze_in_force())
    return voided


def thaw(sign: Sign, log: Path | None = None) -> bool:
    """Returns whether there was a freeze."""
    if not is_frozen():
        return False
    by = authorised(sign, THAW)
    Queue(log).void_all()  # In case the freeze was cut short.
    record_thaw()
    log_event(log, "freeze_lifted", by=by)
    with using("the freeze file"):
        for path in freeze_files():
            native.when_free(partial(path.unlink, missing_ok=True))
            flush_names(path.parent)
    return True


def authorised(sign: Sign, namespace: str, **change: Json) -> str | None:
    """Who has signed for the change; None while nobody is enrolled. The nonce makes a signature good only once."""
    listed = enrolled_signers()
    if all(each.name == GUARD for each in listed) and not administrator_lists():
        return None
    statement = json_text({**change, "nonce": os.urandom(16).hex()}).encode()
    return signers.signer_of(sign(statement, namespace), statement, namespace, listed).name


def _own_signers_text() -> str:
    if lists := administrator_lists():
        raise AirlockError("an administrator says who the signers are", f"ask them to change {lists[0]}")
    return _signers_text()


def _signers_text() -> str:
    path = signers_files()[0]
    return signers.signers_text(path, str(path)) if is_present(path) else ""


def _replace_signers(old: str, new: str) -> None:
    signers.parse_signers(new, str(signers_file()))  # So that no change takes the file past a limit.
    with using("the signers file"):
        make_private_folder(signers_file().parent)
        with exclusive(signers_file()):
            if _signers_text() != old:
                raise AirlockError("the signers changed meanwhile, so nothing was done", "run it again")
            replace_file(signers_file(), new.encode(errors="surrogateescape"), private=True)
