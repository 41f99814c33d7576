"""Revocations as an approver meets them: whether one stops a held call, and lifting one."""

import os

from mcplock.admission.revocations import Revocations, noted_launches, read_revocations, update_revocations
from mcplock.airlock.control import Sign, authorised
from mcplock.airlock.queue import Queue
from mcplock.airlock.receipts import log_event
from mcplock.airlock.request import Subject
from mcplock.core.digests import key_of
from mcplock.core.errors import AirlockError
from mcplock.report.wording import undo_command
from mcplock.signing.signers import UNREVOKE


def revoked_as(subject: Subject, revocations: Revocations) -> list[str] | None:
    """Gives the ids whose revocation stops the call. Empty if all servers are revoked, and None if it may run."""
    if revocations.everything:
        return []
    launches = _launches_of(subject) if revocations.launches else []
    ids = {other for other, keys in revocations.launches.items() if launches and all(keys & own for own in launches)}
    return sorted(ids | (revocations.servers & {subject.server})) or None


def _launches_of(subject: Subject) -> list[frozenset[str]]:
    """Finds the call's launch among those that guards have noted for its id. Failing that, it is any of them."""
    noted = [keys for _, keys in noted_launches(subject.server)]
    folder = os.path.normcase(os.path.realpath(subject.origin.project)) if subject.origin else ""
    return [keys for keys in noted if key_of(subject.launch, folder) in keys] or noted


def refuse_if_revoked(subject: Subject) -> None:
    if (ids := revoked_as(subject, read_revocations())) is not None:
        hint = f"deny it, or first lift that with `{undo_command(ids, '')}`"
        raise AirlockError(f"`{subject.server}` is revoked, so this call cannot run", hint)


def lift(ids: list[str], sign: Sign) -> None:
    """Lifts the revocation of these ids, or of all servers."""
    by = authorised(sign, UNREVOKE, servers=ids, all=not ids)
    revocations = read_revocations()
    Queue().end_grants("revocation", lambda grant: revoked_as(grant.subject, revocations) is not None)
    update_revocations(lambda old: old.lifting(ids))
    for server in ids or [""]:
        log_event(None, "revocation_lifted", server=server or None, by=by)
