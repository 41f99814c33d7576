"""Gathers what each client would start here, at project and user level together. It starts nothing."""

import contextlib
import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from mcplock.admission.gaps import is_unlisted
from mcplock.admission.requirements import lacking_guard
from mcplock.admission.start import target_to_inspect
from mcplock.airlock.freeze import is_frozen
from mcplock.airlock.held_tools import held_tools
from mcplock.commands.airlock.held import enrolled_people, key_flags, open_requests, own_key
from mcplock.commands.doctor.diagnosis import Facts, GuardReport, Problem, Readiness, problems_of
from mcplock.commands.doctor.guard_faults import start_faults
from mcplock.commands.doctor.health import state_fault
from mcplock.commands.doctor.settings_in_force import SettingsFile, settings_in_force
from mcplock.commands.wrap.writing import Guarding, plan_rewrite
from mcplock.config.clients import claude_settings, gemini
from mcplock.config.clients.locations import LOOK_ABOVE, claude_folder, project_layers, repository_of, user_layers
from mcplock.config.clients.other_readers import readers_of
from mcplock.config.clients.precedence import Effective, effective
from mcplock.config.clients.unread import OPENCODE_TEXT
from mcplock.config.clients.variables import REFERENCE, LenientExpander
from mcplock.connect.identities import IDENTITIES
from mcplock.core.errors import LockError, McplockError
from mcplock.core.jsontext import as_object
from mcplock.core.launch import Declaration
from mcplock.core.lock import Lock
from mcplock.core.release import Release
from mcplock.core.result import Result, UncheckedConfig
from mcplock.core.verdict import Expectation, Verdict, judge
from mcplock.project import Project, lock_of_guard
from mcplock.releases import failed_starts
from mcplock.signing.enrolled import administrators_way, enrolled_signers
from mcplock.signing.own_keys import first_enrolment
from mcplock.store import guards
from mcplock.store.lockfile import read_lock
from mcplock.store.state import ServerState
from mcplock.survey.live import survey_with_unchecked
from mcplock.survey.options import SurveyOptions
from mcplock.survey.planning import plan
from mcplock.system.folders import POLICY_VARIABLE

if TYPE_CHECKING:
    from mcplock.airlock.queue import OpenRequest

_CLIENT_BY_NAME = {identity.name: key for key, identity in IDENTITIES.items()}


class Row(NamedTuple):
    facts: Facts
    problems: list[Problem]


class Diagnosis(NamedTuple):
    rows: list[Row]
    unchecked: list[UncheckedConfig]
    # Those that are about no one server.
    problems: list[Problem]
    # Places with servers that cannot be looked into from here, and an administrator's rules that are hollow.
    warnings: list[str]
    # Where `mcplock` is on this PATH.
    program: str | None
    frozen: bool = False
    # Of all this user's guards. One that waits is no problem.
    requests: Sequence["OpenRequest"] = ()
    settings: Sequence[SettingsFile] = ()
    # What `verify --strict --offline` fails and no row speaks of, each with the flags for its project.
    findings: Sequence[tuple[Result, Sequence[str]]] = ()

    @property
    def problem_count(self) -> int:
        others = len(self.problems) + len(self.unchecked) + len(self.findings)
        return others + sum(len(row.problems) for row in self.rows)


def diagnose() -> Diagnosis:
    """Whatever cannot be read is a problem to report, and stops nothing else."""
    problems: list[Problem] = []
    owners: dict[tuple[Path, int, str], tuple[Declaration, Project]] = {}
    unchecked: list[UncheckedConfig] = []
    warnings: list[str] = []
    from_variable: list[Declaration] = []
    projects: list[Project] = []
    verified: list[tuple[Result, Sequence[str]]] = []
    folder = Path.cwd()
    for user in (False, True):
        recheck = "mcplock verify --offline" + " --user" * user
        try:
            project = Project.find(user=user)
            folder = folder if user else project.root
            projects.append(project)
            for owner in (project, *project.above()):
                problems += [Problem("unreadable", each.message, recheck, each.hint) for each in owner.configs.problems]
                for each in owner.configs.declarations:
                    shown = each.source if owner is project else Path(os.path.relpath(each.path, folder)).as_posix()
                    # In the home folder, a file can be both the project's and the user's.
                    owners[each.path, each.line, each.id] = replace(each, source=shown), owner
            unchecked += dict.fromkeys((*project.unchecked_configs, *project.unchecked_towards(Path.cwd())))
            warnings += project.unread_sources
            from_variable += [each for each in project.rivals.declarations if each.source == OPENCODE_TEXT]
            if project.configs.files or project.lock:
                report = survey_with_unchecked(project, SurveyOptions(offline=True, enforces=True))
                problems += [Problem("unreadable", each.message, recheck, each.hint) for each in report.problems]
                verified += [(result, ["--user"] * user) for result in report.results]
        except LockError:
            pass  # Each server that it is for says so.
        except McplockError as error:
            problems.append(Problem("unreadable", error.message, recheck, error.hint))
    lock_of, obstacles_in, held_to = cache(_read_lock), cache(_wrap_obstacles), cache(_with_guards_options)
    declarations = _as_loaded([declaration for declaration, _ in owners.values()], folder)
    rows = []
    for found in effective([*declarations, *from_variable], folder, repository_of(folder)):
        each = found.declaration
        if each.source == OPENCODE_TEXT:
            continue
        written, owner = owners[each.path, each.line, each.id]
        if written.overrides:  # It is pinned and wrapped where its launch is declared.
            lower = (pair for pair in owners.values() if (pair[0].place, pair[0].id) == (each.inherits_from, each.id))
            written, owner = next(lower, (written, owner))
            with contextlib.suppress(McplockError):  # Its row reports settings that cannot be read.
                if not is_unlisted(owner.policy, written):
                    found = found._replace(declaration=replace(each, unlisted_guard=()))
        project = held_to(owner, *_guards_options(each, owner))
        flags = ["--user"] * owner.user + ["--config", str(written.path)] * bool(owner.named_configs)
        lock = lock_of(project.lock_path, project.lock_name)
        bypassed = _bypassed(each.id, lock_of(owner.lock_path, owner.lock_name), lock)
        projects.append(project)
        facts = _with_owners_rule(_facts(found, project, lock, declarations), owner)
        rewraps = bypassed or "unwrapped" in facts.unmet
        if owner.named_configs or (project.lock_path != owner.lock_path and not rewraps):
            flags += ["--lock", str((owner if rewraps else project).lock_path)]
        obstacle = None if each.guarded else obstacles_in(owner, written.path).get((written.line, each.id))
        facts = facts._replace(flags=flags, wrap_obstacle=obstacle, bypassed=bypassed)
        if facts.result.expectation.revoked or facts.result.expectation.needs_signature:
            facts = facts._replace(key_flags=key_flags())
        rows.append(Row(facts, problems_of(facts)))
    frozen, (requests, faults) = is_frozen(), open_requests()
    problems += [Problem("unreadable", each.message, "mcplock airlock list", each.hint) for each in faults]
    settings = settings_in_force(dict.fromkeys(projects), folder)
    problems += [Problem("unreadable", each.message, "mcplock verify --offline", each.hint) for each in settings.faults]
    problems += _signer_problems(rows, frozen=frozen, needs_signers=settings.needs_signers)
    if any(row.facts.starts and row.facts.declaration.guarded for row in rows) and (fault := state_fault()):
        problems.append(Problem("unusable-state", fault.message, "mcplock doctor", fault.hint))
    # Several steps may have met one fault.
    first = {each.message: each for each in reversed(problems)}
    problems = [first[message] for message in dict.fromkeys(each.message for each in problems)]
    warnings += settings.warnings
    findings = [(result, flags) for result, flags in verified if _is_missed(result, rows)]
    program = shutil.which("mcplock")
    return Diagnosis(rows, unchecked, problems, warnings, program, frozen, requests, settings.files, findings)


def _is_missed(result: Result, rows: Sequence[Row]) -> bool:
    """Whether `verify` has something against an entry that no client starts, such as one that loosens another."""
    if result.verdict.outcome == "pass":
        return False
    if not result.declarations or result.verdict.reason == "unchecked-override":
        return True
    is_said = any(row.problems for row in rows if row.facts.declaration.id == result.server)
    return result.verdict.reason == "shadowed" and not is_said


def _as_loaded(declarations: list[Declaration], folder: Path) -> list[Declaration]:
    """In the order in which their clients read them, and off if the user has told Claude Code or Gemini CLI so."""
    layers = [layer.folder / layer.pattern for client in LOOK_ABOVE for layer in project_layers(client, folder)]
    places = [index for index, each in enumerate(declarations) if each.path in layers]
    ordered = list(declarations)
    for client in LOOK_ABOVE:
        own = [index for index in places if declarations[index].client == client]
        for index, source in zip(own, sorted(own, key=lambda at: layers.index(declarations[at].path)), strict=True):
            ordered[index] = declarations[source]
    state = user_layers("claude-code")[0]
    sections = as_object(claude_settings.read_settings(state.folder / state.pattern).get("projects"))
    section = as_object(sections.get(str(repository_of(folder))))
    off = claude_settings.off_for_user(claude_folder() / "settings.json", section)
    return [
        replace(each, off="disabled")
        if ((each.client, each.scope) == ("claude-code", "project") and each.id in off)
        or ((each.client, each.scope) == ("gemini", "project") and gemini.is_off_for_user(each.id, each.workspace))
        else each
        for each in ordered
    ]


def _signer_problems(rows: Sequence[Row], *, frozen: bool, needs_signers: bool) -> Iterator[Problem]:
    needs = max((number for row in rows if row.facts.starts for number in row.facts.held.needs.values()), default=0)
    enrolled: int | None = None
    try:
        enrolled = enrolled_people() if needs or frozen or needs_signers else None
    except McplockError as error:
        yield Problem("unreadable", error.message, "mcplock signers list", error.hint)
    key = f" --key {own_key()}" if enrolled else ""
    if frozen:
        message = "calls are frozen, so guards refuse each one that may change something"
        yield Problem("frozen", message, f"mcplock freeze --undo{key}", "lift it only if the cause is gone")
    if enrolled is None:
        return
    hint: str | None
    if needs and not enrolled:
        message = "held calls are refused, since nobody is enrolled to approve them"
        command, hint = first_enrolment(), "or enrol a passkey in `mcplock station`"
    elif enrolled < needs:
        message = "calls under `dual-control` are refused, since only one person is enrolled"
        command, hint = f"mcplock signers add NAME KEY.pub{key}", "with another person's key"
    elif any("unsigned" in row.facts.unmet for row in rows) and not enrolled_signers():
        message, command, hint = "no signature on a pin counts, since nobody is enrolled", first_enrolment(), None
    else:
        return
    if way := administrators_way():
        command, hint = "mcplock signers list", way
    yield Problem("too-few-signers", message, command, hint)


def _read_lock(path: Path, shown: str) -> Lock | McplockError:
    try:
        return read_lock(path, shown) or {}
    except McplockError as error:
        return error


def _wrap_obstacles(project: Project, path: Path) -> dict[tuple[int, str], McplockError]:
    """By line and id."""
    file = next(each for each in project.configs.files if each.path == path)
    try:
        return {(each.line, each.id): why for each, why in plan_rewrite(project, file, (), Guarding({})).left}
    except McplockError:
        return {}


def _guards_options(declaration: Declaration, owner: Project) -> tuple[Path, bool, Path | None]:
    """The lock, the posture and the policy that count are those that its guard is given."""
    lock = lock_of_guard(declaration) if declaration.guarded else owner.lock_path
    return lock, "--strict" in declaration.guard_options, _declared_policy(declaration)


def _with_guards_options(owner: Project, lock: Path, strict: bool, policy: Path | None) -> Project:
    if (lock, strict, policy) == (owner.lock_path, False, None):
        return owner
    return replace(owner, lock_path=lock, strict=strict, declared_policy=policy)


def _declared_policy(declaration: Declaration) -> Path | None:
    written = declaration.launch.env.get(POLICY_VARIABLE) if declaration.launch and declaration.guarded else None
    named = written and LenientExpander(declaration, os.environ).expand(written, "env")
    if not named or REFERENCE.search(named):
        return None
    return Path(os.path.normpath(declaration.workspace / os.path.expanduser(named)))


def _with_owners_rule(facts: Facts, owner: Project) -> Facts:
    """A guard that is given another lock is not the guard that its own project requires."""
    with contextlib.suppress(McplockError):
        if facts.declaration.launch:
            return facts._replace(unmet_for_owner=lacking_guard(owner, [facts.declaration]))
    return facts


def _facts(found: Effective, project: Project, lock: Lock | McplockError, everything: Sequence[Declaration]) -> Facts:
    declaration = found.declaration
    try:
        if isinstance(lock, McplockError):
            raise lock
        (result, _), *_ = plan(project, [declaration], SurveyOptions(offline=True))
        state = ServerState(project.lock_path, declaration.id)
        running = [each for each in guards.running(state) if _may_be_from(each.client, declaration)]
        failed = [each for each in guards.failures(state) if _may_be_from(each.client, declaration)]
        last_reading = _last_reading(state, result)
    except McplockError as error:
        unread = Result(declaration.id, Expectation(), judge(Expectation(), "unreadable"), error=error)
        return Facts(declaration, unread, shadowed_by=found.shadowed_by)
    held = held_tools(project.policy, result, flag="--airlock" in declaration.guard_options)
    if not declaration.guarded or found.shadowed_by or declaration.off == "disabled":
        held = held._replace(needs={})
    own = _reports(running, declaration)
    facts = Facts(declaration, result, (), found.shadowed_by, _guard_is_found(declaration), own, last_reading, held)
    if not (facts.starts and declaration.launch):
        return facts
    if declaration.guarded:
        declared = _digests([each for each in everything if each.id == declaration.id])
        facts = facts._replace(
            failed_guard=next(iter(_reports(failed, declaration)), None),
            has_stale_guard=any(each.launch_digest not in declared for each in running),
            start_faults=start_faults(declaration, project, has_release=result.release is not None),
        )
    return _with_release(facts, project, state)


def _reports(statuses: Sequence[guards.GuardStatus], declaration: Declaration) -> list[GuardReport]:
    own = (each for each in statuses if each.launch_digest in _digests([declaration]))
    return [GuardReport(each.outcome, each.reason, each.cause, each.time) for each in own]


def _digests(declarations: Sequence[Declaration]) -> set[str | None]:
    """A guard that does not know its launch may be any one's."""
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
    """A client that we do not know by name could have read any config."""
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
    return (
        program is None or shutil.which(LenientExpander(declaration, os.environ).expand(program, "command")) is not None
    )
