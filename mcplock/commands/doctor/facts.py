"""What is known here of one declaration: its verdict, its guards and its release. It starts nothing."""

import contextlib
import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from mcplock.admission.gaps import is_unlisted
from mcplock.admission.requirements import lacking_guard
from mcplock.admission.targets import target_to_inspect
from mcplock.airlock.held_tools import held_tools
from mcplock.commands.airlock.held import key_flags
from mcplock.commands.doctor.configs import Configs
from mcplock.commands.doctor.diagnosis import Facts, GuardReport, Readiness
from mcplock.commands.doctor.guard_faults import start_faults
from mcplock.commands.wrap.writing import Guarding, plan_rewrite
from mcplock.config.clients.other_readers import readers_of
from mcplock.config.clients.precedence import Effective
from mcplock.config.clients.variables import REFERENCE, LenientExpander
from mcplock.connect.identities import IDENTITIES
from mcplock.core.errors import LockError, McplockError
from mcplock.core.launch import Declaration
from mcplock.core.lock import Lock
from mcplock.core.release import Release
from mcplock.core.result import Result
from mcplock.core.verdict import Expectation, Verdict, judge
from mcplock.project import Project, lock_of_guard
from mcplock.releases import failed_starts
from mcplock.store import guards
from mcplock.store.lockfile import read_lock
from mcplock.store.state import ServerState
from mcplock.survey.options import SurveyOptions
from mcplock.survey.planning import plan
from mcplock.system.folders import POLICY_VARIABLE

_CLIENT_BY_NAME = {identity.name: key for key, identity in IDENTITIES.items()}


class Inspector:
    """Gathers facts, and reads each lock, policy and config only once for that."""

    def __init__(self, configs: Configs) -> None:
        self._configs = configs
        self._lock_of, self._obstacles_in = cache(_read_lock), cache(_wrap_obstacles)
        self._held_to = cache(_with_guards_options)
        # With each that a guard is held to.
        self.projects = list(configs.projects)

    def facts_of(self, found: Effective) -> Facts:
        each = found.declaration
        written, owner = self._configs.owner_of(each)
        if written.overrides:  # It is pinned and wrapped where its launch is declared.
            written, owner = self._configs.adjusted_by(each)
            with contextlib.suppress(McplockError):  # Its row reports settings that cannot be read.
                if not is_unlisted(owner.policy, written):
                    found = found._replace(declaration=replace(each, unlisted_guard=()))
        lock_path = lock_of_guard(each) if each.guarded else owner.lock_path
        project = self._held_to(owner, lock_path, "--strict" in each.guard_options, _declared_policy(each))
        self.projects.append(project)
        lock = self._lock_of(project.lock_path, project.lock_name)
        bypassed = _bypassed(each.id, self._lock_of(owner.lock_path, owner.lock_name), lock)
        facts = self._judged(found, project, lock)._replace(bypassed=bypassed)
        if each.launch:  # A guard that is given another lock is not the guard that its own project requires.
            with contextlib.suppress(McplockError):
                facts = facts._replace(unmet_for_owner=lacking_guard(owner, [found.declaration]))
        if not each.guarded:
            facts = facts._replace(wrap_obstacle=self._obstacles_in(owner, written.path).get((written.line, each.id)))
        if facts.result.expectation.revoked or facts.result.expectation.needs_signature:
            facts = facts._replace(key_flags=key_flags())
        rewraps = bypassed or "unwrapped" in facts.unmet
        return facts._replace(flags=_flags(owner, written.path, owner.lock_path if rewraps else project.lock_path))

    def _judged(self, found: Effective, project: Project, lock: Lock | McplockError) -> Facts:
        declaration = found.declaration
        try:
            if isinstance(lock, McplockError):
                raise lock
            result = self._result(declaration, project)
            state = ServerState(project.lock_path, declaration.id)
            running = [each for each in guards.running(state) if _may_be_from(each.client, declaration)]
            failed = [each for each in guards.failures(state) if _may_be_from(each.client, declaration)]
            last_reading = _last_reading(state, result)
        except McplockError as error:
            unread = Result(declaration.id, Expectation(), judge(Expectation(), "unreadable"), error=error)
            return Facts(declaration, unread, shadowed_by=found.shadowed_by)
        own = _reports(running, declaration)
        facts = Facts(declaration, result, (), found.shadowed_by, _guard_is_found(declaration), own, last_reading)
        held = held_tools(project.policy, result, flag="--airlock" in declaration.guard_options)
        facts = facts._replace(held=held if declaration.guarded and facts.starts else held._replace(needs={}))
        if not (facts.starts and declaration.launch):
            return facts
        if declaration.guarded:
            declared = _digests([each for each, _ in self._configs.owners.values() if each.id == declaration.id])
            facts = facts._replace(
                failed_guard=next(iter(_reports(failed, declaration)), None),
                has_stale_guard=any(each.launch_digest not in declared for each in running),
                start_faults=start_faults(declaration, project, has_release=result.release is not None),
            )
        return _with_release(facts, project, state)

    def _result(self, declaration: Declaration, project: Project) -> Result:
        """Take the result of `verify`, unless that judged it together with other entries or under other options."""
        for result, owner in self._configs.verified:
            is_alone = result.declarations == (declaration,) and not (result.shadows or declaration.overrides)
            if is_alone and owner is project:
                return result
        return plan(project, [declaration], SurveyOptions(offline=True))[0].result


def _with_guards_options(owner: Project, lock: Path, strict: bool, policy: Path | None) -> Project:
    """Give a project the lock, the posture and the policy that a guard is given, since those are what counts."""
    if (lock, strict, policy) == (owner.lock_path, False, None):
        return owner
    return replace(owner, lock_path=lock, strict=strict, declared_policy=policy)


def _flags(owner: Project, config: Path, lock: Path) -> list[str]:
    flags = ["--user"] if owner.user else []
    if owner.named_configs:
        flags += ["--config", str(config)]
    if owner.named_configs or lock != owner.lock_path:
        flags += ["--lock", str(lock)]
    return flags


def _read_lock(path: Path, shown: str) -> Lock | McplockError:
    try:
        return read_lock(path, shown) or {}
    except McplockError as error:
        return error


def _wrap_obstacles(project: Project, path: Path) -> dict[tuple[int, str], McplockError]:
    """Find why `wrap` would leave entries of a file alone, by line and id."""
    file = next(each for each in project.configs.files if each.path == path)
    try:
        return {(each.line, each.id): why for each, why in plan_rewrite(project, file, (), Guarding({})).left}
    except McplockError:
        return {}


def _declared_policy(declaration: Declaration) -> Path | None:
    written = declaration.launch.env.get(POLICY_VARIABLE) if declaration.launch and declaration.guarded else None
    named = written and LenientExpander(declaration, os.environ).expand(written, "env")
    if not named or REFERENCE.search(named):
        return None
    return Path(os.path.normpath(declaration.workspace / os.path.expanduser(named)))


def _reports(statuses: Sequence[guards.GuardStatus], declaration: Declaration) -> list[GuardReport]:
    own = (each for each in statuses if each.launch_digest in _digests([declaration]))
    return [GuardReport(each.outcome, each.reason, each.cause, each.time) for each in own]


def _digests(declarations: Sequence[Declaration]) -> set[str | None]:
    """Collect the launches that a guard of theirs may report. None is of a guard that does not know its own."""
    return {None, *(digest for each in declarations if each.launch for digest in each.launch.digests)}


def _with_release(facts: Facts, project: Project, state: ServerState) -> Facts:
    """Add whether its locked release could start on this machine."""
    result = facts.result
    if isinstance(result.error, LockError):
        return facts._replace(result=result._replace(error=None), damage=result.error)
    if not (tree := result.release_use and result.release_use.chosen):
        return facts
    from mcplock.commands.doctor.readiness import readiness

    try:
        failure = failed_starts.last(state)
    except McplockError as error:
        return facts._replace(result=result._replace(error=error))
    with contextlib.suppress(McplockError):  # Only its client may be able to expand the launch.
        target = target_to_inspect(facts.declaration, project.policy).target
        return facts._replace(readiness=readiness(target, project.root, tree, failure, result.server))
    return facts._replace(readiness=Readiness(tree, "unknown"))


def _bypassed(server: str, own: Lock | McplockError, guards_lock: Lock | McplockError) -> Release | None:
    if isinstance(own, McplockError) or isinstance(guards_lock, McplockError):
        return None
    wanted, given = (lock[server].release if server in lock else None for lock in (own, guards_lock))
    return None if given == wanted else wanted


def _may_be_from(client_name: str | None, declaration: Declaration) -> bool:
    """Whether a client may have read this declaration. One that we do not know by name could have read any."""
    client = _CLIENT_BY_NAME.get(client_name or "", declaration.client)
    return client == declaration.client or client in readers_of(declaration, declaration.client)


def _last_reading(state: ServerState, result: Result) -> tuple[Verdict, str] | None:
    for seen in state.readings()[-1:]:
        if seen.launch_digest in _digests(result.declarations) and state.last_pin().precedes(seen):
            launch_digest = seen.launch_digest and result.launch_digest
            return judge(result.expectation, seen.reading.surface, launch_digest, {}), seen.time
    return None


def _guard_is_found(declaration: Declaration) -> bool:
    program = declaration.guard_program
    return program is None or bool(shutil.which(LenientExpander(declaration, os.environ).expand(program, "command")))
