"""Says in words what a signer is asked to confirm, from the very statement that they would sign."""

from collections.abc import Sequence

from mcplock.core.digests import canonical
from mcplock.core.errors import MalformedError
from mcplock.core.escaping import json_text, visible
from mcplock.core.jsontext import parse
from mcplock.signing.signers import GUARD, LOCK, SIGNERS, THAW, UNREVOKE, Signer


def in_words(namespace: str, statement: bytes, signers: Sequence[Signer]) -> list[str] | None:
    """Gives a title, and then what follows from it. None for anything that no command of ours would ask."""
    try:
        change = parse(statement)
        if statement != (canonical(change) if namespace == LOCK else json_text(change).encode()):
            return None  # Its reader might take it for something else.
    except MalformedError:
        return None
    match change:
        case {"server": str(server), "entry": dict()} if namespace == LOCK:
            words = [f"Sign the lock's entry of {server}", "Guards and CI that list you then take it as reviewed."]
        case {"add": str(name), "key": str(fingerprint)} if namespace == SIGNERS and "remove" not in change:
            words = enrolment(name, fingerprint, signers)
            words += ["It signs without asking, so an agent could use it."] * ("unattended" in change)
        case {"remove": str(name)} if namespace == SIGNERS and "add" not in change:
            words = [f"Remove the signer {name}", "Their keys, approvals and grants no longer count."]
            if all(each.name in (name, GUARD) for each in signers):
                words.append("Nobody would be left, so held calls are refused, and anyone may enrol.")
        case {"servers": list(ids)} if namespace == UNREVOKE:
            words = [f"Lift the revocation of {', '.join(map(str, ids)) or 'all servers'}", "Guards start it again."]
        case _ if namespace == THAW:
            words = ["Lift the freeze", "Your guards take calls again. Earlier approvals and grants stay void."]
        case _:
            return None
    return list(map(visible, words))


def enrolment(name: str, fingerprint: str, signers: Sequence[Signer]) -> list[str]:
    same = [each.name for each in signers if each.name.casefold() == name.casefold() or each.fingerprint == fingerprint]
    if same:
        effect = f"Whoever holds it can then sign as {same[0]}, and counts as that same person."
    else:
        effect = f"{name} can then approve calls, change the signers, and be the second person under dual control."
    return [f"Enrol a key for {name}", effect, f"Check with them that their key is {fingerprint}."]
