"""Reads the configured servers, each distinct one once and all at the same time, and judges them."""

import contextlib
import os
import time
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from mcplock.check import expectation_for, reading_to_review
from mcplock.compliance import held_to_deny, held_to_require
from mcplock.config.clients.discovery import shown_path
from mcplock.config.clients.variables import Ask
from mcplock.config.resolve import url_for_policy
from mcplock.connect.reader import ClientOptions, Pace, read_server
from mcplock.core.allowances import in_survey
from mcplock.core.earlier_locks import is_earlier, may_be_earlier, unapproved_names
from mcplock.core.errors import ConfigError, MalformedError, McplockError, NoAnswerError, ServerError, UsageError
from mcplock.core.launch import Declaration, Target
from mcplock.core.lock import Lock
from mcplock.core.masking import Secrets
from mcplock.core.result import Planned, Report, Result
from mcplock.core.surface import Reading
from mcplock.core.verdict import Expectation, Unread, judge
from mcplock.launch.revoked import declared_keys
from mcplock.launch.start import Step, start, target_of
from mcplock.project import Project
from mcplock.releases.options import ReleaseOptions
from mcplock.shadowing import with_shadows
from mcplock.store import state
from mcplock.store.revocations import Revocations, read_revocations
from mcplock.store.textcache import TextCache
from mcplock.system.threads import Progress, in_background, run_all
from mcplock.uncovered import with_guard_verdict, with_uncovered

DEFAULT_JOBS = 16
# Once second tries have failed for this many seconds, the servers are broken and not in each other's way.
_RETRY_SECONDS = 10
_SETTLE_HINT = "set its `settle` in mcplock.toml to the seconds that it needs after the handshake"


@dataclass(frozen=True)
class SurveyOptions:
    ids: Sequence[str] = ()
    skip: Collection[str] = ()
    offline: bool = False
    client: ClientOptions = field(default_factory=ClientOptions)
    timeout: float | None = None
    jobs: int = DEFAULT_JOBS
    keep_texts: bool = False
    follow_renames: bool = False
    ask: Ask | None = None
    may_start: Callable[[Declaration], bool] | None = None
    progress: Progress | None = None
    # Further steps for the start of a target in a workspace. The context is left once that server has ended.
    steps: Callable[[Target, Path], contextlib.AbstractContextManager[Sequence[Step]]] | None = None
    stay: float = 0
    # Accept a pin that holds what the client's capabilities got in 0.1.0. Not for a review, which must show the rest.
    earlier_locks: bool = False
    # Also say where this machine's clients would take another declaration of the same id, or start an unlisted guard.
    shadows: bool = False
    # Start nothing that cannot pass, whatever it offers. A review must start it.
    enforces: bool = False
    releases: ReleaseOptions = field(default_factory=ReleaseOptions)


def survey_with_unchecked(project: Project, request: SurveyOptions) -> Report:
    """Other files are searched for declarations while the servers are read."""
    # Listed first: git must have ended before the processes that servers leave behind are swept up.
    unchecked = in_background(lambda: project.unchecked_configs) if project.other_files else list
    report = survey(project, request)
    report = replace(report, unchecked=tuple(unchecked()), excluded=project.policy.project.exclude)
    if request.enforces and project.policy.limiting_admins and not (request.ids or project.named_configs):
        return replace(report, problems=(*report.problems, *_breaches_below(project, request)))
    return report


def _breaches_below(project: Project, request: SurveyOptions) -> Iterator[McplockError]:
    """Anyone can put a lock into a folder, so that must be no way round an administrator's rules. Starts nothing."""
    sources = {each.source for each in project.policy.admins}
    offline = SurveyOptions(offline=True, enforces=True, releases=request.releases)
    for below in project.below():
        folder, config = (shown_path(path, project.root) for path in (below.root, *below.named_configs))
        for result, _ in with_releases(
            below, plan(below, below.read_lock() or {}, below.configs.declarations, offline), offline
        ):
            denial, unmet = result.expectation.denial, result.expectation.unmet
            breaches = [f"is denied: {denial.message}"] if denial and denial.source in sources else []
            breaches += [each.message for each in unmet if each.source in sources]
            if breaches and not result.verdict.allows:
                yield ConfigError(f"{config}: {result.server} {breaches[0]}", f"run `mcplock verify` in {folder}")


def survey(project: Project, request: SurveyOptions) -> Report:
    lock = project.read_lock()
    configs = project.configs
    if lock is None and not configs.files and not request.ids and project.policy.strict_by_default:
        hint = "run it in the project's folder, or name a config with --config"
        return Report(problems=(UsageError("no MCP config and no lock were found, so nothing was checked", hint),))
    lock = lock or {}
    orphans = _orphans(project, lock)
    check_ids(request.ids, configs.ids | set(orphans), certain=not configs.problems)
    check_ids(request.skip, configs.ids | set(lock), certain=not configs.problems)
    plans = plan(project, lock, configs.declarations, request)
    if request.follow_renames:
        unnamed = _unnamed(project, lock)
        plans = [item._replace(result=_under_old_name(item.result, unnamed)) for item in plans]
    plans = with_releases(project, plans, request)
    results = read_planned(project, plans, request)
    if request.earlier_locks:
        results = _with_earlier_readings(project, plans, results, request)
    for server in orphans:
        if not request.ids or server in request.ids:
            expectation = expectation_for(project, lock, Revocations(), server)
            results.append(Result(server, expectation, judge(expectation, "unconfigured")))
    results.sort(key=lambda result: result.server)
    warnings = (
        *_stray_settings(project, lock),
        *_unsettled(results),
        *_not_upgraded(results, request),
        *project.unread_sources,
    )
    report = Report(tuple(results), tuple(configs.problems), warnings)
    if request.shadows:
        return with_shadows(project, replace(report, results=tuple(map(with_guard_verdict, results))))
    return report


def _with_earlier_readings(
    project: Project, plans: Sequence[Planned], results: list[Result], request: SurveyOptions
) -> list[Result]:
    identity = request.client.identity.earlier
    doubtful = [index for index, result in enumerate(results) if may_be_earlier(result)]
    if identity is None or not doubtful:
        return results
    request = replace(request, client=request.client._replace(identity=identity))
    seconds = read_planned(project, [plans[index] for index in doubtful], request)
    results = list(results)
    for index, second in zip(doubtful, seconds, strict=True):
        if is_earlier(results[index], second):
            names = ", ".join(unapproved_names(results[index]))
            note = f"newer clients also get {names}, which no pin covers and a strict guard blocks; see `mcplock diff`"
            results[index] = second._replace(notes=(*second.notes, note)) if names else second
    return results


def _unsettled(results: Sequence[Result]) -> list[str]:
    warnings = []
    for result in results:
        if result.reading and result.reading.stayed_empty:
            warnings.append(f"{result.server} lists no tools; if it adds them late, {_SETTLE_HINT}")
        if result.reading and result.reading.withdrawn:
            warnings.append(f"{result.server} {_withdrew(result.reading.withdrawn)}; if it starts so, {_SETTLE_HINT}")
    return list(dict.fromkeys(warnings))


def _not_upgraded(results: Sequence[Result], request: SurveyOptions) -> list[str]:
    lacking = {row.server for row in results if row.reading and row.release_use is None}
    nothing_moves = request.releases.upgrade and not any(row.release for row in results)
    named = lacking if nothing_moves else lacking & set(request.ids) if request.releases.upgrade else ()
    return [f"{server} has no locked release to upgrade; add --release" for server in sorted(named)]


def _withdrew(names: Collection[str]) -> str:
    return f"listed `{min(names)}` and then withdrew it, so some clients have a tool that was not checked"


def _stray_settings(project: Project, lock: Lock) -> tuple[str, ...]:
    """A mistyped id would lose a server its strict posture unnoticed."""
    settings = project.policy.project
    stray = _in_no_config(project, settings.servers.keys() - lock.keys())
    return tuple(f"{settings.source} has settings for `{server}`, which no config names" for server in stray)


def check_ids(asked: Collection[str], known: Collection[str], *, certain: bool = True) -> None:
    """`certain` is false when a config did not parse: the id may be in there, and that fault says more."""
    if certain and (unknown := [server for server in asked if server not in known]):
        hint = f"the servers here are {', '.join(sorted(known))}" if known else "name a config with --config"
        raise UsageError(f"no config names a server `{unknown[0]}`", hint)


def plan(project: Project, lock: Lock, declarations: Sequence[Declaration], request: SurveyOptions) -> list[Planned]:
    """One item for each distinct launch of each id."""
    revocations = read_revocations()
    chosen = [declaration for declaration in declarations if not request.ids or declaration.id in request.ids]
    active = {declaration.id for declaration in chosen if not declaration.off}
    merged: dict[Hashable, Planned] = {}
    for declaration in (with_uncovered(project, each, chosen) for each in chosen):
        if declaration.off == "disabled" and declaration.id in active and not declaration.loosens:
            continue
        planned = _plan_one(project, lock, revocations, declaration, request)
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


def _plan_one(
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
    if asked or any(row.release for row, _ in plans):
        from mcplock.releases import planning

        plans = planning.with_releases(project, _startable(plans, request), options, request.jobs, lock_of)
    plans = [held_to_deny(project, item) for item in plans]
    return _startable(
        [held_to_require(project, each) for each in plans] if options.checks_enforcement else plans, request
    )


def _startable(plans: list[Planned], request: SurveyOptions) -> list[Planned]:
    return [Planned(item.result) if request.enforces and item.result.is_barred else item for item in plans]


def read_planned(project: Project, plans: Sequence[Planned], request: SurveyOptions) -> list[Result]:
    cache = TextCache()
    sharing: dict[Hashable, tuple[Target, list[Result]]] = {}
    for result, target in plans:
        if target:
            sharing.setdefault(target.identity, (target, []))[1].append(result)

    def read(target: Target, rows: list[Result]) -> Reading | ServerError:
        settings = [project.policy.for_server(row.server) for row in rows]
        timeout = request.timeout or max(each.timeout or 0 for each in settings)
        pace = Pace(timeout, max(each.settle or 0 for each in settings), request.stay)
        ignore = frozenset.intersection(*(frozenset(each.ignore) for each in settings))
        workspace = rows[0].declarations[0].workspace
        try:
            with request.steps(target, workspace) if request.steps else contextlib.nullcontext(()) as steps:
                begin = partial(start, target, egress=project.policy.egress_denial, steps=steps)
                reading = read_server(begin, request.client, workspace, pace, ignore)
        except ServerError as error:
            return error.with_traceback(None)
        except MemoryError:
            return ServerError("sent more than fits in memory")
        # At once, so that the texts of many servers need not be held together.
        cache.put(reading.texts, Secrets(frozenset(secret for row in rows for secret in row.secrets.likely)))
        # A baseline may hold this machine's time zone, which only the texts can show.
        needed = request.keep_texts or any(row.expectation.baseline for row in rows)
        return reading if needed else reading._replace(texts={})

    jobs = [(rows[0].server, partial(read, target, rows)) for target, rows in sharing.values()]
    outcomes = dict(zip(sharing, run_all(jobs, request.jobs, request.progress), strict=True))
    local = {key: job for key, job in zip(sharing, jobs, strict=True) if sharing[key][0].argv}
    if len(local) > 1 and request.jobs > 1:
        outcomes |= _read_again_alone(local, outcomes, request.progress)
    if jobs:
        cache.tidy(project.lock_path)
    return [judged(result, outcomes[target.identity]) if target else result for result, target in plans]


def _read_again_alone(
    jobs: Mapping[Hashable, tuple[str, Callable[[], Reading | ServerError]]],
    outcomes: Mapping[Hashable, Reading | ServerError],
    progress: Progress | None,
) -> dict[Hashable, Reading | ServerError]:
    """Two servers may need one port or file. One that hung or was malformed gets no second try."""
    again: dict[Hashable, Reading | ServerError] = {}
    wasted = 0.0
    for key, job in jobs.items():
        first = outcomes[key]
        if wasted > _RETRY_SECONDS or isinstance(first, Reading | NoAnswerError | MalformedError):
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
        expectation = result.expectation.after(outcome)
        return result._replace(expectation=expectation, verdict=judge(expectation, "unreadable"), error=outcome)
    expectation = result.expectation
    variants = expectation.variants_for(result.launch_digest)
    unchecked = outcome.withdrawn - {name for variant in variants for name in variant.surface.tools}
    allowed = in_survey(outcome, expectation, result.launch_digest)
    verdict = judge(expectation, allowed.surface, result.launch_digest)
    if unchecked and expectation.strict and verdict.allows:
        return judged(result, MalformedError(_withdrew(unchecked), f"try again; if it starts so, {_SETTLE_HINT}"))
    reading = allowed if expectation.pin else outcome  # A first pin must not take the time zone from a baseline.
    return result._replace(verdict=verdict, reading=reading, notes=(*result.notes, *outcome.notes))


def _in_no_config(project: Project, ids: Collection[str]) -> list[str]:
    """The usual configs are read only if those in use leave some id over."""
    left = set(ids) - project.configs.ids
    return sorted(left - project.usual_configs.ids) if left else []


def _unnamed(project: Project, lock: Lock) -> Lock:
    """Entries that no config which parses names."""
    return {server: lock[server] for server in _in_no_config(project, lock)}


def _orphans(project: Project, lock: Lock) -> Lock:
    """Entries that no config names. While a config does not parse, that cannot be known."""
    unnamed = _unnamed(project, lock)
    return {} if unnamed and (project.configs.problems or project.usual_configs.problems) else unnamed


def _under_old_name(result: Result, unnamed: Lock) -> Result:
    """Renaming a server must not be a way round the widening rules."""
    if result.expectation.pin is None:
        for server, pin in unnamed.items():
            if result.launch_digest in pin.launches:
                return result._replace(expectation=result.expectation._replace(pin=pin), renamed_from=server)
    return result


def survey_seen(project: Project, request: SurveyOptions) -> Report:
    """What guards last saw, judged against the lock as it is now. Nothing is started."""
    lock, revocations = project.read_lock() or {}, read_revocations()
    results = []
    for server in sorted(set(request.ids or project.configs.ids | set(lock)) - set(request.skip)):
        seen = reading_to_review(project, server, expectation_for(project, lock, revocations, server))
        if seen is None:
            if request.ids:
                raise UsageError(f"no guard has read `{server}` with this lock", "leave out --seen to read it now")
            continue
        own = [declaration for declaration in project.configs.declarations if declaration.id == server]
        own.sort(key=lambda declaration: declaration.launch is None or declaration.launch.digest != seen.launch_digest)
        planned = _plan_one(project, lock, revocations, own[0], SurveyOptions()) if own else None
        like = held_to_deny(project, planned, certain=True).result if planned else None
        expectation = expectation_for(project, lock, revocations, server)
        expectation = expectation._replace(denial=expectation.denial or (like.expectation.denial if like else None))
        result = Result(
            server,
            expectation,
            judge(expectation, "not-read"),
            seen.launch_digest,
            secrets=like.secrets if like else Secrets(),
        )
        if request.follow_renames:
            launch = seen.launch_digest or (like.launch_digest if like else None)
            result = _under_old_name(result._replace(launch_digest=launch), _unnamed(project, lock))._replace(
                launch_digest=seen.launch_digest,
            )
        results.append(
            result
            if expectation.denial
            else judged(result, seen.reading._replace(notes=(f"as a guard saw it at {seen.time}",)))
        )
    if not results:
        raise UsageError("no guard has read a server with this lock", "leave out --seen to read the servers now")
    return Report(tuple(results))
