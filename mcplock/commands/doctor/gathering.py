"""Gathers what each client would start here, at project and user level together. It starts nothing."""

import contextlib
import os
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from mcplock.airlock.freeze import freeze_in_force, is_frozen
from mcplock.commands.airlock.held import enrolled_people, key_flags, open_requests, unattended_warnings
from mcplock.commands.doctor.diagnosis import Facts, Problem, problems_of, unreadable
from mcplock.commands.doctor.facts import Inspector, gather_configs
from mcplock.commands.doctor.rules_in_force import Rule, rests_on_signers, rules_of
from mcplock.commands.doctor.starting import state_fault
from mcplock.config.settings import administrator_settings, user_settings
from mcplock.core.errors import McplockError
from mcplock.core.policy import Layer, Settings
from mcplock.core.result import Report, Result, UncheckedConfig
from mcplock.project import Project
from mcplock.report import wording
from mcplock.report.reasons import REASONS
from mcplock.report.steps import next_steps
from mcplock.signing.enrolled import administrators_way, enrolled_signers, signers_file
from mcplock.signing.own_keys import first_enrolment
from mcplock.survey.ids import renames

if TYPE_CHECKING:
    from mcplock.airlock.queue import OpenRequest


class SettingsFile(NamedTuple):
    layer: Layer
    shown: str
    rules: list[Rule]


class Diagnosis(NamedTuple):
    rows: list[Facts]
    unchecked: list[UncheckedConfig]
    # Those that no row speaks of.
    problems: list[Problem]
    # Places with servers that cannot be looked into from here, and an administrator's rules that are hollow.
    warnings: list[str]
    # Where `mcplock` is on this PATH.
    program: str | None
    frozen: bool
    # Of all this user's guards. One that waits is no problem.
    requests: Sequence["OpenRequest"]
    settings: Sequence[SettingsFile]
    # The project's top, or else the working folder.
    folder: Path


def diagnose() -> Diagnosis:
    """Examine each declaration, then the machine. What cannot be read is a problem, and stops nothing else."""
    configs = gather_configs()
    found = map(Inspector(configs).facts_of, configs.taken())
    rows = [facts._replace(problems=problems_of(facts)) for facts in found]
    frozen = is_frozen()
    requests, queue_faults = open_requests()
    admins, others, faults = _read_settings(dict.fromkeys(configs.projects), configs.folder)
    files = {
        (each.layer, each.source): SettingsFile(each.layer, each.source, rules)
        for each in (*admins, *others)
        if (rules := rules_of(each, admins))
    }
    needs_signers = any(each.signers or "signature" in each.require for each in (*admins, *others))
    met = [
        *configs.problems,
        *unreadable(queue_faults, "mcplock airlock list"),
        *unreadable(faults, "mcplock verify --offline"),
        *_signer_problems(rows, frozen=frozen, needs_signers=needs_signers),
    ]
    if any(row.starts and row.declaration.guarded for row in rows) and (fault := state_fault()):
        met.append(Problem("unusable-state", fault.message, "mcplock doctor", fault.hint))
    by_message: dict[str, Problem] = {}
    for problem in met:  # Several steps may have met one fault.
        by_message.setdefault(problem.message, problem)
    missed = [_as_verify_says(result, project) for result, project in configs.verified if _is_missed(result, rows)]
    problems = [*by_message.values(), *missed, *map(_of_unchecked, configs.unchecked)]
    warnings, program = [*configs.warnings, *dict.fromkeys(_hollow_rules(admins))], shutil.which("mcplock")
    warnings += unattended_warnings()
    settings = list(files.values())
    return Diagnosis(rows, configs.unchecked, problems, warnings, program, frozen, requests, settings, configs.folder)


def _is_missed(result: Result, rows: Sequence[Facts]) -> bool:
    """Whether `verify` has something against an entry that no client starts, such as one that loosens another."""
    if result.verdict.outcome == "pass":
        return False
    rank = REASONS[result.verdict.reason].in_doctor
    if rank == "always" or not result.declarations:
        return True
    return rank == "if-alone" and not any(row.problems for row in rows if row.declaration.id == result.server)


def _as_verify_says(result: Result, project: Project) -> Problem:
    invocation = wording.Invocation("", ["--user"] if project.user else [])
    hints = next_steps(Report((result,)), invocation)
    if new := [new for new, old in renames(project).items() if old == result.server]:
        hints = [f"it is now called {new[0]}; `{invocation.command('add', new[:1])}` carries its pin over"]
    message, command = f"{result.server} {wording.headline(result)}", invocation.command("verify", (), "--offline")
    return Problem(result.verdict.reason, message, command, hints[0] if hints else None)


def _of_unchecked(config: UncheckedConfig) -> Problem:
    command = wording.command_line("trust", (), ["--config", config.shown, "--offline"])
    return Problem("unchecked", wording.unchecked_headline(config), command, wording.UNCHECKED_REMEDY)


def _signer_problems(rows: Sequence[Facts], *, frozen: bool, needs_signers: bool) -> Iterator[Problem]:
    needs = max((number for row in rows if row.starts for number in row.held.needs.values()), default=0)
    enrolled: int | None = None
    try:
        enrolled = enrolled_people() if needs or frozen or needs_signers else None
    except McplockError as error:
        yield from unreadable([error], "mcplock signers list")
    key = key_flags() if enrolled else ""
    if frozen:
        which = "each one that may change something" if freeze_in_force() == "writes" else "every one"
        message = f"calls are frozen, so guards refuse {which}"
        yield Problem("frozen", message, f"mcplock freeze --undo{key}", "lift it only if the cause is gone")
    if enrolled is not None:
        yield from _too_few_signers(rows, enrolled, needs, key)


def _too_few_signers(rows: Sequence[Facts], enrolled: int, needs: int, key: str) -> Iterator[Problem]:
    hint: str | None
    if needs and not enrolled:
        message = "held calls are refused, since nobody is enrolled to approve them"
        command, hint = first_enrolment(), "or enrol a passkey in `mcplock station`"
    elif enrolled < needs:
        message = "calls under `dual-control` are refused, since only one person is enrolled"
        command, hint = f"mcplock signers add NAME KEY.pub{key}", "with another person's key"
    elif any("unsigned" in row.unmet for row in rows) and not enrolled_signers():
        message, command, hint = "no signature on a pin counts, since nobody is enrolled", first_enrolment(), None
    else:
        return
    if way := administrators_way():
        command, hint = "mcplock signers list", way
    yield Problem("too-few-signers", message, command, hint)


def _read_settings(
    projects: Iterable[Project], folder: Path
) -> tuple[list[Settings], list[Settings], list[McplockError]]:
    """Read the administrators' settings and the others, shown from `folder`. A fault in one layer hides no other."""
    admins: list[Settings] = []
    others: list[Settings] = []
    faults = []
    try:
        admins += administrator_settings()
    except McplockError as fault:
        faults.append(fault)
    try:
        user, further = user_settings()
        others += [user, *further]
    except McplockError as fault:
        faults.append(fault)
    for project in projects:
        with contextlib.suppress(McplockError):  # It is reported with the project's configs or servers.
            settings, place = project.own_settings
            others.append(settings._replace(source=Path(os.path.relpath(place / settings.source, folder)).as_posix()))
            admins += [each for each in project.policy.admins if each not in admins]
    return admins, others, faults


def _hollow_rules(admins: Sequence[Settings]) -> Iterator[str]:
    for each in admins:
        if not any(other.signers for other in admins) and (rules := " and ".join(rests_on_signers(each))):
            yield (
                f"{each.source} {rules}, but no administrator's file sets `signers`, "
                f"so any program of yours can enrol a key in {signers_file()}"
            )
        for path in (Path(name) for name in (each.source, each.signers) if name):
            if weak := _weak_point(path):
                through = "" if weak == path else f", through {weak}"
                yield f"any program of yours can change {path}{through}; only an administrator should be able to"


def _weak_point(path: Path) -> Path | None:
    """Find the file, or a folder above it, that this user can change. None for root, who can change anything."""
    if sys.platform == "win32":
        import ctypes

        # `os.access` knows nothing of access control lists, and a folder cannot be tried without writing to it.
        with contextlib.suppress(OSError):
            if not ctypes.windll.shell32.IsUserAnAdmin():
                os.close(os.open(path, os.O_WRONLY))
                return path
        return None
    user = os.geteuid()
    for each in (Path(os.path.realpath(path)), path) if user else ():
        for place, inside in zip((each, *each.parents), (None, each, *each.parents), strict=False):
            with contextlib.suppress(OSError):
                found = place.stat()
                # In a sticky folder, such as /tmp, only its owner can replace an entry.
                is_kept = inside and found.st_mode & stat.S_ISVTX and inside.lstat().st_uid != user
                is_ours = found.st_uid == user and not os.statvfs(place).f_flag & os.ST_RDONLY
                if is_ours or (os.access(place, os.W_OK) and not is_kept):
                    return place
    return None
