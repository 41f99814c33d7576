"""A report as annotations, each at a line of a file: what the GitHub and SARIF formats are made of."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from mcplock.core.changes import Change
from mcplock.core.result import Report, Result
from mcplock.report import wording
from mcplock.store.lockfile import LockLines


class Rule(NamedTuple):
    title: str
    description: str
    help: str


_REVIEW = "Run `mcplock diff` to see the text, and the `mcplock pin` command that it ends with to approve it."
# The ids are stable: code scanning keys its alerts on them.
RULES: Mapping[str, Rule] = {
    "widened": Rule("Tool widened", "A tool changed its hints so that some client runs it without asking.", _REVIEW),
    "changed": Rule("Surface changed", "A tool, prompt, template or instruction is not as it was pinned.", _REVIEW),
    "unpinned": Rule(
        "Server not pinned", "A configured server is not in the lock.", "Run `mcplock trust`, then `mcplock pin`."
    ),
    "new-launch": Rule(
        "Launch not pinned",
        "A server is started or reached in a way that the lock does not list.",
        "Review the config, then run `mcplock pin`.",
    ),
    "unconfigured": Rule(
        "Entry without a server", "The lock has an entry that no config names.", "Run `mcplock pin` to drop it."
    ),
    "denied": Rule(
        "Server denied",
        "Policy excludes a configured server, or it was revoked.",
        "Remove it from the config, or have the policy changed.",
    ),
    "doubtfully-disabled": Rule(
        "Server may not be disabled",
        "An entry is switched off by a key that its client may not obey.",
        "Remove the entry or the key.",
    ),
    "shadowed": Rule(
        "Server shadowed",
        "On this machine, a client starts something else under a server's id.",
        "Remove or rename the other declaration.",
    ),
    "unreadable": Rule(
        "Not checked",
        "A server, config, setting or the lock could not be read.",
        "Run `mcplock verify` to see the cause.",
    ),
    "unchecked": Rule(
        "File not checked",
        "A file declares MCP servers, and no lock covers it.",
        "Name it in the `configs` or `exclude` setting, or give its folder a lock of its own.",
    ),
    "unchecked-override": Rule(
        "Unchecked server loosened",
        "An entry can switch on or loosen a server that is declared outside the project.",
        "Declare the whole server in the project and pin it, or remove those keys.",
    ),
    "unlisted-guard": Rule(
        "Guard command not listed",
        "A client starts the guard with a command that could run any code.",
        "Review the command, then add it to the `guard-commands` setting.",
    ),
    "unenforced": Rule(
        "Protection not in force",
        "A locked release, the airlock or a server's settings do not act on what its client starts.",
        "Run `mcplock wrap` and commit the config, or correct the variable or setting that is named.",
    ),
    "unsigned": Rule(
        "Pin not signed",
        "The settings require a signature, and no enrolled signer has signed this entry of the lock.",
        "Have a signer run `mcplock diff`, and the `mcplock pin` command that it ends with.",
    ),
    "unlocked": Rule(
        "Release not locked",
        "The settings require a locked release, and this server starts a package without one.",
        "Run `mcplock pin --release`.",
    ),
    "unwrapped": Rule(
        "Server not wrapped",
        "The settings require the guard, and a client starts this server without one that can be relied on.",
        "Run `mcplock wrap` and commit the config, or remove the variable that is named.",
    ),
}


class Places(NamedTuple):
    """The lock's path from the repository's top, its lines if it exists, and the same path for each config."""

    lock: str
    lock_lines: LockLines | None
    configs: Mapping[str, str]


class Annotation(NamedTuple):
    rule: str
    level: Literal["warning", "error"]
    message: str
    file: str
    line: int
    # What it is about, whichever line that is on.
    about: tuple[str, ...]


def annotations_of(report: Report, places: Places) -> list[Annotation]:
    """The worst first: a runner shows only ten annotations of a level."""
    found = [annotation for result in report.results for annotation in _of_result(result, report, places)]
    for problem in report.problems:
        at = problem.place
        file, line = (places.configs.get(at.file, at.file), at.line) if at else (places.lock, 1)
        message = "; ".join(filter(None, (problem.message, problem.hint)))
        found.append(Annotation("unreadable", "error", message, file, line, (at.file if at else problem.message,)))
    level: Literal["warning", "error"] = "error" if report.unchecked_fail else "warning"
    for config in report.unchecked:
        message = f"{config.shown} {wording.unchecked_headline(config)}; {wording.UNCHECKED_REMEDY}"
        file = places.configs.get(config.shown, config.shown)
        found.append(Annotation("unchecked", level, message, file, 1, (config.shown,)))
    return sorted(
        found, key=lambda annotation: (annotation.rule not in ("widened", "denied"), annotation.level != "error")
    )


def _of_result(result: Result, report: Report, places: Places) -> Iterator[Annotation]:
    verdict, name = result.verdict, wording.subject(result, report)
    if verdict.outcome == "pass":
        return
    reminder = f"; {wording.STRICT_REMINDER}" if verdict.outcome == "warn" else ""
    variant = ("variants", verdict.variant.name) if verdict.variant and verdict.variant.name else ()

    def in_lock(*keys: str) -> tuple[str, int]:
        if places.lock_lines and result.expectation.pin:
            return places.lock, places.lock_lines.of(("servers", result.server, *variant, *keys))
        return in_config()

    def in_config() -> tuple[str, int]:
        declaration = result.declarations[0] if result.declarations else None
        return (
            (places.configs.get(declaration.source, declaration.source), declaration.line)
            if declaration
            else (places.lock, 1)
        )

    if verdict.reason not in ("changed", "widened"):
        where = in_lock() if verdict.reason in ("unconfigured", "unsigned") else in_config()
        level: Literal["warning", "error"] = "warning" if verdict.outcome == "warn" else "error"
        yield Annotation(
            verdict.reason, level, f"{name} {wording.headline(result)}{reminder}", *where, (result.server,)
        )
    for change in verdict.changes:
        level = "error" if change.widened or result.expectation.strict else "warning"
        about = (result.server, *variant, change.kind, change.name)
        message = f"{name}: {_described(change)}{reminder}"
        yield Annotation(
            "widened" if change.widened else "changed", level, message, *in_lock(*_lock_keys(change)), about
        )


def _lock_keys(change: Change) -> tuple[str, ...]:
    return (f"{change.kind}s", change.name) if change.kind in ("tool", "prompt") else (change.kind,)


def _described(change: Change) -> str:
    what = f"{change.kind} {change.name}" if change.kind in ("tool", "prompt") else change.kind
    text = (
        f"{what} changed: {wording.change_detail(change)}"
        if change.fields
        else f"{what} {wording.change_detail(change)}"
    )
    if change.widened:
        text += f"; widened: {wording.widening_detail(change)} ({'; '.join(wording.why_it_matters([change]))})"
    return text
