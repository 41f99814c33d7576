"""`observe` for people: what each server touched, grouped by folder, then where that disagrees with its claims."""

from collections.abc import Iterator, Sequence

from mcplock.commands.observe.watching import ObserveReport
from mcplock.core.result import Report, Result
from mcplock.observe.findings import findings, folded, unseen, ways_out
from mcplock.observe.observation import KINDS, Observation, Touch
from mcplock.report import wording
from mcplock.report.prose import Layout
from mcplock.report.terminal import Line, Styled, wrapped
from mcplock.report.text import done, finding_lines, labelled, problem_lines
from mcplock.report.wording import count

MISSES = {
    "strace": "strace sees each program, address and opened file, however brief. It misses host names, work done"
    " through io_uring, and what another process does on the server's behalf",
    "psutil": "psutil samples what is open. It misses whatever is brief, which is most files and many connections,"
    " and local sockets",
}
_MOST_NAMES = 4
_MOST_ROWS = 6
_LABEL_WIDTH = 11


def observe_lines(observed: ObserveReport, layout: Layout, *, strict: bool, why_sampled: str = "") -> Iterator[Line]:
    report = observed.report
    for result, observation in observed.rows():
        if observation:
            yield from _server_lines(wording.subject(result, report), observation, layout)
        yield from _trouble_lines(result, report, watched=observation is not None)
        yield from [[]] if observation else []
    yield from problem_lines(report)
    made = [observation for observation in observed.observations if observation]
    if not made:
        yield ["Nothing was observed" if report.results or report.problems else "No MCP servers are configured here"]
        return
    found = sum(len(findings(observation)) for observation in made)
    partly = len(made) < len(observed.observations) or any(unseen(each) or not each.claims for each in made)
    verdict = count(found, "finding") if found else "no findings" + " in what could be seen" * partly
    reminder = f"; {wording.STRICT_REMINDER}" if found and not strict else ""
    yield done(f"Observed {count(len(made), 'server')}: {verdict}{reminder}", "yellow" if found else "green")
    for backend in sorted({observation.backend for observation in made}):
        why = f" ({why_sampled})" if why_sampled else ""
        yield from wrapped([MISSES[backend] + why], layout.width, labelled("note", "cyan", ""))


def why_unwatched(result: Result) -> str:
    launch = result.declarations[0].launch if result.declarations else None
    if result.set_aside or result.verdict.reason in ("denied", "unreadable"):
        return wording.headline(result)
    if result.withheld:
        return f"was not started: {result.withheld.why}; add {result.withheld.flag}"
    return "is remote, so nothing that it does can be seen from here" if launch and launch.remote else "was skipped"


def _trouble_lines(result: Result, report: Report, *, watched: bool) -> Iterator[Line]:
    if result.verdict.reason in ("denied", "unreadable"):
        yield from finding_lines(result, report)
    elif not watched:
        yield labelled("not observed", "yellow", f"{wording.subject(result, report)} {why_unwatched(result)}")


def _server_lines(name: str, observation: Observation, layout: Layout) -> Iterator[Line]:
    def rows(label: str, texts: Sequence[str], style: str = "") -> Iterator[Line]:
        shown = texts if layout.everything else _some(texts, _MOST_ROWS)
        for index, text in enumerate(shown):
            first: Line = ["  ", Styled(("" if index else label).ljust(_LABEL_WIDTH), "dim")]
            yield from wrapped([Styled(text, style)], layout.width, first, [" " * (_LABEL_WIDTH + 4)])

    home = observation.places.home
    yield [Styled(name, "bold"), "  ", Styled(_how(observation), "dim")]
    own, runtime, launcher = folded(observation)
    for kind in KINDS:
        touches = [touch for touch in (observation.touches if layout.everything else own) if touch.kind == kind]
        texts = _listed(touches, home, layout)
        yield from rows(kind, texts or ([] if kind == "sought" else ["none seen"]), "" if texts else "dim")
    if not layout.everything and (runtime or launcher):
        yield from rows("folded", [_folded_counts(runtime, launcher)], "dim")
    claims = observation.claims
    declared = (
        claims and f"{count(claims.tools, 'tool')}: {claims.read_only} read-only, {claims.closed_world} closed-world"
    )
    yield from rows("declares", [declared or "unknown: its tools were not listed"])
    yield from rows("not seen", unseen(observation), "yellow")
    for finding in findings(observation):
        yield from wrapped([f"{name} {finding.message}"], layout.width, labelled("finding", "yellow", ""))
        evidence = [_from_home(text, home) for text in finding.evidence]
        yield from (["  ", text] for text in (evidence if layout.everything else _some(evidence, _MOST_ROWS)))


def _how(observation: Observation) -> str:
    what = f"a guarded session up to {observation.time}" if observation.in_session else "start and listing, no calls"
    return f"{observation.backend}, {observation.seconds:g} s, {what}"


def _listed(touches: Sequence[Touch], home: str, layout: Layout) -> list[str]:
    if layout.everything:
        return [_from_home(touch.what, home) + " (launcher)" * touch.by_launcher for touch in touches]
    texts = list(dict.fromkeys(_from_home(touch.what, home) for touch in touches))
    if not touches or touches[0].kind in ("listened", "contacted"):
        return [text.removesuffix(":0") + ", a port that the system chose" * text.endswith(":0") for text in texts]
    folders: dict[str, list[str]] = {}
    for text in texts:
        folder, _, name = text.rpartition("/")
        folders.setdefault(folder, []).append(name)
    return [
        f"{folder}/{names[0]}"
        if len(names) == 1
        else f"{folder}/: {', '.join(_some([name or '(its listing)' for name in names], _MOST_NAMES))}"
        for folder, names in folders.items()
    ]


def _folded_counts(runtime: Sequence[Touch], launcher: Sequence[Touch]) -> str:
    addresses = {touch.what for touch in launcher if touch.kind == "contacted"}
    files = {touch.what for touch in launcher} - addresses
    parts = [f"{count(len({touch.what for touch in runtime}), 'file')} of the runtime"] if runtime else []
    if launcher:
        parts.append(f"{count(len(files), 'file')} and {count(len(addresses), 'contact')} of the launcher")
    return "; ".join(parts) + " (--all lists them)"


def egress_cell(observation: Observation) -> str:
    """For `trust`'s table."""
    outward = ways_out(observation)
    return f"{len(outward)} seen" if outward else "unseen" if unseen(observation) else "none seen"


def egress_summary(observation: Observation) -> str:
    outward = ways_out(observation)
    parts = [f"contacted {', '.join(_some(outward, _MOST_NAMES))}" if outward else "no outside contact seen"]
    parts += [f"not seen: {gap}" for gap in unseen(observation)]
    parts += [finding.message for finding in findings(observation)]
    when = "" if observation.in_session else f", at {observation.time}"
    return f"{'; '.join(parts)} ({_how(observation)}{when})"


def _some(texts: Sequence[str], most: int) -> list[str]:
    return list(texts) if len(texts) <= most + 1 else [*texts[:most], f"and {len(texts) - most:,} more"]


def _from_home(path: str, home: str) -> str:
    return "~" + path[len(home) :] if len(home) > 1 and path.startswith(home + "/") else path
