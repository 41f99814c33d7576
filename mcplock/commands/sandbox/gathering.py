"""Gathers what each local server is granted, was refused, and seems to need."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mcplock.admission.confinement import policy_exclusion
from mcplock.admission.gaps import starts_image
from mcplock.admission.unapproved import fetches
from mcplock.commands.sandbox import drafting
from mcplock.commands.sandbox.drafting import Draft, Need
from mcplock.commands.sandbox.tables import needs_of_launch
from mcplock.core.errors import McplockError
from mcplock.core.grants import Grants, Host, Refusal
from mcplock.core.launch import Declaration
from mcplock.core.result import Report, Result
from mcplock.observe import store as observations
from mcplock.project import Project
from mcplock.sandbox import store
from mcplock.sandbox.access import Bounds
from mcplock.sandbox.reach import granted, project_bounds
from mcplock.store.state import ServerState
from mcplock.survey.consent import startable
from mcplock.survey.options import SurveyOptions
from mcplock.survey.planning import plan
from mcplock.survey.reading import read_planned


class Standing(NamedTuple):
    """One server, by the first of its launches."""

    result: Result
    refusals: Sequence[Refusal] = ()
    draft: Draft | None = None
    # Why it gets no table, to follow its name, and a flag with which `diff` mends that.
    obstacle: tuple[str, str | None] | None = None
    # Why its tables cannot be applied as they are.
    fault: McplockError | None = None
    # The granted hosts that policy excludes.
    excluded: Sequence[Refusal] = ()


def standings(project: Project, options: SurveyOptions) -> tuple[list[Standing], Report]:
    """Look at each server. One without a table is listed, as a trial in the sandbox. Also returns those readings."""
    bounds = project_bounds(project, writes=True)
    declarations = project.configs.declarations
    # Nothing is resolved for an image, and no variable is needed for a URL.
    elsewhere = {each.id for each in declarations} - {each.id for each in declarations if _may_run_here(each)}
    plans = [
        item for item in plan(project, declarations, options._replace(skip=elsewhere)) if not item.result.set_aside
    ]
    bare = [item for item in plans if item.target and _lacks_table(item.result) and not _obstacle(item.result)]
    listed = read_planned(project, startable(project, bare, options), options)
    unlisted = [item.result for item in plans if not any(item is each for each in bare)]
    by_server = Report((*listed, *unlisted)).by_server()
    return [_standing(project, by_server[server], bounds) for server in sorted(by_server)], Report(tuple(listed))


def _may_run_here(declaration: Declaration) -> bool:
    launch = declaration.launch
    return launch is None or not (launch.remote or starts_image(launch.words))


def _lacks_table(result: Result) -> bool:
    return result.expectation.grants is None


def _obstacle(result: Result) -> tuple[str, str | None] | None:
    launch = result.declarations[0].launch
    if launch is None or launch.remote:
        return "is remote, so there is nothing to confine", None
    if starts_image(launch.words):
        return "runs an image, which its container engine confines", None
    if fetches(launch.words) and result.release is None:
        return (
            "is fetched by its launcher at every start, which a sandbox would stop; lock its release first",
            "--release",
        )
    return None


def _standing(project: Project, rows: Sequence[Result], bounds: Bounds) -> Standing:
    rows = sorted(rows, key=lambda row: _obstacle(row) is not None)
    first, tables = rows[0], rows[0].expectation.sandbox_tables
    if first.expectation.denial or (first.error and not first.trial):
        return Standing(first, fault=first.error, obstacle=None if first.error else ("is denied", None))
    if _lacks_table(first) and (obstacle := _obstacle(first)):
        return Standing(first, obstacle=obstacle)
    stored = store.refused(ServerState(project.lock_path, first.server), tables)
    refusals = list(dict.fromkeys([*stored, *(each for row in rows for each in row.refusals)]))
    needs = [need for row in rows if _lacks_table(row) for need in _first_needs(project, row, bounds)]
    draft = drafting.drafted([*needs, *drafting.of_refusals(refusals)], first.expectation.grants or Grants(), bounds)
    hosts = dict.fromkeys(filter(None, (Host.parse(each) for _, grants in tables for each in grants.hosts)))
    excluded = [Refusal("hosts", str(host), why) for host in hosts if (why := policy_exclusion(project.policy, host))]
    standing = Standing(first, refusals, draft, excluded=excluded)
    try:
        if tables:
            granted(tables, bounds)
    except McplockError as fault:
        return standing._replace(fault=fault)
    return standing


def _first_needs(project: Project, result: Result, bounds: Bounds) -> Iterator[Need]:
    declaration, pin = result.declarations[0], result.expectation.pin
    if declaration.launch is None or declaration.launch.remote:
        return
    surface = result.surface or (pin and pin.main.surface)
    yield from needs_of_launch(project, declaration, bounds, writes=not surface or surface.tiers["execute"] > 0)
    yield from drafting.of_listing(result.used, bounds)
    with contextlib.suppress(McplockError):  # `observe` reports a file that is damaged.
        if observation := observations.latest(project.lock_path, result.server, declaration.launch.digests):
            yield from drafting.of_observation(observation, bounds)


def has_news(standing: Standing) -> bool:
    return standing.draft is not None and bool(standing.draft.grants or _lacks_table(standing.result))
