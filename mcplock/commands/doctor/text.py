"""`doctor`: a line for each server under its client, then each problem with its command."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import cast

from mcplock.commands.airlock.text import held_json, held_summaries, request_json, request_summary
from mcplock.commands.doctor.diagnosis import Facts, Kind, Problem
from mcplock.commands.doctor.gathering import Diagnosis, Row
from mcplock.commands.doctor.rules_in_force import Rule
from mcplock.commands.release_text import tree_json, tree_summary
from mcplock.config.clients.dialects import DIALECT_BY_KEY
from mcplock.core.durations import as_written
from mcplock.core.escaping import json_text
from mcplock.core.jsontext import JsonObject
from mcplock.core.result import Report, Result, UncheckedConfig
from mcplock.report import wording
from mcplock.report.json_report import VERSION
from mcplock.report.terminal import Line, Styled
from mcplock.report.text import done, hint, labelled
from mcplock.report.wording import count

_WIDEST_COLUMN = 40


def doctor_lines(diagnosis: Diagnosis) -> Iterator[Line]:
    by_client: dict[str, list[Row]] = {}
    for row in diagnosis.rows:
        by_client.setdefault(row.facts.declaration.client, []).append(row)
    declarations = [row.facts.declaration for row in diagnosis.rows]
    id_width = min(max((len(each.id) for each in declarations), default=0), _WIDEST_COLUMN)
    place_width = min(max((len(each.place) for each in declarations), default=0), _WIDEST_COLUMN)
    for client, rows in by_client.items():
        yield [Styled(DIALECT_BY_KEY[client].name, "bold")]
        for facts, problems in rows:
            style = "red" if problems else "green" if facts.starts else "dim"
            name, place = facts.declaration.id.ljust(id_width), facts.declaration.place.ljust(place_width)
            yield ["  ", name, "  ", Styled(place, "dim"), "  ", Styled(", ".join(_states(facts)), style)]
            yield from _release_lines(facts, has_problem=bool(problems))
            yield from _airlock_lines(facts)
        yield []
    if diagnosis.settings:
        yield [Styled("Settings", "bold")]
        for layer, shown, rules in diagnosis.settings:
            yield [f"  {layer}  ", Styled(shown, "dim")]
            yield from (line for rule in rules for line in _rule_lines(rule))
        yield []
    if diagnosis.requests:
        yield [Styled("Open requests", "bold")]
        yield from (["  ", request_summary(each)] for each in diagnosis.requests)
        yield ["  ", *hint("to see one, run `mcplock airlock show ID`")]
        yield []

    # One server in several clients' configs usually has the same problem in each.
    about_servers = [
        problem._replace(message=f"{row.facts.declaration.id} {problem.message}")
        for row in diagnosis.rows
        for problem in row.problems
    ]
    problems = list(dict.fromkeys([*about_servers, *_other_problems(diagnosis)]))
    for warning in diagnosis.warnings:
        yield labelled("warning", "yellow", warning)
    for problem in problems:
        yield labelled("problem", "red", problem.message)
        yield ["  ", *labelled("run", "cyan", problem.command)]
        if problem.hint:
            yield ["  ", *hint(problem.hint)]
    floating = "".join(
        f"; {each}" for each in wording.floating(row.facts.result for row in diagnosis.rows if row.facts.starts)
    )
    started = count(sum(row.facts.starts for row in diagnosis.rows), "server")
    if problems:
        yield [f"Checked {started} in {count(len(by_client), 'client')}: {count(len(problems), 'problem')}{floating}"]
    elif any(row.facts.starts for row in diagnosis.rows):
        yield done(f"Protected: {started} in {count(len(by_client), 'client')}, each pinned and guarded{floating}")
    else:
        yield ["No client would start an MCP server here"]


def doctor_json(diagnosis: Diagnosis, exit_code: int) -> str:
    problems = [
        *(_problem(problem, row.facts) for row in diagnosis.rows for problem in row.problems),
        *map(_problem, _other_problems(diagnosis)),
    ]
    document = {
        "version": VERSION,
        "exitCode": exit_code,
        "mcplock": diagnosis.program,
        "servers": [_server(row) for row in diagnosis.rows],
        "unchecked": [
            {"file": each.shown, "client": each.client, "servers": each.servers} for each in diagnosis.unchecked
        ],
        "settings": [
            {"layer": layer, "file": shown, "rules": list(map(_rule_json, rules))}
            for layer, shown, rules in diagnosis.settings
        ],
        "frozen": diagnosis.frozen,
        "requests": list(map(request_json, diagnosis.requests)),
        "warnings": diagnosis.warnings,
        "problems": problems,
    }
    return json_text(document, indent=2) + "\n"


def _rule_lines(rule: Rule) -> Iterator[Line]:
    server = rule.server if re.fullmatch(r"[\w-]+", rule.server or "") else json.dumps(rule.server)
    key = rule.key if rule.server is None else f"servers.{server}.{rule.key}"
    value = json.dumps(as_written(int(rule.value)) if rule.key == "min-age" else rule.value, ensure_ascii=False)
    yield [f"    {key} = {value}"]
    if rule.overruled_by:
        yield ["      ", Styled(f"overruled by {rule.overruled_by}: {rule.effect}", "yellow")]


def _rule_json(rule: Rule) -> JsonObject:
    overruled = rule.overruled_by and {"by": rule.overruled_by, "effect": rule.effect}
    return {"key": rule.key, "value": rule.value, "server": rule.server, "overruled": overruled}


def _release_lines(facts: Facts, *, has_problem: bool) -> Iterator[Line]:
    ready = facts.readiness
    if facts.starts and facts.release:
        summary = tree_summary(ready.tree) if ready and not facts.bypassed else facts.release.label
        yield ["    ", Styled("release ", "dim"), summary]
    if ready and ready.install == "installing":
        yield ["    ", *labelled("note", "yellow", "it is being installed now; connect to it once that has ended")]
    elif ready and ready.install == "absent" and not has_problem:
        note = f"it is not installed yet, so its first start is slow; run `{facts.command('install')}`"
        yield ["    ", *labelled("note", "yellow", note)]


def _release_json(facts: Facts) -> JsonObject | None:
    if facts.release is None:
        return None
    ready = None if facts.bypassed else facts.readiness
    install = ready.install if ready else "unknown"
    return tree_json(facts.release, ready.tree if ready else None) | {"enforced": facts.enforced, "install": install}


def _airlock_lines(facts: Facts) -> Iterator[Line]:
    if facts.starts and facts.declaration.guarded:
        for summary in held_summaries(facts.held):
            yield ["    ", Styled("holds ", "dim"), summary]
    for idle in facts.held.idle_settings if facts.starts else ():
        if not idle.weakens:  # The others are problems.
            yield ["    ", *labelled("note", "yellow", idle.message)]


def _states(facts: Facts) -> list[str]:
    result = facts.result
    if facts.shadowed_by:
        return [f"shadowed by {facts.shadowed_by.place}"]
    if not facts.starts:
        return ["disabled"]
    if result.error:
        return ["cannot be checked"]
    stopped = ["revoked" if result.expectation.revoked else "denied"] if result.expectation.denial else []
    return [
        *(stopped or (["blocked now"] if facts.blocking_guard else [])),
        "pinned" if facts.pinned else "new launch" if result.expectation.pin else "not pinned",
        *(reason for reason in ("unsigned", "unlocked") if reason in facts.unmet),
        "guarded" if facts.declaration.guarded else "not guarded",
    ]


def _other_problems(diagnosis: Diagnosis) -> list[Problem]:
    findings = (_finding(result, flags) for result, flags in diagnosis.findings)
    return [*diagnosis.problems, *findings, *map(_unchecked, diagnosis.unchecked)]


def _finding(result: Result, flags: Sequence[str]) -> Problem:
    """In the words of `verify`."""
    invocation = wording.Invocation("", flags)
    hints = wording.next_steps(Report((result,)), invocation)
    message, command = f"{result.server} {wording.headline(result)}", invocation.command("verify", (), "--offline")
    return Problem(cast(Kind, result.verdict.reason), message, command, hints[0] if hints else None)


def _unchecked(config: UncheckedConfig) -> Problem:
    command = wording.Invocation("", ["--config", str(config.shown)]).command("trust", (), "--offline")
    return Problem(
        "unchecked", f"{config.shown} {wording.unchecked_headline(config)}", command, wording.UNCHECKED_REMEDY
    )


def _server(row: Row) -> JsonObject:
    facts = row.facts
    declaration, expectation = facts.declaration, facts.result.expectation
    return {
        "server": declaration.id,
        "client": declaration.client,
        "scope": declaration.scope,
        "source": declaration.place,
        "starts": facts.starts,
        "pinned": facts.pinned,
        "guarded": declaration.guarded and facts.shadowed_by is None,
        "shadowed": facts.shadowed_by is not None,
        "shadowedBy": facts.shadowed_by and facts.shadowed_by.place,
        "revoked": expectation.revoked,
        "denied": expectation.denial is not None,
        "blocked": facts.blocking_guard is not None,
        "unmet": list(facts.unmet),
        "release": _release_json(facts),
        "airlock": held_json(facts.held),
        "problems": [problem.kind for problem in row.problems],
    }


def _problem(problem: Problem, facts: Facts | None = None) -> JsonObject:
    about = facts.declaration if facts else None
    return {**problem._asdict(), "server": about and about.id, "client": about and about.client}
