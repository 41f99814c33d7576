"""Gathers what a review compares: servers against the lock, or an earlier lock against this one."""

import tempfile
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from mcplock.core.changes import compare
from mcplock.core.entry import Entry, Form, Lock
from mcplock.core.errors import LockError
from mcplock.core.masking import Secrets
from mcplock.core.result import Report, Result
from mcplock.core.review import NOTHING, Review, Texts, review
from mcplock.core.surface import Reading
from mcplock.core.verdict import Standard, Verdict, judge
from mcplock.project import Project
from mcplock.store.git import Revision
from mcplock.store.lockfile import parse_lock
from mcplock.store.textcache import TextCache
from mcplock.survey import Request, plan, read_planned
from mcplock.system.files import decode_text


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
        elif verdict.pin_state != "unpinned":
            yield review(result, verdict.changes, texts)
        else:
            if verdict.changes:
                yield review(result, verdict.changes, texts, "since its first use here")
            # Pinning approves all of it, so all of it is shown, whatever a baseline has seen.
            yield review(result, compare(NOTHING, surface, result.standard.ignore), texts, "not pinned")


def lock_at(revision: Revision, project: Project) -> Lock:
    data, shown = revision.read(project.lock_path), f"{revision.name}:{project.lock_name}"
    return {} if data is None else parse_lock(decode_text(data, shown, LockError).text, shown)


def between_locks(
    old: Lock, new: Lock, live: Report, ids: Collection[str], base: str, texts: Texts
) -> Iterator[Review]:
    """Nothing is ignored here: the same pull request could add to `ignore`."""
    secrets = {result.server: result.secrets for result in live.results}
    for server in sorted({*old, *new}):
        if ids and server not in ids:
            continue
        before = old.get(server) or _renamed(new[server], old, new)
        for form, earlier in _paired(before, new.get(server)):
            standard = Standard(entry=Entry((earlier,)) if earlier else None)
            if form is None:
                changes = compare(earlier.surface if earlier else NOTHING, NOTHING)
                verdict = Verdict("warn", "unconfigured", "changed", changes, earlier)
            else:
                verdict = judge(
                    standard, form.surface, min(form.launches - earlier.launches, default=None) if earlier else None
                )
                verdict = verdict if earlier else replace(verdict, changes=compare(NOTHING, form.surface))
            reading = Reading(form.surface if form else NOTHING, {})
            result = Result(server, standard, verdict, reading=reading, secrets=secrets.get(server, Secrets()))
            variant = (form or earlier or Form(NOTHING, frozenset())).variant
            moved_since = f"{'dropped from' if form is None else 'new in'} the lock since {base}"
            what = f"the lock against {base}" if form and earlier else moved_since
            scope = f"{f'variant {variant}, ' if variant else ''}{what}"
            yield review(result, verdict.changes, texts, scope)
            for moved in _joiners(before, form, earlier):
                yield review(replace(result, verdict=moved), moved.changes, texts, f"a launch that joined it; {scope}")


def _joiners(old: Entry | None, form: Form | None, earlier: Form | None) -> Iterator[Verdict]:
    """A launch that joins a form has changed from the one that it was held to, though no form did."""
    if old and form and earlier:
        verdicts = (judge(Standard(entry=old), form.surface, launch) for launch in sorted(form.launches))
        left = {each.form.variant: each for each in verdicts if each.form and each.form.surface != earlier.surface}
        yield from (each for each in left.values() if each.changes)


def _renamed(entry: Entry, old: Lock, new: Lock) -> Entry | None:
    return next((gone for server, gone in old.items() if server not in new and gone.launches & entry.launches), None)


def _paired(old: Entry | None, new: Entry | None) -> Iterator[tuple[Form | None, Form | None]]:
    """Each form with the earlier one of its name. A new variant is held against the earlier main form."""
    earlier = {form.variant: form for form in old.forms} if old else {}
    for form in new.forms if new else ():
        yield form, earlier.pop(form.variant, None) or (replace(old.main, launches=frozenset()) if old else None)
    for form in earlier.values():
        yield None, form


def read_as_at(revision: Revision, project: Project, request: Request, wanted: dict[str, set[str]]) -> list[Result]:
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
        off = project.configs.ids - {entry.id for entry in project.configs.declarations if not entry.off}
        declarations = [entry for entry in base.configs.declarations if entry.id not in off]
        for attempt in (
            declarations,
            [replace(entry, workspace=here(entry.workspace), path=here(entry.path)) for entry in declarations],
        ):
            texts = texts_of(*results)
            lacking = [entry for entry in attempt if any(texts(digest) is None for digest in wanted.get(entry.id, ()))]
            results += read_planned(project, plan(project, {}, lacking, replace(request, ids=())), request)
    return results
