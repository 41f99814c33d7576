"""Gathers what a review compares: servers against the lock, or an earlier lock against this one."""

import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from mcplock.admission.recording import record
from mcplock.commands.diff.edits import NOTHING, Review, Texts, review
from mcplock.commands.pin_commands import PinCommand, not_yet_shown, pin_commands, to_approve
from mcplock.core.changes import compare
from mcplock.core.errors import LockError
from mcplock.core.grants import GrantChange, Grants, grant_changes
from mcplock.core.lock import Lock, ServerPin, Variant
from mcplock.core.masking import Secrets
from mcplock.core.release import ReleaseUse
from mcplock.core.result import Report, Result, Withheld
from mcplock.core.surface import Reading
from mcplock.core.verdict import Expectation, Verdict, judge
from mcplock.project import Project
from mcplock.releases.options import ReleaseOptions
from mcplock.report.wording import ids_of
from mcplock.store.git import Revision
from mcplock.store.lockfile import parse_lock
from mcplock.store.textcache import TextCache
from mcplock.survey.consent import startable
from mcplock.survey.live import survey
from mcplock.survey.options import Purpose, SurveyOptions
from mcplock.survey.planning import plan
from mcplock.survey.reading import read_planned
from mcplock.survey.seen import as_admitted, as_tried, keep_trials, needs_release, survey_seen
from mcplock.system.files import decode_text

_NO_RELEASE_SEEN = Withheld("its package is new to the lock, and what a guard saw shows no release to lock", "--yes")


def reviews_of(
    project: Project, options: SurveyOptions, base: str | None, log: Path | None, *, run_base: bool, seen: bool
) -> tuple[Report, list[Review]]:
    """Read the servers, and compare them with the lock, or the base's lock with the working one."""
    revision, old = None, None
    if base or run_base:
        revision = Revision.find(base or "HEAD", project.lock_path.parent)
        old = _lock_at(revision, project) if base else None
    new = project.lock or {}
    report = record(project, _read(project, options, old or {}, seen=seen), "diff", log)
    keep_trials(project, report)
    moves = _moved_releases(revision, project, old, new, options.ids) if revision and old is not None else {}

    def reviews(*more: Result) -> list[Review]:
        texts = _texts_of(*report.results, *more)
        live = list(_against_lock(report.results, texts))
        if old is None:
            return live
        # Where a server no longer matches the working lock, the lock's diff alone would mislead.
        between = _between_locks(old, new, report, options.ids, base or "", texts, moves)
        return [*between, *(each for each in live if each.result.verdict.outcome != "pass")]

    found = reviews()
    if not (revision and run_base and any(each.wanted for each in found)):
        return report, found
    earlier = _read_as_at(revision, project, options, found)
    found = reviews(*earlier)
    return report._replace(warnings=(*report.warnings, *_why_no_text(revision, earlier, found))), found


def _read(project: Project, options: SurveyOptions, old: Lock, *, seen: bool) -> Report:
    """Survey the servers, but for named ones that only the base's lock still has."""
    gone = {server for server in options.ids if server in old and server not in (project.lock or ())}
    present = [server for server in options.ids if server not in gone or server in project.configs.ids]
    if options.ids and not present:
        return Report()
    return (survey_seen if seen else survey)(project, options._replace(ids=present))


def pin_commands_of_seen(
    project: Project, options: SurveyOptions, seen: Report
) -> tuple[list[PinCommand], list[Review]]:
    """Find the commands that approve what guards saw, and review anything more that they would pin.

    Only a fresh reading can tell an upgraded server from one that offers this client something of its own.
    """
    rows = {row.server: row for row in to_approve(seen)}
    fresh = Report()
    if not options.offline and (ids := [server for server in rows if server in project.configs.ids]):
        fresh = survey(project, options._replace(ids=ids, skip=()))
    failing = _no_longer_as_pinned(fresh)
    more = list(_beyond_seen(failing, rows))
    covered = [row for row in seen.results if _can_be_pinned(row, fresh.by_server().get(row.server, []))]
    unread = [row for row in fresh.results if row.withheld]
    if options.offline and project.has_releases:
        admitted = (row for server in rows for row in as_admitted(project, server, options))
        unread = [row._replace(withheld=_NO_RELEASE_SEEN) for row in admitted if needs_release(row)]
        covered = [row for row in covered if row.server not in ids_of(unread)]
    return pin_commands(seen._replace(results=tuple(covered)), Report(tuple(failing))), [*more, *map(Review, unread)]


def _no_longer_as_pinned(fresh: Report) -> list[Result]:
    failing = []
    for rows in fresh.fully_read().values():
        if any(row.verdict.reason != "matched" or row.renamed_from for row in rows):
            failing += rows
    return failing


def _beyond_seen(fresh: Sequence[Result], seen: Mapping[str, Result]) -> Iterator[Review]:
    texts = _texts_of(*fresh)
    yield from _against_lock([row for row in fresh if row.expectation.is_unsigned], texts)
    for row in fresh:
        if not row.expectation.is_unsigned:
            changes = not_yet_shown(row, seen[row.server])
            if changes or row.verdict.new_launch or (row.release_use and row.release_use.moved):
                yield review(row, changes, texts, "as it is read now, beyond what the guard saw")


def _can_be_pinned(seen: Result, fresh: Sequence[Result]) -> bool:
    """Whether the config still has the launch that a guard saw, and it would get no release that nobody has seen."""
    launches = {None, *(row.launch_digest for row in fresh)}
    is_current = not fresh or seen.launch_digest in launches
    return is_current and not any(row.withheld and row.gains_release for row in fresh)


def since_trial(project: Project, report: Report, token: str) -> list[Review]:
    """Review how the servers differ from what their trial listed, if that is what the token is of."""
    tried = as_tried(project, report)
    return since_review(report, tried) if tried.matches(token) else []


def since_review(report: Report, shown_before: Report) -> list[Review]:
    """Review how each launch differs from an earlier reading of the same plans."""
    texts, reviews = _texts_of(*report.results, *shown_before.results), []
    for row, before in zip(report.results, shown_before.results, strict=True):
        if row.surface and before.surface and (changes := compare(before.surface, row.surface, row.expectation.ignore)):
            verdict = Verdict("fail", "changed", "changed", changes, before.as_variant())
            shown = Result(row.server, Expectation(), verdict, reading=row.reading, secrets=row.secrets)
            reviews.append(review(shown, changes, texts, "with its real secrets, against what was reviewed"))
    return reviews


def _why_no_text(revision: Revision, earlier: Sequence[Result], reviews: Sequence[Review]) -> Iterator[str]:
    lacking = {each.result.server for each in reviews if each.wanted}
    for server, row in sorted({row.server: row for row in earlier if row.server in lacking}.items()):
        cause = row.error or row.expectation.denial
        why = cause.message if cause else "offered other text than was pinned"
        yield f"{server} as {revision.name} configured it: {row.withheld.why if row.withheld else why}"


def _texts_of(*results: Result) -> Texts:
    """Look texts up by digest: in what was just read, then in the cache."""
    fresh: dict[str, bytes] = {}
    for result in results:
        fresh.update(result.reading.texts if result.reading else {})
    cache = TextCache()
    return lambda digest: fresh.get(digest) or cache.get(digest)


def of_changes(result: Result) -> Review:
    return review(result, result.verdict.changes, _texts_of(result))


def against_lock(results: Sequence[Result]) -> list[Review]:
    return list(_against_lock(results, _texts_of(*results)))


def _against_lock(results: Sequence[Result], texts: Texts) -> Iterator[Review]:
    for result in results:
        verdict, surface = result.verdict, result.surface
        if surface is None:
            yield Review(result)
        elif result.expectation.is_unsigned and result.expectation.pin:
            # Whoever wrote that entry is not known, so a signer is shown all that they would vouch for.
            use = result.release_use and result.release_use._replace(locked=None)
            everything = compare(NOTHING, surface, result.expectation.ignore)
            if widened := tuple(change for change in verdict.changes if change.widened):
                yield review(result, widened, texts)
            yield review(result._replace(release_use=use), everything, texts, "not signed, so shown whole")
        elif verdict.pin_state != "unpinned":
            yield review(result, verdict.changes, texts)
        else:
            # Pinning approves all of it, so all of it is shown, whatever a baseline has seen.
            whole = review(result, compare(NOTHING, surface, result.expectation.ignore), texts, "not pinned")
            yield replace(whole, since_first_use=review(result, verdict.changes, texts).items)


def _lock_at(revision: Revision, project: Project) -> Lock:
    data, shown = revision.read(project.lock_path), f"{revision.name}:{project.lock_name}"
    return {} if data is None else parse_lock(decode_text(data, shown, LockError).text, shown)


def _moved_releases(
    revision: Revision, project: Project, old: Lock, new: Lock, ids: Collection[str]
) -> dict[str, ReleaseUse]:
    """Read both sides of each release that differs between the locks."""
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


def _between_locks(
    old: Lock, new: Lock, live: Report, ids: Collection[str], base: str, texts: Texts, moves: Mapping[str, ReleaseUse]
) -> Iterator[Review]:
    """Review each variant against the base's. Nothing is ignored: the same pull request could add to `ignore`."""
    secrets = {result.server: result.secrets for result in live.results}
    tables = {result.server: result.expectation.grants for result in live.results}
    for server in sorted({*old, *new}):
        if ids and server not in ids:
            continue
        before = old.get(server) or _renamed(new[server], old, new)
        for variant, earlier in _paired(before, new.get(server)):
            move = moves.get(server) if variant and variant.name is None else None
            regranted = _regranted(before, new[server], tables.get(server)) if variant and variant.name is None else ()
            result = _judged(server, before, variant, earlier, move, regranted)._replace(
                secrets=secrets.get(server, Secrets())
            )
            scope = _scope(variant, earlier, base)
            yield review(result, result.verdict.changes, texts, scope)
            for moved in _joiners(before, variant, earlier):
                joiner = result._replace(verdict=moved, release_use=None)
                yield review(joiner, moved.changes, texts, f"a launch that joined it; {scope}")


def _regranted(before: ServerPin | None, now: ServerPin, table: Grants | None) -> tuple[GrantChange, ...]:
    return grant_changes(before.sandbox if before else None, now.sandbox, table)


def _judged(
    server: str,
    before: ServerPin | None,
    variant: Variant | None,
    earlier: Variant | None,
    move: ReleaseUse | None,
    regranted: tuple[GrantChange, ...],
) -> Result:
    """Judge a variant as if it had been read, with the earlier one as its pin."""
    expectation = Expectation(pin=earlier and ServerPin((earlier,)), release_fit="moved" if move else "fits")
    expectation = expectation._replace(grant_changes=regranted)
    surface = variant.surface if variant else NOTHING
    if variant is None:
        assert earlier
        verdict = Verdict("warn", "unconfigured", "changed", compare(earlier.surface, NOTHING), earlier)
    elif before is None:
        verdict = judge(expectation, surface)._replace(changes=compare(NOTHING, surface))
    else:
        verdict = judge(expectation, surface, min(variant.launches - before.launches, default=None))
    return Result(server, expectation, verdict, reading=Reading(surface, {}), release_use=move)


def _scope(variant: Variant | None, earlier: Variant | None, base: str) -> str:
    if variant is None:
        what = f"dropped from the lock since {base}"
    else:
        what = f"the lock against {base}" if earlier else f"new in the lock since {base}"
    shown = variant or earlier
    return f"variant {shown.name}, {what}" if shown and shown.name else what


def _joiners(old: ServerPin | None, variant: Variant | None, earlier: Variant | None) -> Iterator[Verdict]:
    """Judge the launches that moved to this variant: they now offer something else, although no variant changed."""
    if old and variant and earlier:
        verdicts = (judge(Expectation(pin=old), variant.surface, launch) for launch in sorted(variant.launches))
        left = {was.name: each for each in verdicts if (was := each.variant) and was.surface != earlier.surface}
        yield from (each for each in left.values() if each.changes)


def _renamed(pin: ServerPin, old: Lock, new: Lock) -> ServerPin | None:
    return next((gone for server, gone in old.items() if server not in new and gone.launches & pin.launches), None)


def _paired(old: ServerPin | None, new: ServerPin | None) -> Iterator[tuple[Variant | None, Variant | None]]:
    """Pair each variant with the earlier one of its name, and a new one with the earlier main variant."""
    earlier = {variant.name: variant for variant in old.variants} if old else {}
    for variant in new.variants if new else ():
        yield variant, earlier.pop(variant.name, None) or (old.main if old else None)
    for variant in earlier.values():
        yield None, variant


def _read_as_at(
    revision: Revision, project: Project, options: SurveyOptions, reviews: Sequence[Review]
) -> list[Result]:
    """Start servers as the revision configured them, until the reviews have the old text that they want.

    First among that revision's own files; then here, where untracked things such as node_modules are.
    Today's policy applies, and only text that matches a pinned digest is ever used.
    """
    wanted: dict[str, set[str]] = {}
    for one in reviews:
        wanted.setdefault(one.result.renamed_from or one.result.server, set()).update(one.wanted)
    results: list[Result] = []
    with tempfile.TemporaryDirectory(prefix="mcplock-base-", ignore_cleanup_errors=True) as scratch:
        tree = revision.export(Path(scratch))

        def there(path: Path) -> Path:
            return tree / revision.relative(path)

        def here(path: Path) -> Path:
            return revision.top / path.relative_to(tree) if path.is_relative_to(tree) else path

        base = Project(there(project.root), there(project.lock_path), tuple(map(there, project.named_configs)))
        releases = ReleaseOptions(progress=options.releases.progress)
        options = options._replace(purpose=Purpose.OBSERVE, ids=(), releases=releases, lock_of=base)
        off = project.configs.ids - {each.id for each in project.configs.declarations if not each.off}
        exported = [each for each in base.configs.declarations if each.id not in off]
        in_place = [each._replace(workspace=here(each.workspace), path=here(each.path)) for each in exported]
        for attempt in (exported, in_place):
            texts = _texts_of(*results)
            lacking = [each for each in attempt if any(texts(digest) is None for digest in wanted.get(each.id, ()))]
            plans = startable(project, plan(project, lacking, options), options)
            results += read_planned(project, plans, options)
    return results
