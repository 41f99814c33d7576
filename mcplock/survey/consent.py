"""Between planning and reading: keeps secrets from what nobody has approved, and asks a person where that is due."""

import os
from collections.abc import Sequence

from mcplock.admission.candidate import target_to_read
from mcplock.admission.unapproved import DECLINED, WIDER, Question, Terms, belongs_in_sandbox, confined_trial, terms_for
from mcplock.config.environment import without_hook_environment
from mcplock.config.resolve import variables_sent
from mcplock.core.errors import McplockError
from mcplock.core.launch import Target
from mcplock.core.patterns import host_of
from mcplock.core.result import Planned, Result, Trial, Withheld, may_start_for
from mcplock.project import Project
from mcplock.store import state
from mcplock.survey.options import Purpose, SurveyOptions

_NOT_CONFINED = Withheld("it cannot be tried in a sandbox here", None)
_NO_TABLE = Withheld("it may run only in a sandbox", None)


def startable(project: Project, plans: Sequence[Planned], options: SurveyOptions) -> list[Planned]:
    """Checks the token, gets consent and installs releases. What may not be read loses its target."""
    if options.expect and not may_start_for(options.expect, [result for result, target in plans if target]):
        return [Planned(result) for result, _ in plans]
    plans = _with_consent(project, plans, options)
    if not any(target and result.tree_to_start for result, target in plans):
        return plans
    from mcplock.survey.installing import installed

    return installed(project, plans, options)


def _with_consent(project: Project, plans: Sequence[Planned], options: SurveyOptions) -> list[Planned]:
    """The plans, without the targets that may not be read, and with a `trial` where one must do."""
    consent = options.consent
    details = [_detail(project, item) for item in plans]
    terms = [_terms(project, item, detail, options) for item, detail in zip(plans, details, strict=True)]
    asked: dict[Question, list[tuple[Result, str]]] = {}
    for item, each, detail in zip(plans, terms, details, strict=True):
        if each.question:
            asked.setdefault(each.question, []).append((item.result, detail or ""))
    # None where nobody can be asked.
    answers = {what: consent.yes or (consent.ask and consent.ask(what, rows)) for what, rows in asked.items()}
    return [
        _on_terms(project, item, each, answers[each.question] if each.question else True, options)
        for item, each in zip(plans, terms, strict=True)
    ]


def _terms(project: Project, item: Planned, secrets_sent: str | None, options: SurveyOptions) -> Terms:
    result, target = item
    is_pinning = options.purpose is Purpose.PIN and (options.consent.unconfined or options.consent.rehearses)
    if is_pinning and result.expectation.lacks_sandbox:
        return Terms(withheld=_NO_TABLE)
    if options.purpose is Purpose.DRAFT or result.expectation.lacks_sandbox:
        is_possible = has_sandbox(options) and result.expectation.release_fit != "other"
        return (
            confined_trial(result, target, project.root, os.environ) if is_possible else Terms(withheld=_NOT_CONFINED)
        )
    if is_pinning and result.expectation.widens_sandbox and not options.may_widen:
        return Terms(withheld=WIDER)
    if target is None or (options.consent.unconfined and result.expectation.release_fit != "other"):
        return Terms()
    terms = terms_for(
        result,
        strict=options.purpose is Purpose.VERIFY and result.expectation.strict,  # `observe --strict` is about findings.
        strict_by_settings=project.policy._replace(strict=False).for_server(result.server).posture == "strict",
        secrets_sent=secrets_sent,
    )
    if belongs_in_sandbox(result, terms) and has_sandbox(options):
        return confined_trial(result, target, project.root, os.environ)
    if options.consent.rehearses and target.argv and result.expectation.release_fit != "other":
        return Terms(is_trial=terms.is_trial or terms.withheld is not None)
    if target.argv and result.is_approved and options.purpose is Purpose.TRUST:
        terms = terms._replace(question="command")
    if terms.question == "command" and state.was_started(target, result.declarations[0]):
        terms = terms._replace(question=None)
    return terms


def has_sandbox(options: SurveyOptions) -> bool:
    """Whether trials are confined. Not under `observe`, which shows what a server does if nothing stops it."""
    from mcplock.sandbox.step import why_none

    return not options.watches and why_none() is None


def _detail(project: Project, item: Planned) -> str | None:
    """The user's secrets that an unapproved remote server would be sent, and its host. None if there are none."""
    result, target = item
    if target is None or not target.url or result.is_approved:
        return None
    names = variables_sent(result.declarations[0], target, without_hook_environment(os.environ))
    return f"{', '.join(names)} to {host_of(target.url)}" if names else None


def _on_terms(project: Project, item: Planned, terms: Terms, answer: bool | None, options: SurveyOptions) -> Planned:
    result, target = item
    if target is None:
        return item
    withheld = terms.withheld
    if answer is False:
        withheld = terms.unless_yes or DECLINED
    elif answer is None:
        withheld = terms.unless_yes
    if withheld:
        return Planned(result._replace(withheld=withheld))
    try:
        if terms.is_trial:
            trial = _trial(project, result, target, options)._replace(is_confined=terms.is_confined)
            # Installing a release takes the real target, which the trial's then replaces.
            return Planned(result._replace(trial=trial), target if trial.tree else trial.target)
        if result.lacks_values:
            (target, find_secrets, _), unset = target_to_read(result.declarations[0], project.policy, options.ask)
            result = result._replace(secrets=find_secrets(), lacks_values=False, unset=unset)
    except McplockError as error:
        return Planned(result.failing(error))
    if target.argv:
        state.note_start(target, result.declarations[0])
    return Planned(result, target)


def _trial(project: Project, result: Result, real: Target, options: SurveyOptions) -> Trial:
    from mcplock.config.placeholders import with_placeholders

    pass_env = project.policy.for_server(result.server).pass_env
    target = with_placeholders(result.declarations[0], without_hook_environment(os.environ), pass_env)
    replaced = sorted(name for name, value in target.env.items() if real.env.get(name) != value)
    if target.argv != real.argv:
        replaced.append("an argument")
    tree = chosen = result.release_use and result.release_use.chosen
    # The lock's consent was for an earlier version's script. Without its build, a Python package cannot be installed.
    if chosen and chosen.release.ecosystem == "npm" and result.expectation.release_fit == "moved":
        tree = chosen.allowing(options.releases.scripts)
    skipped = chosen.release.scripts - tree.release.scripts if chosen and tree else ()
    return Trial(target, tree, tuple(replaced), tuple(sorted(skipped)))
