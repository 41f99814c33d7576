"""Holds a server to `require`, and finds protections that are asked for and that a client would go without."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Literal

from mcplock.admission.candidate import Candidate
from mcplock.airlock.rules import rules_for
from mcplock.config.clients.client import client_of
from mcplock.config.clients.discovery import is_projects
from mcplock.config.clients.project_variables import not_overridden
from mcplock.config.environment import acts_on_guard, loads_other_code, takes_over_guard
from mcplock.config.resolve import env_file_of
from mcplock.core.command_line import program_of
from mcplock.core.errors import ConfigError, McplockError
from mcplock.core.escaping import command_line
from mcplock.core.launch import Declaration, ProjectVariable, split_words
from mcplock.core.lock import ServerPin
from mcplock.core.policy import Policy, ServerSettings
from mcplock.core.release import Tree
from mcplock.core.verdict import Expectation, Gap, Unmet
from mcplock.project import Project

_UNLISTED = Gap(
    "guard",
    "has a guard that is started by a command which `guard-commands` does not list",
    "if you trust the code that the guard's command runs, add it to `guard-commands` in mcplock.toml",
)


def lacking(
    project: Project, server: str, candidate: Candidate, expectation: Expectation, *, is_locked: bool
) -> tuple[Unmet, ...]:
    """Check a candidate for the release, the guard and the sandbox that are required."""
    policy = project.policy
    target = candidate.inspected(policy) if policy.required_by("release") else None
    declarations = [each for each in candidate.declarations if each.launch]
    release = lacking_release(policy, server, target.argv, is_locked=is_locked) if target else ()
    unmet = (*release, *lacking_guard(project, declarations))
    return (*unmet, *(each for each in _lacking_sandbox(project, server, candidate, expectation) if each not in unmet))


def _lacking_sandbox(project: Project, server: str, candidate: Candidate, expectation: Expectation) -> Iterator[Unmet]:
    settings = project.policy.required_by("sandbox", server)
    target = settings and candidate.inspected(project.policy)
    if not (settings and target and target.argv) or starts_image(target.argv):
        return
    if not expectation.sandbox_tables:
        yield Unmet("unconfined", "has no sandbox", settings.source)
    if any(each.launch and not project.is_guarding(each) for each in candidate.declarations):
        yield Unmet("unwrapped", "is not wrapped", settings.source)


def starts_image(argv: Sequence[str]) -> bool:
    """Whether all that the command does is to have an engine on the PATH run a container."""
    from mcplock.core.launchers import LAUNCHERS, PackageLaunch, parse

    engine = LAUNCHERS.get(program_of(argv[0]))
    is_engine = engine and engine.family == "container" and (os.path.isabs(argv[0]) or not os.path.dirname(argv[0]))
    return bool(is_engine) and isinstance(parse(argv), PackageLaunch)


def refuse_sandbox_of_image(policy: Policy, candidate: Candidate, expectation: Expectation) -> None:
    target = candidate.inspected(policy) if expectation.sandbox_tables else None
    if target and target.argv and starts_image(target.argv):
        cause = "it runs an image, which its container engine confines, and which a `sandbox` table cannot"
        source = expectation.sandbox_tables[0][0]
        raise ConfigError(cause, f"remove that table from {source}, and give the limits to the engine as flags")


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


def lacking_release(policy: Policy, server: str, argv: Sequence[str], *, is_locked: bool) -> tuple[Unmet, ...]:
    if is_locked or (settings := policy.required_by("release", server)) is None:
        return ()
    from mcplock.admission.unapproved import fetches

    if not fetches(tuple(argv)):
        return ()
    return (Unmet("unlocked", "starts a package with no locked release", settings.source),)


def lacking_guard(project: Project, declarations: Sequence[Declaration]) -> tuple[Unmet, ...]:
    if not declarations or (settings := project.policy.required_by("guard", declarations[0].id)) is None:
        return ()
    for each in declarations:
        if not project.is_guarding(each):
            lack = "has a guard that is given another lock" if each.guarded else "is not wrapped"
            return (Unmet("unwrapped", lack, settings.source),)
        if is_unlisted(project.policy, each):
            return (Unmet("unwrapped", "has a guard whose command `guard-commands` does not list", settings.source),)
        for variable in client_of(each.client).project_variables(each.workspace):
            if acts_on_guard(variable.name, variable.value):
                lack = f"has a guard on which {variable.place} acts"
                return (Unmet("unwrapped", lack, settings.source, variable.remedy),)
    return ()


def of_server(
    project: Project, server: str, declarations: Sequence[Declaration], expectation: Expectation
) -> tuple[Gap, ...]:
    """Find the gaps of one launch, which these entries start."""
    in_use = [each for each in declarations if each.launch and not each.off]
    if not in_use:
        return ()
    holds_calls = rules_for(project.policy, server, expectation.other_ids).on
    started = expectation.tree if expectation.release_fit == "fits" else None
    gaps: list[Gap] = []
    is_confined = bool(expectation.sandbox_tables) and not all(each.launch and each.launch.remote for each in in_use)
    if unguarded := [each for each in in_use if not project.is_guarding(each)]:
        gaps += _without_guard(
            unguarded, has_release=started is not None, holds_calls=holds_calls, is_confined=is_confined
        )
    elif started:
        gaps += _other_code(in_use, started)
    has_airlock = holds_calls or any("--airlock" in each.guard_options for each in in_use)
    if not gaps and (expectation.tree or has_airlock):
        gaps += _code_in_guard(in_use, "release" if expectation.tree else "airlock")
    if not gaps and is_confined:
        gaps += _code_in_guard(in_use, "sandbox")
    if expectation.grants and not any(_is_local(each, server) for each in (*in_use, *project.configs.declarations)):
        remedy = f"remove its `sandbox` table from {project.policy.project.source or 'your settings'}"
        gaps.append(Gap("settings", "has a setting with no effect: a sandbox confines only a local server", remedy))
    if any(is_unlisted(project.policy, each) for each in in_use):
        gaps.append(_UNLISTED)
    return (*dict.fromkeys(gaps), *_absent_tools(project.policy, server, expectation))


def _is_local(declaration: Declaration, server: str) -> bool:
    return declaration.id == server and declaration.launch is not None and not declaration.launch.remote


def _without_guard(
    unguarded: Sequence[Declaration], *, has_release: bool, holds_calls: bool, is_confined: bool
) -> Iterator[Gap]:
    why = "its guard is given another lock" if all(each.guarded for each in unguarded) else "it is not wrapped"
    if has_release:
        yield Gap("release", f"has a locked release, which its client does not start: {why}")
    if holds_calls:
        yield Gap("airlock", f"has calls that the airlock must hold, and nothing holds them: {why}")
    if is_confined:
        yield Gap("sandbox", f"has a sandbox, and its client starts it unconfined: {why}")


def is_unlisted(policy: Policy, declaration: Declaration) -> bool:
    """Whether its guard is started by a command that could run any code, and that `guard-commands` lacks."""
    if not declaration.unlisted_guard:
        return False
    lists = [
        each.guard_commands or ()
        for each in policy.admins
        if each.guard_commands is not None or "guard" in each.require
    ]
    own = policy.project if is_projects(declaration) else policy.user
    # An administrator's list saves each project from keeping one.
    if own.guard_commands is not None or not lists:
        lists.append(own.guard_commands or ())
    return not all(list(declaration.unlisted_guard) in map(split_words, listed) for listed in lists)


def _other_code(declarations: Sequence[Declaration], tree: Tree) -> Iterator[Gap]:
    """A file's imports are not locked anyway, and a container gets no variable unasked."""
    given = (each for declaration in declarations for each in _from_other_files(declaration) if tree.files)
    for each in dict.fromkeys(given):
        if loads_other_code(each.name, each.value, tree.release.ecosystem):
            yield Gap("release", f"has a locked release, into which {each.place} loads other code", each.remedy)


def _code_in_guard(
    declarations: Sequence[Declaration], protection: Literal["release", "airlock", "sandbox"]
) -> Iterator[Gap]:
    for declaration in declarations:
        for each in _from_other_files(declaration):
            if takes_over_guard(each.name, each.value, declaration.workspace):
                yield Gap(protection, f"has a guard on which {each.place} acts", each.remedy)


def _from_other_files(declaration: Declaration) -> Iterator[ProjectVariable]:
    """The variables that reach a server, and whose values its launch does not hold."""
    yield from not_overridden(declaration)
    launch = declaration.launch
    with contextlib.suppress(McplockError):  # Whoever starts the server reports a file that cannot be read.
        for name, value in env_file_of(declaration, os.environ).items():
            if launch and launch.env_file and name not in launch.env:
                yield ProjectVariable(name, value, launch.env_file)


def _absent_tools(policy: Policy, server: str, expectation: Expectation) -> Iterator[Gap]:
    """A tool that was renamed, or mistyped, is no longer held. A pattern may be there for tools to come."""
    settings, pin = policy.project.for_server(server), expectation.pin
    for key, names in (("dual-control", settings.dual_control), ("airlock-always", settings.airlock_always)):
        for name in names:
            if pin and "*" not in name and not any(name in each.surface.tools for each in pin.variants):
                lack = f"has a setting with no effect: `{name}` in `{key}` names no pinned tool"
                yield Gap("settings", lack, f"correct the name in {policy.project.source}")


def of_stray_settings(project: Project) -> dict[str, Expectation]:
    """Find each id that no config names, although its table in the project's settings would protect it."""
    settings = project.policy.project
    protecting = [server for server, own in settings.servers.items() if _protects(own)]
    found = {}
    for server in project.in_no_config(protecting):
        removal = command_line("remove", [server])
        remedy = f"if it was renamed, rename its table in {settings.source} too; otherwise run `{removal}`"
        gap = Gap("settings", f"is in no config, so its settings in {settings.source} protect nothing", remedy)
        found[server] = Expectation(strict=project.policy.for_server(server).posture == "strict", gaps=(gap,))
    return found


def _protects(own: ServerSettings) -> bool:
    switches = (own.posture == "strict", own.airlock, own.receipts, own.release, own.recheck is not None, own.min_age)
    return any((*switches, own.airlock_always, own.dual_control, own.sandbox))
