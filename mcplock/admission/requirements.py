"""Holds a server to `require`."""

from collections.abc import Sequence

from mcplock.admission.candidate import Candidate
from mcplock.admission.gaps import is_unlisted
from mcplock.config.clients.project_variables import project_variables
from mcplock.config.other_code import acts_on_guard
from mcplock.core.launch import Declaration
from mcplock.core.lock import ServerPin
from mcplock.core.policy import Policy
from mcplock.core.verdict import Unmet
from mcplock.project import Project


def lacking(project: Project, candidate: Candidate, *, is_locked: bool) -> tuple[Unmet, ...]:
    """Check a candidate for the release and the guard that are required."""
    policy = project.policy
    target = candidate.inspected(policy) if policy.required_by("release") else None
    declarations = [each for each in candidate.declarations if each.launch]
    release = lacking_release(policy, target.argv, is_locked=is_locked) if target else ()
    return (*release, *lacking_guard(project, declarations))


def lacking_signature(project: Project, server: str, pin: ServerPin | None) -> tuple[Unmet, ...]:
    """Check a pin for the signature that is required. Raises if the list of signers cannot be read."""
    if (settings := project.policy.required_by("signature")) is None:
        return ()
    if pin is None:
        return (Unmet("unsigned", "is not pinned and signed", settings.source),)
    from mcplock.signing.enrolled import enrolled_signers, existing_lists, refuse_signers_inside

    refuse_signers_inside(project)
    if pin.signature is None:  # With nothing to verify, `cryptography` is not loaded.
        existing_lists()
        return (Unmet("unsigned", "has no signature", settings.source),)
    from mcplock.signing.signed_pins import NotSignedError, signer_of_pin

    try:
        signer_of_pin(server, pin, enrolled_signers())
    except NotSignedError as fault:
        return (Unmet("unsigned", fault.lack, settings.source),)
    return ()


def lacking_release(policy: Policy, argv: Sequence[str], *, is_locked: bool) -> tuple[Unmet, ...]:
    if is_locked or (settings := policy.required_by("release")) is None:
        return ()
    from mcplock.admission.unapproved import fetches

    if not fetches(tuple(argv)):
        return ()
    return (Unmet("unlocked", "starts a package with no locked release", settings.source),)


def lacking_guard(project: Project, declarations: Sequence[Declaration]) -> tuple[Unmet, ...]:
    if (settings := project.policy.required_by("guard")) is None:
        return ()
    for each in declarations:
        if not project.is_guarding(each):
            lack = "has a guard that is given another lock" if each.guarded else "is not wrapped"
            return (Unmet("unwrapped", lack, settings.source),)
        if is_unlisted(project.policy, each):
            return (Unmet("unwrapped", "has a guard whose command `guard-commands` does not list", settings.source),)
        for variable in project_variables(each):
            if acts_on_guard(variable.name, variable.value):
                lack = f"has a guard on which {variable.place} acts"
                return (Unmet("unwrapped", lack, settings.source, variable.remedy),)
    return ()
