"""Reports from stored readings: what guards last saw, and what a trial listed."""

import contextlib
from collections.abc import Sequence

from mcplock.admission.decision import expectation_for
from mcplock.admission.recording import reading_to_review
from mcplock.admission.unapproved import could_be_locked, fetches
from mcplock.core.errors import SERVER_ID, McplockError, StoreError, UsageError
from mcplock.core.jsontext import JsonObject
from mcplock.core.lock import Variant
from mcplock.core.result import Report, Result
from mcplock.core.surface import Reading
from mcplock.core.verdict import judge
from mcplock.project import Project
from mcplock.store import state
from mcplock.store.lockfile import variant_from, variant_table
from mcplock.store.state import LastReading
from mcplock.survey.options import Purpose, SurveyOptions
from mcplock.survey.planning import plan
from mcplock.survey.reading import judged

_STALE = "a guard last read it under a launch that its config no longer has"
_NO_RELEASE = "its package is new to the lock, and what a guard saw shows no release to lock"
_RECONNECT = f"reconnect it in your client; to review it as it is now, run `mcplock diff {SERVER_ID}`"
_TRIALS = "trials"


def survey_seen(project: Project, options: SurveyOptions) -> Report:
    """Judges what guards last saw against the lock as it is now. Nothing is started."""
    results, warnings = [], []
    for server in sorted(set(options.ids or project.configs.ids | set(project.lock or ())) - set(options.skip)):
        rows = as_admitted(project, server, options)
        seen = reading_to_review(project, server, rows[0].expectation)
        if seen is None and options.ids:
            raise UsageError(f"no guard has read `{server}` with this lock", "leave out --seen to read it now")
        if seen is None:
            continue
        if options.purpose is Purpose.PIN and options.releases.for_new_launches and any(map(needs_release, rows)):
            results.append(rows[0].failing(McplockError(_NO_RELEASE, f"review it with `mcplock diff {SERVER_ID}`")))
        elif result := _as_seen(rows, seen):
            results.append(result)
        elif options.ids:
            results.append(rows[0].failing(McplockError(_STALE, _RECONNECT)))
        else:
            warnings.append(f"{server}: {_STALE}; reconnect it in your client")
    if not results and not warnings:
        raise UsageError("no guard has read a server with this lock", "leave out --seen to read the servers now")
    return Report(tuple(results), warnings=tuple(warnings))


def as_admitted(project: Project, server: str, options: SurveyOptions) -> list[Result]:
    """Gives a result for each launch of a server, unread. An id that no config names has one, with no launch."""
    releases = options.releases._replace(resolves=False)
    offline = options._replace(ids=[server], skip=(), offline=True, releases=releases)
    if plans := plan(project, project.configs.declarations, offline):
        return [result for result, _ in plans]
    expectation = expectation_for(project, server)
    return [Result(server, expectation, judge(expectation, "not-read"))]


def row_for(rows: Sequence[Result], launch_digest: str | None) -> Result | None:
    """The result for the launch that a guard ran. Where that is not known, a denied one goes first."""
    for row in sorted(rows, key=lambda row: (row.set_aside, row.expectation.denial is None)):
        launch = row.declarations[0].launch if row.declarations else None
        if launch_digest is None or launch is None or launch_digest in launch.digests:
            return row
    return None


def needs_release(result: Result) -> bool:
    """Whether it starts a package that is new to the lock, and that `pin` would lock."""
    launch = result.declarations[0].launch if result.declarations else None
    if launch is None or launch.remote or result.is_listed or result.release or not result.is_in_use:
        return False
    return fetches(launch.words) and could_be_locked(result.declarations[0])


def _as_seen(rows: Sequence[Result], seen: LastReading) -> Result | None:
    """Judges a guard's reading as one of the server's launches.

    None if no config has that launch any more, and the lock does not list it: pinning it would undo a change.
    """
    row = row_for(rows, seen.launch_digest)
    launch_digest = seen.launch_digest and row and row.launch_digest
    if row is None:
        row = rows[0]
        if not (row.expectation.denial or row.expectation.lists(seen.launch_digest)):
            return None
    if row.error or row.expectation.denial:
        return row
    # What a guard saw shows neither a launch nor a release, so none is carried along for `pin` to approve.
    result = row._replace(launch_digest=launch_digest or seen.launch_digest, declarations=(), notes=())
    return judged(result, seen.reading._replace(notes=(f"as a guard saw it at {seen.time}",)))


def keep_trials(project: Project, report: Report) -> None:
    """Saves what each trial listed, for `pin --expect` to show how the real listing differs. It can do without."""
    for server, rows in report.by_server().items():
        if forms := [variant_table(row.as_variant()) for row in rows if row.trial and row.reading]:
            with contextlib.suppress(StoreError):
                state.save(state.ServerState(project.lock_path, server).file(_TRIALS), {"forms": forms})


def as_tried(project: Project, report: Report) -> Report:
    """The report, with what the last trial of each unapproved launch listed in place of what it lists now."""

    def decode(document: JsonObject) -> list[Variant]:
        return [variant_from(form, ()) for form in document["forms"]]

    def tried(result: Result) -> Result:
        if result.reading and not result.is_approved:
            with contextlib.suppress(StoreError):
                for form in state.load(state.ServerState(project.lock_path, result.server).file(_TRIALS), decode) or ():
                    if result.launch_digest in form.launches:
                        return result._replace(reading=Reading(form.surface, {}))
        return result

    return report._replace(results=tuple(map(tried, report.results)))
