"""Holds a server to `deny` and `require`. Where the settings have neither, nothing more is loaded."""

import contextlib
import os
from collections.abc import Sequence

from mcplock.config.clients.project_variables import project_variables
from mcplock.config.clients.variables import LenientExpander
from mcplock.config.other_code import acts_on_guard
from mcplock.core.errors import McplockError
from mcplock.core.launch import Declaration, Target
from mcplock.core.lock import ServerPin
from mcplock.core.policy import Denial, Policy
from mcplock.core.release import Tree
from mcplock.core.result import Planned
from mcplock.core.verdict import OLD_GUARD_REMEDY, Unmet, Unread, judge
from mcplock.launch.start import target_to_inspect
from mcplock.project import Project


def target_denial(policy: Policy, target: Target, tree: Tree | None = None, *, certain: bool = False) -> Denial | None:
    """`tree` is what the target starts. `command_denial` explains `certain`."""
    if not policy.denies:
        return None
    from mcplock.core.denied_launches import command_denial
    from mcplock.launch.installed import link_targets, program_files, python_packages

    if target.url:
        return policy.url_denial(target.url)
    programs = program_files(target)
    argv = (*target.argv, *link_targets(programs))
    return command_denial(policy, argv, tree, python_packages(target, programs), certain=certain)


def lacking_signature(project: Project, server: str, pin: ServerPin | None) -> tuple[Unmet, ...]:
    """Raises if the list of signers cannot be read."""
    if (settings := project.policy.required_by("signature")) is None:
        return ()
    if pin is None:
        return (Unmet("unsigned", "is not pinned and signed", settings.source),)
    from mcplock.airlock.enrolled import enrolled_signers, existing_lists, refuse_signers_inside

    refuse_signers_inside(project)
    if pin.signature is None:  # With nothing to verify, `cryptography` is not loaded.
        existing_lists()
        return (Unmet("unsigned", "has no signature", settings.source),)
    from mcplock.airlock.signed_pins import NotSignedError, signer_of_pin

    try:
        signer_of_pin(server, pin, enrolled_signers())
    except NotSignedError as fault:
        return (Unmet("unsigned", fault.lack, settings.source),)
    return ()


def lacking_release(policy: Policy, argv: Sequence[str], *, is_locked: bool) -> tuple[Unmet, ...]:
    if is_locked or (settings := policy.required_by("release")) is None:
        return ()
    from mcplock.core.launchers import added_packages, parse

    fetches = parse(argv) or any(each.source != "path" for each in added_packages(argv))
    return (Unmet("unlocked", "starts a package with no locked release", settings.source),) if fetches else ()


def lacking_guard(project: Project, declarations: Sequence[Declaration]) -> tuple[Unmet, ...]:
    if (settings := project.policy.required_by("guard")) is None:
        return ()
    for each in declarations:
        if not project.is_guarding(each):
            lack = "has a guard that is given another lock" if each.guarded else "is not wrapped"
            return (Unmet("unwrapped", lack, settings.source),)
        if each.unlisted_guard:
            return (Unmet("unwrapped", "has a guard whose command `guard-commands` does not list", settings.source),)
        if has_old_guard(each):
            return (Unmet("unwrapped", "has a guard of mcplock 0.1", settings.source, OLD_GUARD_REMEDY),)
        for variable in project_variables(each):
            if acts_on_guard(variable.name, variable.value):
                lack = f"has a guard on which {variable.place} acts"
                return (Unmet("unwrapped", lack, settings.source, variable.remedy),)
    return ()


def has_old_guard(declaration: Declaration) -> bool:
    from mcplock.system.installations import is_first_release

    program = declaration.guard_program
    return program is not None and is_first_release(LenientExpander(declaration, os.environ).expand(program, "command"))


def held_to_deny(project: Project, item: Planned, *, certain: bool = False) -> Planned:
    result = item.result
    if not project.policy.denies or not _may_start(item):
        return item
    use = result.release_use
    # Giving up a release must not lift the block on what it holds.
    tree = use and (use.locked if use.dropped else use.chosen)
    # Of a release whose files cannot be read, no more is known than that it is an error.
    denial = target_denial(project.policy, _target_of(project, item), tree, certain=certain or result.error is not None)
    if denial is None:
        return item
    expectation = result.expectation._replace(denial=denial)
    return Planned(result._replace(expectation=expectation, verdict=judge(expectation, "not-read"), error=None))


def held_to_require(project: Project, item: Planned) -> Planned:
    """Once its release is settled. The signature is part of every expectation."""
    result = item.result
    if not any(settings.require for settings in project.policy.layers) or not _may_start(item) or result.error:
        return item
    target, pin = _target_of(project, item), result.expectation.pin
    is_locked = bool(pin and pin.release) and result.expectation.release_fit in ("fits", "unenforced")
    unmet = (
        *result.expectation.unmet,
        *lacking_release(project.policy, target.argv, is_locked=is_locked),
        *lacking_guard(project, result.declarations),
    )
    expectation = result.expectation._replace(unmet=unmet)
    found: Unread = result.declarations[0].off or "not-read"
    verdict = judge(expectation, found, result.launch_digest)
    return item._replace(result=result._replace(expectation=expectation, verdict=verdict))


def _may_start(item: Planned) -> bool:
    declaration = item.result.declarations[0]
    return declaration.launch is not None and declaration.off != "disabled" and not item.result.expectation.denial


def _target_of(project: Project, item: Planned) -> Target:
    declaration = item.result.declarations[0]
    with contextlib.suppress(McplockError):
        return item.target or target_to_inspect(declaration, project.policy).target
    launch = declaration.launch
    assert launch
    return Target(argv=() if launch.remote else launch.words, url=launch.url)
