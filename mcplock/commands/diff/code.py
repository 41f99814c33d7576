"""Adds to the review of each upgrade what is new in its code."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from mcplock.admission.candidate import target_to_inspect
from mcplock.commands.diff.edits import Review
from mcplock.commands.diff.installed import packages_of
from mcplock.core.errors import McplockError
from mcplock.core.masking import Secrets
from mcplock.core.packages import commit_in
from mcplock.core.release import Tree
from mcplock.core.release_changes import origin_changes
from mcplock.core.result import Report
from mcplock.project import Project
from mcplock.releases.denied import denied_in
from mcplock.releases.locked import admitting_manager
from mcplock.releases.manager import Manager
from mcplock.review.comparison import Code, Comparison, Finding, Move, compare, in_order, moves_between
from mcplock.survey.options import SurveyOptions
from mcplock.system.threads import in_background, run_all


def with_code(project: Project, options: SurveyOptions, report: Report, reviews: Sequence[Review]) -> list[Review]:
    """Compare each distinct pair of trees once."""
    work = {}
    for review in reviews:
        if trees := review.trees:
            server = review.result.server
            manager = _manager(project, report, server, trees[1])
            if manager or _releases(trees) not in work:
                work[_releases(trees)] = (server, partial(_code, project, manager, review.result.secrets, *trees))
    codes = dict(zip(work, run_all(list(work.values()), options.jobs), strict=True))
    return [replace(each, code=codes[_releases(each.trees)]) if each.trees else each for each in reviews]


def _releases(trees: tuple[Tree, Tree]) -> object:
    return trees[0].release, trees[1].release


def _manager(project: Project, report: Report, server: str, tree: Tree) -> Manager | None:
    """Give a package manager only where the survey has just been allowed to install with it."""
    for row in report.results:
        if row.server == server and row.after_reading:
            return admitting_manager(target_to_inspect(row.declarations[0], project.policy).target, project.root, tree)
    return None


def _code(project: Project, manager: Manager | None, secrets: Secrets, old: Tree, new: Tree) -> Code:
    own, sides = new.release.name, []
    for side, tree in (("new", new), ("old", old)):
        try:
            sides.append(packages_of(tree, manager if _may_install(project, tree, new) else None))
        except McplockError as fault:
            return Code(own, Comparison(), why_not=f"the {side} release is not at hand: {secrets.mask(fault.message)}")
    moves = moves_between(sides[1], sides[0], own)
    asked = in_background(lambda: list(_of_registry(manager, moves))) if manager else list
    comparison = compare(moves, own)
    try:
        return Code(own, comparison._replace(findings=in_order([*comparison.findings, *asked()], own)))
    except McplockError as fault:
        return Code(own, comparison, why_no_origins=secrets.mask(fault.message))


def _may_install(project: Project, tree: Tree, like: Tree) -> bool:
    """Whether it is not denied, and comes from where the launch's own tree does."""
    sources = {(each.release.package, bool(commit_in(each.release.version))) for each in (tree, like)}
    return len(sources) == 1 and not (project.policy.denies and denied_in(project.policy, tree))


def _of_registry(manager: Manager, moves: Sequence[Move]) -> Iterator[Finding]:
    pairs = [(old, new) for old, new in moves if old and new and old.version != new.version]
    pairs = [(old, new) for old, new in pairs if not (commit_in(old.version) or commit_in(new.version))]
    versions: dict[str, set[str]] = {}
    for old, new in pairs:
        versions.setdefault(new.name, set()).update((old.version, new.version))
    origins = manager.origins(versions) if versions else {}
    for old, new in pairs:
        for kind, what in origin_changes(origins.get((old.name, old.version)), origins.get((new.name, new.version))):
            yield Finding(kind, what, new.name, new.version)
