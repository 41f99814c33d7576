"""What `init` and `add` share: planning servers with their releases and guards, reading them, and writing it all."""

import json
from collections.abc import Collection, Sequence
from typing import NamedTuple

from mcplock.admission.gaps import is_unlisted
from mcplock.admission.recording import record
from mcplock.admission.unapproved import fetches
from mcplock.audit import writer
from mcplock.commands.common import confirm, show_diagnostics, survey_options
from mcplock.commands.diff.command import review_lines
from mcplock.commands.diff.reviews import since_review
from mcplock.commands.options import LoggedOptions, filled, option, switch
from mcplock.commands.pin.writing import configured_launches, planned_pins, with_following_edits, write_pins
from mcplock.commands.prose import Layout
from mcplock.commands.release_options import ResolveOptions, releases_of
from mcplock.commands.sandbox.tables import with_required_tables
from mcplock.commands.wrap.writing import Guarding, plan_rewrite
from mcplock.core.errors import ConfigError
from mcplock.core.launch import Declaration
from mcplock.core.pinning import PinOptions, PinResult
from mcplock.core.policy import Requirement
from mcplock.core.result import Planned, Report, Result
from mcplock.project import Project
from mcplock.report.terminal import stdout
from mcplock.survey.ids import renames, with_settings_renamed
from mcplock.survey.live import survey_planned
from mcplock.survey.options import Consent, Purpose, SurveyOptions
from mcplock.survey.planning import plan

APPROVED = Consent(unconfined=True)


class WriteOptions:
    yes: bool = switch("--yes", "Go ahead without asking.")
    dry_run: bool = switch("--dry-run", "Show what would change, and write nothing.")


class AdoptOptions(LoggedOptions, WriteOptions):
    allow_scripts: list[str] | None = option(
        "--allow-scripts", "Let this package's install script run. Repeatable.", "PACKAGE"
    )
    as_of: str | None = option("--as-of", "Resolve releases as they stood on this day, such as 2026-03-01.", "DATE")


class Obstacle(NamedTuple):
    """Why a server must do without a protection."""

    server: str
    lacks: Requirement
    why: str

    @property
    def message(self) -> str:
        return f"cannot be {'wrapped' if self.lacks == 'guard' else 'locked'}: {self.why}"


class Adoption(NamedTuple):
    project: Project
    options: AdoptOptions
    survey: SurveyOptions
    # Only of the servers that are not yet pinned, locked and wrapped as far as they can be, unless they were named.
    plans: Sequence[Planned]
    obstacles: Sequence[Obstacle]
    # The servers whose widening a person has accepted.
    may_widen: Collection[str] = ()

    @property
    def unread(self) -> Report:
        return Report(tuple(sorted((result for result, _ in self.plans), key=lambda result: result.server)))

    def read(self, consent: Consent, expect: str | None = None) -> Report:
        ids = list(self.unread.by_server())
        survey = self.survey._replace(ids=ids, consent=consent, expect=expect, may_widen=bool(self.may_widen))
        if not ids:
            return Report()
        report = survey_planned(with_settings_renamed(self.project, renames(self.project), ids), self.plans, survey)
        show_diagnostics(report)
        return report

    def read_after(self, shown: Report) -> tuple[Report, set[str]]:
        """Read the servers as approved, and ask again about each that differs from what a person was shown.

        Also returns those that were then declined.
        """
        if not any(row.trial or row.withheld for row in shown.results):
            return shown, set()
        report, declined = self.read(APPROVED), set()
        for review in since_review(report, shown):
            stdout().show(review_lines(review, report, Layout(stdout().width)))
            if not confirm(f"Pin {review.result.server} with this difference?"):
                declined.add(review.result.server)
        return report, declined

    def planned(self, report: Report, declined: Collection[str] = ()) -> PinResult:
        return planned_pins(self.project, report, self._pin_options(declined))

    def wrapping(self, servers: Collection[str]) -> Project:
        """Draft the configs in which these servers are wrapped."""
        project = self.project
        for guarding, ids in _by_guarding(self.project, servers):
            for file in self.project.configs.files:
                rewrite = plan_rewrite(project, file, ids, guarding)
                project = project.edited(rewrite.draft, rewrite.after)
        return project

    def write(
        self, edited: Project, report: Report, declined: Collection[str], command: str
    ) -> tuple[PinResult, Project]:
        """Write the drafts and the pins together. Also returns the project with every draft that was written."""
        log = self.options.audit_log
        if log:
            writer.write([], log, edited.folder)  # An approval that cannot be logged as asked is not made.
        edited = with_following_edits(edited, self.planned(report, declined))
        outcome = write_pins(edited, report, self._pin_options(declined), even_empty=True)
        return outcome._replace(report=record(edited, outcome.report._replace(warnings=()), command, log)), edited

    def _pin_options(self, declined: Collection[str]) -> PinOptions:
        launches = configured_launches(self.project)
        return PinOptions(self.may_widen, declined, launches=launches, all_configs=not self.project.named_configs)


def planned_adoption(project: Project, options: AdoptOptions, ids: Sequence[str] = ()) -> Adoption:
    """Work out each server's release and guard. No server's code is run."""
    if project.configs.problems:
        raise project.configs.problems[0]
    # A draft of the user's own settings would not be read. A renamed server brings its table along.
    if project.policy.required_by("sandbox") and not project.user:
        project = with_required_tables(with_settings_renamed(project, renames(project), ids), ids)
    to_wrap, obstacles = _wrappable(project, ids)
    local = {each.id for each in project.configs.declarations if each.launch and not each.launch.remote}
    wanted = {each for each in local if not project.policy.declines_release(each)} - {each.server for each in obstacles}
    reading = filled(ResolveOptions, {**vars(options), "ids": ids})
    survey = survey_options(reading, Purpose.PIN)
    releases = releases_of(reading, survey.releases)._replace(wanted=wanted, for_new_launches=False)
    survey = survey._replace(
        releases=releases, keep_texts=True, takes_placeholders=True, consent=survey.consent._replace(yes=options.yes)
    )
    renamed = with_settings_renamed(project, renames(project), ids)
    plans = plan(renamed, project.configs.declarations, survey)
    obstacles += _without_release(project, plans, obstacles)
    at_issue = {*ids, *to_wrap, *(result.server for result, _ in plans if _is_unfinished(result))}
    plans = [_unless_required(renamed, item, obstacles) for item in plans]
    at_issue |= {result.server for result, _ in plans if result.error and not result.set_aside}
    return Adoption(project, options, survey, [item for item in plans if item.result.server in at_issue], obstacles)


def _is_unfinished(result: Result) -> bool:
    return not result.set_aside and (
        not result.is_approved
        or bool(result.renamed_from or result.expectation.denial or result.expectation.grant_changes)
    )


def _by_guarding(project: Project, servers: Collection[str]) -> list[tuple[Guarding, list[str]]]:
    """Group servers by how a new guard of theirs is to run: as their other guards do, or else as everyone's."""
    guarded = [each for each in project.configs.declarations if each.guarded and each.id in (project.lock or ())]
    everyones = _shared_by(project, guarded)
    groups: dict[tuple[tuple[str, ...], tuple[str, ...]], list[str]] = {}
    for server in servers:
        own = [each for each in guarded if each.id == server]
        groups.setdefault(_shared_by(project, own) if own else everyones, []).append(server)
    return [(Guarding(dict.fromkeys(flags, True), program), ids) for (flags, program), ids in groups.items()]


def _shared_by(project: Project, guarded: Sequence[Declaration]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Give the switches that all these guards have, and their command if it is one that is listed."""
    if not guarded:
        return (), ()
    flags = tuple(flag for flag in ("--strict", "--airlock") if all(flag in each.guard_options for each in guarded))
    is_shared = len({each.unlisted_guard for each in guarded}) == 1 and not is_unlisted(project.policy, guarded[0])
    return flags, guarded[0].unlisted_guard if is_shared else ()


def _wrappable(project: Project, ids: Sequence[str]) -> tuple[set[str], list[Obstacle]]:
    """Find the servers in use that `wrap` would edit, and why it would leave others alone."""
    to_wrap, obstacles = set(), []
    in_use = {(each.place, each.id) for each in project.configs.declarations if each.launch and not each.off}
    for guarding, servers in _by_guarding(project, ids or sorted(project.configs.ids)):
        for file in project.configs.files:
            rewrite = plan_rewrite(project, file, servers, guarding)
            to_wrap |= {each.id for each in rewrite.changed if (each.place, each.id) in in_use}
            left = ((each, why) for each, why in rewrite.left if (each.place, each.id) in in_use)
            obstacles += [Obstacle(each.id, "guard", why.message) for each, why in left]
    return to_wrap, obstacles


def _without_release(project: Project, plans: Sequence[Planned], unwrappable: Sequence[Obstacle]) -> list[Obstacle]:
    """Find the packages that get no release."""
    found = {}
    for result, _ in plans:
        launch = result.declarations[0].launch
        if not result.is_in_use or result.release or launch is None or launch.remote:
            continue
        if any(each.server == result.server for each in unwrappable):
            found[result.server] = "only a guard can start a locked release"
        elif project.policy.declines_release(result.server) and fetches(launch.words):
            found[result.server] = "its settings say `release = false`"
        elif result.release_use and result.release_use.why_none and fetches(launch.words):
            found[result.server] = result.secrets.mask(result.release_use.why_none)
    return [Obstacle(server, "release", why) for server, why in found.items()]


def _unless_required(project: Project, item: Planned, obstacles: Sequence[Obstacle]) -> Planned:
    """Fail a server that would lack what the settings require. Only a person may loosen those."""
    result = item.result
    own = [each for each in obstacles if each.server == result.server]
    for obstacle in own if result.is_in_use else ():
        launch = result.declarations[0].launch
        is_package = launch is not None and fetches(launch.words)
        settings = project.policy.required_by(obstacle.lacks, result.server)
        if settings is None or (obstacle.lacks == "release" and not is_package):
            continue
        remedy = "declare it in a way that can be, or have the policy changed"
        if settings.layer == "project":
            lines = ", ".join(f"`{key} = {json.dumps(value)}`" for key, value in exemption(own).items())
            remedy = f"to let it do without, put {lines} under `[servers.{result.server}]` in {settings.source}"
        cause = f"it {obstacle.message}, and `require` in {settings.source} has `{obstacle.lacks}`"
        return Planned(result.failing(ConfigError(cause, remedy)))
    return item


def exemption(obstacles: Sequence[Obstacle]) -> dict[str, object]:
    """Give the settings under which a server passes in spite of its obstacles."""
    lacks = sorted({each.lacks for each in obstacles})
    return {"require-exempt": lacks, **({"release": False} if "release" in lacks else {})}
