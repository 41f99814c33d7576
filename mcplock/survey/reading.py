"""Reads the planned servers, each distinct one once and all at the same time, and judges them."""

import time
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from mcplock.connect.reader import Pace, read_server
from mcplock.connect.start import start
from mcplock.core.allowances import in_survey
from mcplock.core.errors import SERVER_ID, EndedError, MalformedError, NoAnswerError, SandboxError, ServerError
from mcplock.core.labelled_secrets import names_a_secret
from mcplock.core.launch import Target
from mcplock.core.masking import Secrets
from mcplock.core.result import Planned, Result, Withheld
from mcplock.core.surface import Reading
from mcplock.core.verdict import judge
from mcplock.project import Project
from mcplock.store.textcache import TextCache
from mcplock.survey.options import Purpose, SurveyOptions
from mcplock.system.threads import Progress, run_all

if TYPE_CHECKING:
    from mcplock.survey.confining import ConfinedReading

# Once second tries have failed for this many seconds, the servers are broken and not in each other's way.
_RETRY_SECONDS = 10
SETTLE_HINT = "set its `settle` in mcplock.toml to the seconds that it needs after the handshake"


def read_planned(project: Project, plans: Sequence[Planned], options: SurveyOptions) -> list[Result]:
    """Reads and judges every plan. One that goes wrong for want of a variable is read again with a placeholder."""
    results = _read_once(project, plans, options)
    again = {
        index: filled
        for index, (item, result) in enumerate(zip(plans, results, strict=True))
        if _went_wrong(result) and (filled := _with_absent_variables(project, item))
    }
    for index, second in zip(again, _read_once(project, list(again.values()), options), strict=True):
        if not _went_wrong(second) or results[index].error:
            results[index] = second
    return [_explained(result, options) for result in results]


def _went_wrong(result: Result) -> bool:
    return isinstance(result.error, EndedError) or bool(result.verdict.changes)


def _with_absent_variables(project: Project, item: Planned) -> Planned | None:
    """Gives a placeholder to each variable that is to be passed on by name, and is not set. A client leaves it out."""
    result, target = item
    launch = result.declarations[0].launch
    if target is None or launch is None or launch.remote:
        return None
    passed = (*launch.forwarded, *project.policy.for_server(result.server).pass_env)
    if not (absent := [name for name in passed if name not in target.env and names_a_secret(name)]):
        return None
    from mcplock.config.placeholders import PLACEHOLDER

    env = {**target.env, **dict.fromkeys(absent, PLACEHOLDER)}
    return Planned(result._replace(unset=(*result.unset, *absent)), target._replace(env=env))


def _explained(result: Result, options: SurveyOptions) -> Result:
    """Says that it had placeholders, unless it offers what is pinned all the same."""
    if not result.unset or result.trial:
        return result
    names = ", ".join(result.unset)
    how, remedy = f"with a placeholder for {names}", f"set {names} in the environment"
    if isinstance(result.error, EndedError | NoAnswerError):
        return result.failing(ServerError(f"{result.error.message}, when started {how}", remedy, result.error.quoted))
    is_first = result.reading is not None and result.expectation.pin is None
    if not (is_first or result.verdict.changes):
        return result
    # A list that may be poorer for lack of a secret must not be pinned unseen.
    if options.purpose is Purpose.PIN and not (options.expect or options.takes_placeholders):
        cause = f"{names} is not set, and what it offers with a placeholder has not been approved"
        return result._replace(reading=None).failing(ServerError(cause, remedy))
    if is_first:
        return result.noting(f"it was started {how}; if the real value changes what it offers, {remedy}")
    return result.noting(f"it was started {how}, which may be why it differs; {remedy} to be sure")


def _read_once(project: Project, plans: Sequence[Planned], options: SurveyOptions) -> list[Result]:
    """Reads each distinct target once, and judges every plan."""
    cache = TextCache()
    sharing: dict[Hashable, tuple[Target, list[Result]]] = {}
    for result, target in plans:
        if target:
            sharing.setdefault(_identity(result, target), (target, []))[1].append(result)
    confinements = {key: _confinement(project, target, rows) for key, (target, rows) in sharing.items()}
    jobs = {
        key: (rows[0].server, partial(_read, project, target, rows, options, cache, confinements[key]))
        for key, (target, rows) in sharing.items()
    }
    outcomes = dict(zip(jobs, run_all(list(jobs.values()), options.jobs, options.progress), strict=True))
    local = {key: jobs[key] for key, (target, _) in sharing.items() if target.argv}
    if len(local) > 1 and options.jobs > 1:
        outcomes |= _read_again_alone(local, outcomes, options.progress)
    if jobs:
        cache.tidy(project.lock_path)

    def concluded(result: Result, key: Hashable) -> Result:
        confinement = confinements[key]
        return _concluded(confinement.noted_in(result) if confinement else result, outcomes[key])

    return [concluded(result, _identity(result, target)) if target else result for result, target in plans]


def _is_confined(result: Result, target: Target) -> bool:
    return bool(target.argv) and bool(result.expectation.sandbox_tables or (result.trial and result.trial.is_confined))


def _identity(result: Result, target: Target) -> Hashable:
    """Equal for the plans that one start can serve. Each confined server has a sandbox of its own."""
    return target.identity, _is_confined(result, target) and (result.server, result.trial is None)


def _confinement(project: Project, target: Target, rows: Sequence[Result]) -> "ConfinedReading | None":
    if not _is_confined(rows[0], target):
        return None
    from mcplock.survey.confining import ConfinedReading

    return ConfinedReading(project, rows)


def _read(
    project: Project,
    target: Target,
    rows: Sequence[Result],
    options: SurveyOptions,
    cache: TextCache,
    confinement: "ConfinedReading | None",
) -> Reading | ServerError:
    """Reads one target on behalf of all the rows that have it."""
    settings = [project.policy.for_server(row.server) for row in rows]
    timeout = options.timeout or max(each.timeout or 0 for each in settings)
    pace = Pace(timeout, max(each.settle or 0 for each in settings), options.stay)
    ignore = frozenset.intersection(*(frozenset(each.ignore) for each in settings))
    workspace = rows[0].declarations[0].workspace
    try:
        with options.steps(target, workspace) as steps:
            if confinement:
                steps = [confinement.step, *steps]
            begin = partial(start, target, egress=project.policy.egress_denial, steps=steps)
            reading = read_server(begin, options.client, workspace, pace, ignore)
    except ServerError as error:
        return error.with_traceback(None)
    except MemoryError:
        return ServerError("sent more than fits in memory")
    # At once, so that the texts of many servers need not be held together.
    cache.put(reading.texts, Secrets(frozenset(secret for row in rows for secret in row.secrets.likely)))
    # A baseline may hold this machine's time zone, which only the texts can show.
    if options.keep_texts or any(row.expectation.baseline for row in rows):
        return reading
    return reading._replace(texts={})


def _concluded(result: Result, outcome: Reading | ServerError) -> Result:
    notes = result.after_reading() if result.after_reading else ()
    if isinstance(outcome, EndedError) and result.crash_hint and (hint := result.crash_hint()):
        outcome = EndedError(outcome.message, hint, outcome.quoted)
    return judged(result, outcome).noting(*notes)


def _read_again_alone(
    jobs: Mapping[Hashable, tuple[str, Callable[[], Reading | ServerError]]],
    outcomes: Mapping[Hashable, Reading | ServerError],
    progress: Progress | None,
) -> dict[Hashable, Reading | ServerError]:
    """Reads the failed servers again, one at a time.

    Two servers may need one port or file. One that hung or was malformed gets no second try.
    """
    again: dict[Hashable, Reading | ServerError] = {}
    wasted = 0.0
    for key, job in jobs.items():
        first = outcomes[key]
        if wasted > _RETRY_SECONDS or isinstance(first, Reading | NoAnswerError | MalformedError | SandboxError):
            continue
        began = time.monotonic()
        (second,) = run_all([job], 1, progress)
        if isinstance(second, Reading):
            note = "it failed while other servers ran, and was read alone; they may need the same port or file"
            again[key] = second._replace(notes=(*second.notes, note))
        else:
            wasted += time.monotonic() - began
    return again


def judged(result: Result, outcome: Reading | ServerError) -> Result:
    if isinstance(outcome, ServerError):
        return _failed(result, outcome)
    expectation = result.expectation
    variants = expectation.variants_for(result.launch_digest)
    unchecked = outcome.withdrawn - {name for variant in variants for name in variant.surface.tools}
    allowed = in_survey(outcome, expectation, result.launch_digest)
    verdict = judge(expectation, allowed.surface, result.launch_digest)
    if unchecked and expectation.strict and verdict.allows:
        return judged(result, MalformedError(withdrew(unchecked), f"try again; if it starts so, {SETTLE_HINT}"))
    reading = allowed if expectation.pin else outcome  # A first pin must not take the time zone from a baseline.
    if result.trial and result.trial.lacks:
        result = result.noting(f"it was started {result.trial.lacks}")
    return result._replace(verdict=verdict, reading=reading).noting(*outcome.notes)


def _failed(result: Result, error: ServerError) -> Result:
    """Concludes a reading that failed.

    A trial that fails for want of a secret says nothing about the server. An upgrade must still be seen to start.
    """
    trial, use = result.trial, result.release_use
    if result.refusals and trial is None and isinstance(error, EndedError | NoAnswerError):
        error = ServerError(
            error.message, f"if it needs what it was refused, run `mcplock sandbox {SERVER_ID}`", error.quoted
        )
    if trial is None or not trial.lacks or isinstance(error, MalformedError | SandboxError):
        return result.failing(error)
    if use and use.locked and use.moved and not result.expectation.widens_sandbox:
        hint = f"it was started {trial.lacks}; if it needs more, and you trust it, add --unconfined"
        return result.failing(ServerError(error.message, hint, error.quoted))
    why = f"started {trial.lacks}, it {result.secrets.mask(error.message)}"
    return result._replace(withheld=Withheld(why, "--unconfined", error.quoted))


def withdrew(names: Collection[str]) -> str:
    return f"listed `{min(names)}` and then withdrew it, so some clients have a tool that was not checked"
