"""Gathers what a review compares: servers against the lock, or an earlier lock against this one."""

import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from mcplock.admission.recording import record
from mcplock.core.changes import compare
from mcplock.core.errors import LockError
from mcplock.core.lock import Lock, ServerPin, Variant
from mcplock.core.masking import Secrets
from mcplock.core.release import ReleaseUse
from mcplock.core.result import Report, Result, Withheld
from mcplock.core.surface import Reading
from mcplock.core.verdict import Expectation, Verdict, judge
from mcplock.project import Project
from mcplock.releases.options import ReleaseOptions
from mcplock.report.edits import NOTHING, Review, Texts, review
from mcplock.report.pin_commands import PinCommand, approvals, not_yet_shown, to_approve
from mcplock.store.git import Revision
from mcplock.store.lockfile import parse_lock
from mcplock.store.textcache import TextCache
from mcplock.survey.live import survey
from mcplock.survey.options import SurveyOptions
from mcplock.survey.planning import plan
from mcplock.survey.reading import read_planned
from mcplock.survey.seen import as_admitted, needs_release, survey_seen
from mcplock.survey.starting import startable
from mcplock.survey.trials import as_tried, keep_trials
from mcplock.system.files import decode_text

_NO_RELEASE_SEEN = Withheld("its package is new to the lock, and what a guard saw shows no release to lock", "--yes")


class DiffOptions(NamedTuple):
    base: str | None
    run_base: bool
    seen: bool
    audit_log: Path | None


def reviews_of(project: Project, request: SurveyOptions, options: DiffOptions) -> tuple[Report, list[Review]]:
    revision = (
        Revision.find(options.base or "HEAD", project.lock_path.parent) if options.base or options.run_base else None
    )
    old = lock_at(revision, project) if revision and options.base else None
    new = project.lock or {}
    present = [
        server for server in request.ids if server not in (old or ()) or server in new or server in project.configs.ids
    ]
    if request.ids and not present:
        report = Report()
    else:
        report = (survey_seen if options.seen else survey)(project, replace(request, ids=present))
    report = record(project, report, "diff", options.audit_log)
    keep_trials(project, report)

    moves = moved_releases(revision, project, old, new, request.ids) if revision and old is not None else {}

    def reviews(*more: Result) -> list[Review]:
        texts = texts_of(*report.results, *more)
        live = list(against_lock(report, texts))
        if old is None:
            return live
        # Where a server no longer matches the working lock, the lock's diff alone would mislead.
        between = between_locks(old, new, report, request.ids, options.base or "", texts, moves)
        return [*between, *(each for each in live if each.result.verdict.outcome != "pass")]

    found = reviews()
    wanted: dict[str, set[str]] = {}
    for each in found:
        wanted.setdefault(each.result.renamed_from or each.result.server, set()).update(each.wanted)
    if not (revision and options.run_base and any(wanted.values())):
        return report, found
    earlier = read_as_at(revision, project, request, wanted)
    found = reviews(*earlier)
    lacking = {each.result.server for each in found if each.wanted}
    reasons = {row.server: _why_no_text(row) for row in earlier}
    warnings = [
        f"{server} as {revision.name} configured it: {reasons[server]}" for server in sorted(lacking & reasons.keys())
    ]
    return replace(report, warnings=(*report.warnings, *warnings)), found


def approvals_of_seen(project: Project, request: SurveyOptions, seen: Report) -> tuple[list[PinCommand], list[Review]]:
    """The commands that approve what guards saw, and reviews of anything more that they would pin.

    Only a fresh reading can tell an upgraded server from one that offers this client something of its own.
    """
    rows = {row.server: row for row in to_approve(seen)}
    fresh = Report()
    if not request.offline and (ids := [server for server in rows if server in project.configs.ids]):
        fresh = survey(project, replace(request, ids=ids, skip=()))
    failing = [
        row
        for results in fresh.fully_read().values()
        if any(row.verdict.reason != "matched" or row.renamed_from for row in results)
        for row in results
    ]
    texts = texts_of(*failing)
    more = list(against_lock(Report(tuple(row for row in failing if row.expectation.is_unsigned)), texts))
    for row in (row for row in failing if not row.expectation.is_unsigned):
        changes = not_yet_shown(row, rows[row.server])
        if changes or row.verdict.new_launch or (row.release_use and row.release_use.moved):
            more.append(review(row, changes, texts, "as it is read now, beyond what the guard saw"))
    unread = [row for row in fresh.results if row.withheld]
    if request.offline and project.has_releases:
        new = (row for server in rows for row in as_admitted(project, server, request) if needs_release(row))
        unread = [row._replace(withheld=_NO_RELEASE_SEEN) for row in new]
        seen = replace(seen, results=tuple(row for row in seen.results if all(row.server != u.server for u in unread)))
    covered = tuple(row for row in seen.results if _can_be_pinned(row, fresh.by_server().get(row.server, [])))
    return approvals(replace(seen, results=covered), Report(tuple(failing))), [*more, *map(Review, unread)]


def _can_be_pinned(seen: Result, fresh: Sequence[Result]) -> bool:
    """Not if the config has another launch by now, nor if the launch would get a release that nobody has seen."""
    launches = {None, *(row.launch_digest for row in fresh)}
    is_current = not fresh or seen.launch_digest in launches
    return is_current and not any(row.withheld and row.gains_release for row in fresh)


def since_trial(project: Project, report: Report, token: str) -> list[Review]:
    """How the servers differ from what their trial listed, if that is what the token is of."""
    tried = as_tried(project, report)
    texts, reviews = texts_of(*report.results), []
    for row, before in zip(report.results, tried.results, strict=True) if tried.matches(token) else ():
        if row.surface and before.surface and (changes := compare(before.surface, row.surface, row.expectation.ignore)):
            verdict = Verdict("fail", "changed", "changed", changes, before.as_variant())
            shown = Result(row.server, Expectation(), verdict, reading=row.reading, secrets=row.secrets)
            reviews.append(review(shown, changes, texts, "with its real secrets, against what was reviewed"))
    return reviews


def _why_no_text(result: Result) -> str:
    if result.withheld:
        return result.withheld.why
    cause = result.error or result.expectation.denial
    return cause.message if cause else "offered other text than was pinned"


def texts_of(*results: Result) -> Texts:
    """What was just read, then the cache."""
    fresh: dict[str, bytes] = {}
    for result in results:
        fresh.update(result.reading.texts if result.reading else {})
    cache = TextCache()
    return lambda digest: fresh.get(digest) or cache.get(digest)


def against_lock(report: Report, texts: Texts) -> Iterator[Review]:
    for result in report.results:
        verdict, surface = result.verdict, result.surface
        if surface is None:
            yield Review(result)
        elif result.expectation.is_unsigned and result.expectation.pin:
            # Whoever wrote that entry is not known, so a signer is shown all that they would vouch for.
            use = result.release_use and result.release_use._replace(locked=None)
            everything = compare(NOTHING, surface, result.expectation.ignore)
            widened = tuple(change for change in verdict.changes if change.widened)
            yield from [review(result, widened, texts)] if widened else ()
            yield review(result._replace(release_use=use), everything, texts, "not signed, so shown whole")
        elif verdict.pin_state != "unpinned":
            yield review(result, verdict.changes, texts)
        else:
            # Pinning approves all of it, so all of it is shown, whatever a baseline has seen.
            whole = review(result, compare(NOTHING, surface, result.expectation.ignore), texts, "not pinned")
            yield replace(whole, since_first_use=review(result, verdict.changes, texts).items)


def lock_at(revision: Revision, project: Project) -> Lock:
    data, shown = revision.read(project.lock_path), f"{revision.name}:{project.lock_name}"
    return {} if data is None else parse_lock(decode_text(data, shown, LockError).text, shown)


def moved_releases(
    revision: Revision, project: Project, old: Lock, new: Lock, ids: Collection[str]
) -> dict[str, ReleaseUse]:
    """Both sides of each release that differs between the locks."""
    moves = {}
    for server, pin in new.items():
        before = old.get(server) or _renamed(pin, old, new)
        was = before and before.release
        if was != pin.release and (not ids or server in ids):
            from mcplock.releases.locked import locked_tree, tree_at

            name = next((name for name, each in old.items() if each is before), server)
            moves[server] = ReleaseUse(
                locked=was and tree_at(revision, project.lock_path, name, was),
                chosen=pin.release and locked_tree(project.lock_path, project.lock_name, server, pin.release),
                dropped=pin.release is None,
            )
    return moves


def between_locks(
    old: Lock, new: Lock, live: Report, ids: Collection[str], base: str, texts: Texts, moves: Mapping[str, ReleaseUse]
) -> Iterator[Review]:
    """Nothing is ignored here: the same pull request could add to `ignore`."""
    secrets = {result.server: result.secrets for result in live.results}
    for server in sorted({*old, *new}):
        if ids and server not in ids:
            continue
        before = old.get(server) or _renamed(new[server], old, new)
        for variant, earlier in _paired(before, new.get(server)):
            move = moves.get(server) if variant and variant.name is None else None
            expectation = Expectation(
                pin=ServerPin((earlier,)) if earlier else None, release_fit="moved" if move else "fits"
            )
            if variant is None:
                changes = compare(earlier.surface if earlier else NOTHING, NOTHING)
                verdict = Verdict("warn", "unconfigured", "changed", changes, earlier)
            else:
                new_launch = min(variant.launches - before.launches, default=None) if before else None
                verdict = judge(expectation, variant.surface, new_launch)
                verdict = verdict if earlier else verdict._replace(changes=compare(NOTHING, variant.surface))
            reading = Reading(variant.surface if variant else NOTHING, {})
            result = Result(
                server, expectation, verdict, reading=reading, secrets=secrets.get(server, Secrets()), release_use=move
            )
            name = (variant or earlier or Variant(NOTHING, frozenset())).name
            moved_since = f"{'dropped from' if variant is None else 'new in'} the lock since {base}"
            what = f"the lock against {base}" if variant and earlier else moved_since
            scope = f"{f'variant {name}, ' if name else ''}{what}"
            yield review(result, verdict.changes, texts, scope)
            for moved in _joiners(before, variant, earlier):
                yield review(
                    result._replace(verdict=moved, release_use=None),
                    moved.changes,
                    texts,
                    f"a launch that joined it; {scope}",
                )


def _joiners(old: ServerPin | None, variant: Variant | None, earlier: Variant | None) -> Iterator[Verdict]:
    """A launch that moved to another variant now offers something else, although no variant changed."""
    if old and variant and earlier:
        verdicts = (judge(Expectation(pin=old), variant.surface, launch) for launch in sorted(variant.launches))
        left = {
            each.variant.name: each for each in verdicts if each.variant and each.variant.surface != earlier.surface
        }
        yield from (each for each in left.values() if each.changes)


def _renamed(pin: ServerPin, old: Lock, new: Lock) -> ServerPin | None:
    return next((gone for server, gone in old.items() if server not in new and gone.launches & pin.launches), None)


def _paired(old: ServerPin | None, new: ServerPin | None) -> Iterator[tuple[Variant | None, Variant | None]]:
    """Each variant with the earlier one of its name. A new one is paired with the earlier main variant."""
    earlier = {variant.name: variant for variant in old.variants} if old else {}
    for variant in new.variants if new else ():
        yield variant, earlier.pop(variant.name, None) or (old.main if old else None)
    for variant in earlier.values():
        yield None, variant


def read_as_at(
    revision: Revision, project: Project, request: SurveyOptions, wanted: dict[str, set[str]]
) -> list[Result]:
    """Start servers as the revision configured them, until the `wanted` digests of each have their text.

    First among that revision's own files; then here, where untracked things such as node_modules are.
    Today's policy applies, and only text that matches a pinned digest is ever used.
    """
    results: list[Result] = []
    with tempfile.TemporaryDirectory(prefix="mcplock-base-", ignore_cleanup_errors=True) as scratch:
        tree = revision.export(Path(scratch))

        def there(path: Path) -> Path:
            return tree / revision.relative(path)

        def here(path: Path) -> Path:
            return revision.top / path.relative_to(tree) if path.is_relative_to(tree) else path

        base = Project(there(project.root), there(project.lock_path), tuple(map(there, project.named_configs)))
        releases = ReleaseOptions(progress=request.releases.progress)
        request = replace(request, ids=(), follow_renames=False, releases=releases)
        off = project.configs.ids - {
            declaration.id for declaration in project.configs.declarations if not declaration.off
        }
        declarations = [declaration for declaration in base.configs.declarations if declaration.id not in off]
        for attempt in (
            declarations,
            [
                replace(declaration, workspace=here(declaration.workspace), path=here(declaration.path))
                for declaration in declarations
            ],
        ):
            texts = texts_of(*results)
            lacking = [
                declaration
                for declaration in attempt
                if any(texts(digest) is None for digest in wanted.get(declaration.id, ()))
            ]
            plans = startable(project, plan(project, lacking, request, lock_of=base), request)
            results += read_planned(project, plans, request)
    return results
