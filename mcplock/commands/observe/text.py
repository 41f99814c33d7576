"""`observe` for people: what each server touched, grouped by folder, then where that disagrees with its claims."""

import re
from collections.abc import Iterator, Sequence

from mcplock.commands.prose import Layout
from mcplock.core.result import Report, Result
from mcplock.observe.findings import findings, folded, unseen, ways_out
from mcplock.observe.observation import KINDS, Observation, Touch
from mcplock.report import wording
from mcplock.report.terminal import Line, Styled, wrapped
from mcplock.report.text import done, finding_lines, labelled, problem_lines
from mcplock.report.wording import count

# One for each result of a report; None where nothing was watched.
Observations = Sequence[Observation | None]

MISSES = {
    "strace": "strace sees each program, address and opened file, however brief. It misses host names, work done"
    " through io_uring, and what another process does on the server's behalf",
    "psutil": "psutil samples what is open. It misses whatever is brief, which is most files and many connections,"
    " and local sockets",
}
_MOST_NAMES = 4
_MOST_ROWS = 6
_LABEL_WIDTH = 11


def observe_lines(
    report: Report, observations: Observations, layout: Layout, *, strict: bool, why_sampled: str
) -> Iterator[Line]:
    for result, observation in zip(report.results, observations, strict=True):
        if observation:
            yield from _server_lines(wording.subject(result, report), observation, layout)
        if result.verdict.reason in ("denied", "unreadable"):
            yield from finding_lines(result, report)
        elif observation is None:
            yield labelled("not observed", "yellow", f"{wording.subject(result, report)} {why_unwatched(result)}")
        if observation:
            yield []
    yield from problem_lines(report)
    made = [observation for observation in observations if observation]
    if not made:
        yield ["Nothing was observed" if report.results or report.problems else "No MCP servers are configured here"]
        return
    yield _summary(made, of_all=len(made) == len(observations), strict=strict)
    for backend in sorted({observation.backend for observation in made}):
        why = f" ({why_sampled})" if why_sampled else ""
        yield from wrapped([MISSES[backend] + why], layout.width, labelled("note", "cyan", ""))


def _summary(made: Sequence[Observation], *, of_all: bool, strict: bool) -> Line:
    opening = f"Observed {count(len(made), 'server')}"
    if found := sum(len(findings(observation)) for observation in made):
        reminder = "" if strict else f"; {wording.STRICT_REMINDER}"
        return done(f"{opening}: {count(found, 'finding')}{reminder}", "yellow")
    if of_all and all(each.claims and not unseen(each) for each in made):
        return done(f"{opening}: no findings")
    return done(f"{opening}: no findings in what could be seen")


def why_unwatched(result: Result) -> str:
    launch = wording.launch_of(result)
    if result.set_aside or result.verdict.reason in ("denied", "unreadable"):
        return wording.headline(result)
    if result.withheld:
        return f"was not started: {result.withheld.why}; add {result.withheld.flag}"
    return "is remote, so nothing that it does can be seen from here" if launch and launch.remote else "was skipped"


def _server_lines(name: str, observation: Observation, layout: Layout) -> Iterator[Line]:
    def shown(texts: Sequence[str]) -> Sequence[str]:
        return texts if layout.everything else _some(texts, _MOST_ROWS)

    yield [Styled(name, "bold"), "  ", Styled(_how(observation), "dim")]
    for label, texts, style in _sections(observation, layout):
        for index, text in enumerate(shown(texts)):
            first: Line = ["  ", Styled(("" if index else label).ljust(_LABEL_WIDTH), "dim")]
            yield from wrapped([Styled(text, style)], layout.width, first, [" " * (_LABEL_WIDTH + 4)])
    for finding in findings(observation):
        yield from wrapped([f"{name} {finding.message}"], layout.width, labelled("finding", "yellow", ""))
        yield from (["  ", _from_home(text, observation.places.home)] for text in shown(finding.evidence))


def _sections(observation: Observation, layout: Layout) -> Iterator[tuple[str, Sequence[str], str]]:
    """Give the label, the rows and the style of each section."""
    own, runtime, launcher = folded(observation)
    touches = observation.touches if layout.everything else own
    for kind in KINDS:
        if texts := _listed([touch for touch in touches if touch.kind == kind], observation.places.home, layout):
            yield kind, texts, ""
        elif kind != "sought":
            yield kind, ["none seen"], "dim"
    if not layout.everything and (runtime or launcher):
        yield "folded", [_folded_counts(runtime, launcher)], "dim"
    declared = "unknown: its tools were not listed"
    if claims := observation.claims:
        declared = f"{count(claims.tools, 'tool')}: {claims.read_only} read-only, {claims.closed_world} closed-world"
    yield "declares", [declared], ""
    yield "not seen", unseen(observation), "yellow"


def _how(observation: Observation) -> str:
    what = f"a guarded session up to {observation.time}" if observation.in_session else "start and listing, no calls"
    return f"{observation.backend}, {observation.seconds:g} s, {what}"


def _listed(touches: Sequence[Touch], home: str, layout: Layout) -> list[str]:
    if layout.everything:
        return [_from_home(touch.what, home) + (" (launcher)" if touch.by_launcher else "") for touch in touches]
    texts = list(dict.fromkeys(_from_home(touch.what, home) for touch in touches))
    if not touches or touches[0].kind in ("listened", "contacted"):
        return [re.sub(r":0\Z", ", a port that the system chose", text) for text in texts]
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
    """Sum up the outside contacts for `trust`'s table."""
    if outward := ways_out(observation):
        return f"{len(outward)} seen"
    return "unseen" if unseen(observation) else "none seen"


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
