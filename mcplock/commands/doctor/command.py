"""`doctor`: a line for each server under its client, then each problem with its command."""

import json
import re
from collections.abc import Iterator, Sequence

from mcplock.audit.origin import origin_keys
from mcplock.commands.airlock.text import held_json, held_summaries, request_json, request_summary
from mcplock.commands.doctor.diagnosis import Facts, Problem
from mcplock.commands.doctor.gathering import Diagnosis, diagnose
from mcplock.commands.doctor.inventory import inventory_keys, log_inventory
from mcplock.commands.doctor.rules_in_force import Rule
from mcplock.commands.options import FormatOptions
from mcplock.commands.release_text import tree_json, tree_summary
from mcplock.config.clients.dialects import DIALECT_BY_KEY
from mcplock.core.durations import as_written
from mcplock.core.escaping import json_text
from mcplock.core.jsontext import JsonObject
from mcplock.core.version import __version__
from mcplock.report import wording
from mcplock.report.json_report import VERSION
from mcplock.report.sandbox_text import refusal_json, refusal_lines
from mcplock.report.terminal import Line, Styled, stdout
from mcplock.report.text import column_width, done, hint, labelled
from mcplock.report.wording import count
from mcplock.sandbox.step import why_none

Options = FormatOptions
_WIDEST_COLUMN = 40
_MOST_REFUSALS = 3
# Stands in a message for the entries that it is about.
_PLACES = "{places}"


def run(options: Options) -> int:
    """Say whether you are protected here, and why a server is gone. Starts nothing.

    Example: mcplock doctor
    """
    diagnosis = diagnose()
    if fault := log_inventory(diagnosis):
        diagnosis.warnings.append(fault.message)
    code = 1 if diagnosis.problems or any(row.problems for row in diagnosis.rows) else 0
    if options.format == "json":
        stdout().write(_json(diagnosis, code))
    else:
        stdout().show(_lines(diagnosis))
    return code


def _lines(diagnosis: Diagnosis) -> Iterator[Line]:
    yield from _client_lines(diagnosis.rows)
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
    for warning in diagnosis.warnings:
        yield labelled("warning", "yellow", warning)
    problems = dict.fromkeys([*_of_servers(diagnosis.rows), *diagnosis.problems])
    for problem in problems:
        yield labelled("problem", "red", problem.message)
        yield ["  ", *labelled("run", "cyan", problem.command)]
        if problem.hint:
            yield ["  ", *hint(problem.hint)]
    yield _summary(diagnosis.rows, len(problems))


def _of_servers(rows: Sequence[Facts]) -> Iterator[Problem]:
    """Name each problem of a server once. One that says where it is gets the places of all the entries that have it."""
    places: dict[Problem, list[str]] = {}
    for row in rows:
        server, place = row.declaration.id, row.declaration.place
        for problem in row.problems:
            message = problem.message.replace(f"{place}:", f"{_PLACES}:")
            places.setdefault(problem._replace(message=f"{server} {message}"), []).append(place)
    for problem, own in places.items():
        yield problem._replace(message=problem.message.replace(_PLACES, ", ".join(dict.fromkeys(own))))


def _client_lines(rows: Sequence[Facts]) -> Iterator[Line]:
    by_client: dict[str, list[Facts]] = {}
    for row in rows:
        by_client.setdefault(row.declaration.client, []).append(row)
    id_width = column_width((row.declaration.id for row in rows), _WIDEST_COLUMN)
    place_width = column_width((row.declaration.place for row in rows), _WIDEST_COLUMN)
    for client, own in by_client.items():
        yield [Styled(DIALECT_BY_KEY[client].name, "bold")]
        for facts in own:
            style = "green" if facts.starts else "dim"
            state = Styled(", ".join(_states(facts)), "red" if facts.problems else style)
            name, place = facts.declaration.id.ljust(id_width), facts.declaration.place.ljust(place_width)
            yield ["  ", name, "  ", Styled(place, "dim"), "  ", state]
            yield from _release_lines(facts)
            yield from _sandbox_lines(facts)
            yield from _airlock_lines(facts)
        yield []


def _summary(rows: Sequence[Facts], problems: int) -> Line:
    started = [row.result for row in rows if row.starts]
    clients = {row.declaration.client for row in rows}
    size = f"{count(len(wording.ids_of(started)), 'server')} in {count(len(clients), 'client')}"
    if problems:
        return [f"Checked {size}: {count(problems, 'problem')}{wording.floating(started)}"]
    if started:
        return done(f"Protected: {size}, each pinned and guarded{wording.floating(started)}")
    return ["No client would start an MCP server here"]


def _json(diagnosis: Diagnosis, exit_code: int) -> str:
    about = [(each, row.declaration.id, row.declaration.client) for row in diagnosis.rows for each in row.problems]
    problems = [*about, *((each, None, None) for each in diagnosis.problems)]
    origin = origin_keys(None)
    document = {
        "version": VERSION,
        "exitCode": exit_code,
        "user": origin["user"],
        "host": origin["host"],
        "mcplock": diagnosis.program,
        "mcplockVersion": __version__,
        "servers": [_server(row) for row in diagnosis.rows],
        "unchecked": [
            {"file": each.shown, "client": each.client, "servers": each.servers} for each in diagnosis.unchecked
        ],
        "settings": [
            {"layer": layer, "file": shown, "rules": list(map(_rule_json, rules))}
            for layer, shown, rules in diagnosis.settings
        ],
        "noSandbox": why_none(),
        "frozen": diagnosis.frozen,
        "requests": list(map(request_json, diagnosis.requests)),
        "warnings": diagnosis.warnings,
        "problems": [{**each._asdict(), "server": server, "client": client} for each, server, client in problems],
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


def _release_lines(facts: Facts) -> Iterator[Line]:
    ready = facts.readiness
    if facts.starts and facts.release:
        summary = tree_summary(ready.tree) if ready and not facts.bypassed else facts.release.label
        yield ["    ", Styled("release ", "dim"), summary]
    if ready and ready.install == "installing":
        yield ["    ", *labelled("note", "yellow", "it is being installed now; connect to it once that has ended")]
    elif ready and ready.install == "absent" and not facts.problems:
        note = f"it is not installed yet, so its first start is slow; run `{facts.command('install')}`"
        yield ["    ", *labelled("note", "yellow", note)]


def _release_json(facts: Facts) -> JsonObject | None:
    if facts.release is None:
        return None
    ready = None if facts.bypassed else facts.readiness
    install = ready.install if ready else "unknown"
    return tree_json(facts.release, ready.tree if ready else None) | {"enforced": facts.enforced, "install": install}


def _sandbox_lines(facts: Facts) -> Iterator[Line]:
    if (sandbox := facts.sandbox) is None:
        return
    for _, grants in facts.result.expectation.sandbox_tables:
        yield ["    ", Styled("sandbox ", "dim"), str(grants)]
    if sandbox.is_exempt:
        note = f"it runs unconfined, as your settings allow: there is no sandbox here, since {sandbox.why_none}"
        yield ["    ", *labelled("note", "yellow", note)]
    yield from refusal_lines(sandbox.refusals, "    ", _MOST_REFUSALS)
    if sandbox.refusals:
        yield ["    ", *hint(f"if it needs that, run `{facts.command('sandbox')}`")]


def _sandbox_json(facts: Facts) -> JsonObject | None:
    if (sandbox := facts.sandbox) is None:
        return None
    return {
        "tables": [{"file": source, **grants.as_json()} for source, grants in facts.result.expectation.sandbox_tables],
        "enforced": _is_confined(facts),
        "refused": list(map(refusal_json, sandbox.refusals)),
    }


def _is_confined(facts: Facts) -> bool:
    """Whether the client starts it in its sandbox, or not at all."""
    is_applied = facts.sandbox is not None and not facts.sandbox.is_exempt
    return is_applied and facts.result.expectation.keeps_to_sandbox and facts.declaration.guarded


def _airlock_lines(facts: Facts) -> Iterator[Line]:
    if facts.starts and facts.declaration.guarded:
        for summary in held_summaries(facts.held):
            yield ["    ", Styled("holds ", "dim"), summary]
    for idle in facts.held.idle_settings if facts.starts else ():
        if not idle.weakens:  # The others are problems.
            yield ["    ", *labelled("note", "yellow", idle.message)]


def _states(facts: Facts) -> list[str]:
    """Describe a declaration for people."""
    result = facts.result
    if facts.shadowed_by:
        return [f"shadowed by {facts.shadowed_by.place}"]
    if not facts.starts:
        return ["disabled"]
    if result.error:
        return ["cannot be checked"]
    states = []
    if result.expectation.denial:
        states.append("revoked" if result.expectation.revoked else "denied")
    elif facts.blocking_guard:
        states.append("blocked now")
    if result.expectation.pin:
        states.append("pinned" if facts.pinned else "new launch")
    else:
        states.append("not pinned")
    states += [reason for reason in ("unsigned", "unlocked", "unconfined") if reason in facts.unmet]
    states.append("guarded" if facts.declaration.guarded else "not guarded")
    return [*states, "confined"] if _is_confined(facts) and not (facts.sandbox and facts.sandbox.why_none) else states


def _server(facts: Facts) -> JsonObject:
    declaration, expectation = facts.declaration, facts.result.expectation
    return {
        **inventory_keys(facts),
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
        "sandbox": _sandbox_json(facts),
        "airlock": held_json(facts.held),
        "problems": [problem.kind for problem in facts.problems],
    }
