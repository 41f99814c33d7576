"""Reads the configured servers, each distinct one once and all at the same time, and judges them."""

import contextlib
import os
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mcplock.check import standard_for
from mcplock.config.resolve import resolve, url_for_policy
from mcplock.config.variables import Ask
from mcplock.connect.channel import Egress
from mcplock.connect.pool import Progress, run_all
from mcplock.connect.reader import Approach, Read, read_server
from mcplock.core.entry import Lock
from mcplock.core.errors import ConfigError, DeniedError, McplockError, ServerError, UsageError
from mcplock.core.launch import Declaration, Target
from mcplock.core.masking import Secrets
from mcplock.core.result import Report, Result
from mcplock.core.surface import Reading
from mcplock.core.verdict import Standard, Unread, judge
from mcplock.project import Project
from mcplock.store import state
from mcplock.store.revocations import Revocations, read_revocations
from mcplock.store.textcache import TextCache

DEFAULT_JOBS = 16


@dataclass(frozen=True)
class Request:
    ids: Sequence[str] = ()
    skip: Collection[str] = ()
    offline: bool = False
    approach: Approach = field(default_factory=Approach)
    timeout: float | None = None
    jobs: int = DEFAULT_JOBS
    keep_texts: bool = False
    follow_renames: bool = False
    ask: Ask | None = None
    may_start: Callable[[Declaration], bool] | None = None
    progress: Progress | None = None
    read: Callable[[Target, Approach, Egress, Path, float], Read] = read_server


class Planned(NamedTuple):
    """A result that is final, or that waits for its target to be read."""

    result: Result
    target: Target | None = None


def survey(project: Project, request: Request) -> Report:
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
    results = read_planned(project, plans, request)
    for server in orphans:
        if not request.ids or server in request.ids:
            standard = standard_for(project, lock, Revocations(), server)
            results.append(Result(server, standard, judge(standard, "unconfigured")))
    results.sort(key=lambda result: result.server)
    return Report(tuple(results), tuple(configs.problems), _stray_settings(project, lock))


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


def plan(project: Project, lock: Lock, declarations: Sequence[Declaration], request: Request) -> list[Planned]:
    """One item for each distinct launch of each id."""
    revocations = read_revocations()
    chosen = [entry for entry in declarations if not request.ids or entry.id in request.ids]
    active = {entry.id for entry in chosen if not entry.off}
    merged: dict[Hashable, Planned] = {}
    for entry in chosen:
        if entry.off == "disabled" and entry.id in active:
            continue
        result, target = _plan_one(project, lock, revocations, entry, request)
        key = (
            entry.id,
            result.launch,
            result.verdict.reason,
            target and target.identity,
            result.error and result.error.message,
        )
        if first := merged.get(key):
            notes = tuple(dict.fromkeys((*first.result.notes, *result.notes)))
            result, target = (
                replace(first.result, declarations=(*first.result.declarations, entry), notes=notes),
                first.target,
            )
        merged[key] = Planned(result, target)
    return list(_permitted(list(merged.values()), request))


def _plan_one(project: Project, lock: Lock, revocations: Revocations, entry: Declaration, request: Request) -> Planned:
    launch = entry.launch.digest if entry.launch else None
    standard = Standard()

    def unread(found: Unread, error: McplockError | None = None) -> Result:
        notes = tuple(f"{entry.place}: {note}" for note in entry.notes)
        return Result(entry.id, standard, judge(standard, found, launch), launch, None, error, (entry,), notes)

    try:
        standard = standard_for(project, lock, revocations, entry.id)
        if entry.off or standard.denial:
            return Planned(unread(entry.off or "not-read"))
        if entry.problem:
            return Planned(unread("not-read") if entry.id in request.skip else unread("unreadable", entry.problem))
        if project.policy.limits_egress:
            try:
                url = url_for_policy(entry, os.environ, request.ask)
            except ConfigError as error:
                if entry.id not in request.skip:
                    raise
                return Planned(replace(unread("not-read"), notes=(f"`egress` was not checked: {error.message}",)))
            standard = replace(standard, denial=project.policy.denial(entry.id, url))
        if standard.denial or request.offline or entry.id in request.skip:
            return Planned(replace(unread("not-read"), secrets=_known_secrets(project, entry, request)))
        target, secrets, notes = resolve(entry, os.environ, project.policy.for_server(entry.id).pass_env, request.ask)
    except McplockError as error:
        return Planned(unread("unreadable", error))
    result = unread("not-read")
    return Planned(
        replace(result, secrets=secrets, notes=(*result.notes, *(f"{entry.place}: {note}" for note in notes))), target
    )


def _known_secrets(project: Project, entry: Declaration, request: Request) -> Secrets:
    """Text that the server once sent may be shown from the cache."""
    with contextlib.suppress(McplockError):
        if request.keep_texts:
            return resolve(entry, os.environ, project.policy.for_server(entry.id).pass_env).secrets
    return Secrets()


def _permitted(plans: list[Planned], request: Request) -> Iterator[Planned]:
    answers: dict[Hashable, bool] = {}
    for result, target in plans:
        entry = result.declarations[0]
        if target and target.argv:
            if target.identity not in answers:
                ask = request.may_start
                answers[target.identity] = ask is None or state.was_started(target, entry) or ask(entry)
            if not answers[target.identity]:
                yield Planned(result)
                continue
            state.note_start(target, entry)
        yield Planned(result, target)


def read_planned(project: Project, plans: Sequence[Planned], request: Request) -> list[Result]:
    cache = TextCache()
    sharing: dict[Hashable, tuple[Target, list[Result]]] = {}
    for result, target in plans:
        if target:
            sharing.setdefault(target.identity, (target, []))[1].append(result)

    def read(target: Target, rows: list[Result]) -> Read | ServerError:
        timeout = request.timeout or max(project.policy.for_server(row.server).timeout or 0 for row in rows)
        workspace = rows[0].declarations[0].workspace
        try:
            reading, notes = request.read(target, request.approach, project.policy.egress_denial, workspace, timeout)
        except ServerError as error:
            return error.with_traceback(None)
        except MemoryError:
            return ServerError("sent more than fits in memory")
        cache.put(reading.texts)
        return Read(reading if request.keep_texts else Reading(reading.surface, {}), notes)

    jobs = [(rows[0].server, partial(read, target, rows)) for target, rows in sharing.values()]
    outcomes = dict(zip(sharing, run_all(jobs, request.jobs, request.progress), strict=True))
    if jobs:
        cache.tidy(project.lock_path)
    return [judged(result, outcomes[target.identity]) if target else result for result, target in plans]


def judged(result: Result, outcome: Read | ServerError) -> Result:
    if isinstance(outcome, ServerError):
        standard = (
            replace(result.standard, denial=outcome.message) if isinstance(outcome, DeniedError) else result.standard
        )
        return replace(result, standard=standard, verdict=judge(standard, "unreadable"), error=outcome)
    verdict = judge(result.standard, outcome.reading.surface, result.launch)
    return replace(result, verdict=verdict, reading=outcome.reading, notes=(*result.notes, *outcome.notes))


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
    if result.standard.entry is None:
        for server, entry in unnamed.items():
            if result.launch in entry.launches:
                return replace(result, standard=replace(result.standard, entry=entry), renamed_from=server)
    return result


def survey_seen(project: Project, request: Request) -> Report:
    """What guards last saw, judged against the lock as it is now. Nothing is started."""
    lock, revocations = project.read_lock() or {}, read_revocations()
    results = []
    for server in sorted(set(request.ids or project.configs.ids | set(lock)) - set(request.skip)):
        seen = state.ServerState(project.lock_path, server).seen()
        if seen is None:
            if request.ids:
                raise UsageError(f"no guard has read `{server}` with this lock", "leave out --seen to read it now")
            continue
        own = [entry for entry in project.configs.declarations if entry.id == server]
        own.sort(key=lambda entry: entry.launch is None or entry.launch.digest != seen.launch)
        like = _plan_one(project, lock, revocations, own[0], Request()).result if own else None
        standard = standard_for(project, lock, revocations, server)
        standard = replace(standard, denial=standard.denial or (like.standard.denial if like else None))
        result = Result(
            server, standard, judge(standard, "not-read"), seen.launch, secrets=like.secrets if like else Secrets()
        )
        if request.follow_renames:
            launch = seen.launch or (like.launch if like else None)
            result = replace(
                _under_old_name(replace(result, launch=launch), _unnamed(project, lock)), launch=seen.launch
            )
        results.append(
            result if standard.denial else judged(result, Read(seen.reading, (f"as a guard saw it at {seen.time}",)))
        )
    if not results:
        raise UsageError("no guard has read a server with this lock", "leave out --seen to read the servers now")
    return Report(tuple(results))
