"""Decides what may be started or contacted, and judges the rest unread."""

import contextlib
import os
from collections.abc import Hashable, Iterator, Sequence
from functools import partial

from mcplock.check import expectation_for
from mcplock.compliance import held_to_deny, held_to_require
from mcplock.config.resolve import url_for_policy
from mcplock.core.errors import ConfigError, McplockError
from mcplock.core.launch import Declaration
from mcplock.core.lock import Lock
from mcplock.core.masking import Secrets
from mcplock.core.result import Planned, Result
from mcplock.core.verdict import Expectation, Unread, judge
from mcplock.launch.revoked import declared_keys
from mcplock.launch.start import target_of
from mcplock.project import Project
from mcplock.store import state
from mcplock.store.revocations import Revocations, read_revocations
from mcplock.survey.options import SurveyOptions
from mcplock.uncovered import with_uncovered


def plan(project: Project, lock: Lock, declarations: Sequence[Declaration], request: SurveyOptions) -> list[Planned]:
    """One item for each distinct launch of each id."""
    revocations = read_revocations()
    chosen = [declaration for declaration in declarations if not request.ids or declaration.id in request.ids]
    active = {declaration.id for declaration in chosen if not declaration.off}
    merged: dict[Hashable, Planned] = {}
    for declaration in (with_uncovered(project, each, chosen) for each in chosen):
        if declaration.off == "disabled" and declaration.id in active and not declaration.loosens:
            continue
        planned = plan_one(project, lock, revocations, declaration, request)
        result, target = held_to_deny(project, planned, certain=True)
        key = (
            declaration.id,
            result.launch_digest,
            result.verdict.reason,
            target and target.identity,
            result.error and result.error.message,
        )
        if first := merged.get(key):
            notes = tuple(dict.fromkeys((*first.result.notes, *result.notes)))
            result, target = (
                first.result._replace(declarations=(*first.result.declarations, declaration), notes=notes),
                first.target,
            )
        merged[key] = Planned(result, target)
    return list(_permitted(list(merged.values()), request))


def plan_one(
    project: Project, lock: Lock, revocations: Revocations, declaration: Declaration, request: SurveyOptions
) -> Planned:
    launch = declaration.launch.digest if declaration.launch else None
    expectation = Expectation()

    def unread(found: Unread, error: McplockError | None = None) -> Result:
        notes = tuple(f"{declaration.place}: {note}" for note in declaration.notes)
        return Result(
            declaration.id, expectation, judge(expectation, found, launch), launch, None, error, (declaration,), notes
        )

    try:
        expectation = expectation_for(
            project, lock, revocations, declaration.id, keys=partial(declared_keys, declaration)
        )
        if declaration.loosens:
            return Planned(unread("not-read" if declaration.id in request.skip else "unchecked-override"))
        if declaration.off == "doubtfully-disabled" and not expectation.denial and project.policy.limits_egress:
            with contextlib.suppress(ConfigError):  # Its variables need not be set.
                url = url_for_policy(declaration, os.environ, None)
                expectation = expectation._replace(denial=project.policy.denial(declaration.id, url))
        if declaration.off or expectation.denial:
            return Planned(unread(declaration.off or "not-read"))
        if declaration.problem:
            return Planned(
                unread("not-read") if declaration.id in request.skip else unread("unreadable", declaration.problem)
            )
        if project.policy.limits_egress:
            try:
                url = url_for_policy(declaration, os.environ, request.ask)
            except ConfigError as error:
                if declaration.id not in request.skip:
                    raise
                return Planned(unread("not-read")._replace(notes=(f"`egress` was not checked: {error.message}",)))
            expectation = expectation._replace(denial=project.policy.denial(declaration.id, url))
        if expectation.denial or request.offline or declaration.id in request.skip:
            return Planned(unread("not-read")._replace(secrets=_known_secrets(project, declaration, request)))
        target, find_secrets, notes = target_of(declaration, project.policy, request.ask)
    except McplockError as error:
        return Planned(unread("unreadable", error))
    result = unread("not-read")
    return Planned(
        result._replace(
            secrets=find_secrets(), notes=(*result.notes, *(f"{declaration.place}: {note}" for note in notes))
        ),
        target,
    )


def _known_secrets(project: Project, declaration: Declaration, request: SurveyOptions) -> Secrets:
    """Text that the server once sent may be shown from the cache."""
    with contextlib.suppress(McplockError):
        if request.keep_texts:
            return target_of(declaration, project.policy).find_secrets()
    return Secrets()


def _permitted(plans: list[Planned], request: SurveyOptions) -> Iterator[Planned]:
    answers: dict[Hashable, bool] = {}
    for result, target in plans:
        declaration = result.declarations[0]
        if target and target.argv:
            if target.identity not in answers:
                ask = request.may_start
                answers[target.identity] = ask is None or state.was_started(target, declaration) or ask(declaration)
            if not answers[target.identity]:
                yield Planned(result)
                continue
            state.note_start(target, declaration)
        yield Planned(result, target)


def with_releases(
    project: Project, plans: list[Planned], request: SurveyOptions, lock_of: Project | None = None
) -> list[Planned]:
    """Also applies the rules that depend on a release. Where none is locked or asked for, that code is not loaded."""
    options = request.releases
    asked = options.resolves and (
        options.lock or options.scripts or any(project.policy.for_server(row.server).release for row, _ in plans)
    )
    if asked or any(row.release or row.release_from for row, _ in plans):
        from mcplock.releases import planning

        plans = planning.with_releases(project, _startable(plans, request), options, request.jobs, lock_of)
    plans = [held_to_deny(project, item) for item in plans]
    return _startable(
        [held_to_require(project, each) for each in plans] if options.checks_enforcement else plans, request
    )


def _startable(plans: list[Planned], request: SurveyOptions) -> list[Planned]:
    return [Planned(item.result) if request.enforces and item.result.is_barred else item for item in plans]
