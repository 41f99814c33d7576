"""What is known here of each declaration: whether its client takes it, its verdict, its guards and its release."""

import contextlib
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from mcplock.admission.candidate import target_to_inspect
from mcplock.admission.gaps import is_unlisted, lacking_guard
from mcplock.airlock.held_tools import held_tools
from mcplock.commands.airlock.held import key_flags
from mcplock.commands.doctor.diagnosis import Facts, GuardReport, Problem, Readiness, unreadable
from mcplock.commands.doctor.sandbox import sandbox_facts
from mcplock.commands.doctor.starting import readiness, start_faults
from mcplock.commands.wrap.writing import Guarding, plan_rewrite
from mcplock.config.clients.client import client_of
from mcplock.config.clients.discovery import LOOK_ABOVE, OPENCODE_TEXT, project_layers, repository_of
from mcplock.config.clients.tables import Effective, effective
from mcplock.config.clients.variables import REFERENCE, LenientExpander
from mcplock.connect.identities import IDENTITIES
from mcplock.core.errors import LockError, McplockError
from mcplock.core.launch import Declaration
from mcplock.core.lock import Lock
from mcplock.core.release import Release
from mcplock.core.result import Result, UncheckedConfig
from mcplock.core.verdict import Expectation, Verdict, judge
from mcplock.project import Project, lock_of_guard
from mcplock.releases import failed_starts
from mcplock.signing.enrolled import sign_flags
from mcplock.store import guards
from mcplock.store.lockfile import read_lock
from mcplock.store.state import ServerState
from mcplock.survey.live import survey_with_unchecked
from mcplock.survey.options import Purpose, SurveyOptions
from mcplock.survey.planning import plan
from mcplock.system.folders import POLICY_VARIABLE

_CLIENT_BY_NAME = {identity.name: key for key, identity in IDENTITIES.items()}


@dataclass
class Configs:
    # The project's top, or else the working folder.
    folder: Path
    # With each that a guard is held to, once the facts are gathered.
    projects: list[Project] = field(default_factory=list)
    # Each entry as written, and its project. By file, line and id: at home, a file is the project's and the user's.
    owners: dict[tuple[Path, int, str], tuple[Declaration, Project]] = field(default_factory=dict)
    # Declared in a variable. They get no row, but can shadow others.
    from_variable: list[Declaration] = field(default_factory=list)
    # What `verify --offline` says of each server.
    verified: list[tuple[Result, Project]] = field(default_factory=list)
    unchecked: list[UncheckedConfig] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def taken(self) -> list[Effective]:
        """List the declarations that clients consider here, each with the one that shadows it."""
        loaded = _in_reading_order([each for each, _ in self.owners.values()], self.folder)
        declarations = [*_with_users_switches(loaded, self.folder), *self.from_variable]
        found = effective(declarations, self.folder, repository_of(self.folder))
        return [each for each in found if each.declaration.source != OPENCODE_TEXT]


def gather_configs() -> Configs:
    """Read the project's configs and the user's. What cannot be read is a problem, and stops nothing else."""
    configs = Configs(Path.cwd())
    for user in (False, True):
        recheck = "mcplock verify --offline --user" if user else "mcplock verify --offline"
        try:
            project = Project.find(user=user)
            if not user:
                configs.folder = project.root
            _add(configs, project, recheck)
        except LockError:
            pass  # Each server that it is for says so.
        except McplockError as error:
            configs.problems += unreadable([error], recheck)
    return configs


def _add(configs: Configs, project: Project, recheck: str) -> None:
    configs.projects.append(project)
    for owner in (project, *project.above()):
        configs.problems += unreadable(owner.configs.problems, recheck)
        for each in owner.configs.declarations:
            shown = each.source if owner is project else Path(os.path.relpath(each.path, configs.folder)).as_posix()
            configs.owners[each.path, each.line, each.id] = each._replace(source=shown), owner
    configs.unchecked += dict.fromkeys((*project.unchecked_configs, *project.unchecked_towards(Path.cwd())))
    configs.warnings += project.unread_sources
    configs.from_variable += [each for each in project.rivals.declarations if each.source == OPENCODE_TEXT]
    if project.configs.files or project.lock:
        report = survey_with_unchecked(project, SurveyOptions(Purpose.VERIFY, offline=True))
        configs.problems += unreadable(report.problems, recheck)
        configs.verified += [(result, project) for result in report.results]


def _in_reading_order(declarations: list[Declaration], folder: Path) -> list[Declaration]:
    """Sort the declarations of each client that looks above the folder among themselves, as it reads them."""
    layers = [layer.folder / layer.pattern for client in LOOK_ABOVE for layer in project_layers(client, folder)]
    ordered = list(declarations)
    for client in LOOK_ABOVE:
        own = {index: each for index, each in enumerate(declarations) if each.client == client and each.path in layers}
        for index, each in zip(own, sorted(own.values(), key=lambda each: layers.index(each.path)), strict=True):
            ordered[index] = each
    return ordered


def _with_users_switches(declarations: list[Declaration], folder: Path) -> list[Declaration]:
    """Switch off the project's servers that the user has told their client not to start."""
    is_off = {client: client_of(client).off_for_user(folder) for client in {each.client for each in declarations}}
    return [
        each._replace(off="disabled") if each.scope == "project" and is_off[each.client](each) else each
        for each in declarations
    ]


class Inspector:
    """Gathers facts, and reads each lock, policy and config only once for that."""

    def __init__(self, configs: Configs) -> None:
        self._configs = configs
        self._lock_of, self._obstacles_in = cache(_read_lock), cache(_wrap_obstacles)
        self._held_to = cache(_with_guards_options)

    def facts_of(self, found: Effective) -> Facts:
        each = found.declaration
        owners = self._configs.owners
        written, owner = owners[each.path, each.line, each.id]
        if written.overrides:  # It is pinned and wrapped where its launch is declared.
            bases = (pair for pair in owners.values() if (pair[0].place, pair[0].id) == (each.inherits_from, each.id))
            written, owner = next(bases, (written, owner))
            with contextlib.suppress(McplockError):  # Its row reports settings that cannot be read.
                if not is_unlisted(owner.policy, written):
                    found = found._replace(declaration=each._replace(unlisted_guard=()))
        lock_path = lock_of_guard(each) if each.guarded else owner.lock_path
        project = self._held_to(owner, lock_path, "--strict" in each.guard_options, _declared_policy(each))
        self._configs.projects.append(project)
        lock = self._lock_of(project.lock_path, project.lock_name)
        bypassed = _bypassed(each.id, self._lock_of(owner.lock_path, owner.lock_name), lock)
        facts = self._judged(found, project, lock)._replace(bypassed=bypassed)
        if each.launch:  # A guard that is given another lock is not the guard that its own project requires.
            with contextlib.suppress(McplockError):
                facts = facts._replace(unmet_for_owner=lacking_guard(owner, [found.declaration]))
        if not each.guarded:
            facts = facts._replace(wrap_obstacle=self._obstacles_in(owner, written.path).get((written.line, each.id)))
        if facts.result.expectation.revoked or facts.result.expectation.needs_signature:
            facts = facts._replace(key_flags=key_flags(), signs_by_passkey="--key" not in sign_flags())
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
        facts = facts._replace(sandbox=sandbox_facts(project, result))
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
    return owner._replace(lock_path=lock, strict=strict, declared_policy=policy)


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
    return client == declaration.client or client in client_of(declaration.client).readers(declaration)


def _last_reading(state: ServerState, result: Result) -> tuple[Verdict, str] | None:
    for seen in state.readings()[-1:]:
        if seen.launch_digest in _digests(result.declarations) and state.last_pin().precedes(seen):
            launch_digest = seen.launch_digest and result.launch_digest
            return judge(result.expectation, seen.reading.surface, launch_digest, {}), seen.time
    return None


def _guard_is_found(declaration: Declaration) -> bool:
    program = declaration.guard_program
    return program is None or bool(shutil.which(LenientExpander(declaration, os.environ).expand(program, "command")))
