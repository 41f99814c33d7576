"""`--format sarif`: SARIF 2.1.0 for code scanning."""

import re
from collections.abc import Iterable
from urllib.parse import quote

from mcplock.commands.verify.annotations import RULES, Annotation
from mcplock.core.digests import bare, digest
from mcplock.core.escaping import json_text, visible
from mcplock.core.jsontext import JsonObject
from mcplock.core.version import __version__

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_UNREADABLE = "mcplock/unreadable"


def sarif_report(annotations: Iterable[Annotation], exit_code: int, left_out: Iterable[str], *, ran: bool) -> str:
    """Write the SARIF document.

    `ran` is false if nothing was judged: GitHub takes no alerts from a run that did not succeed, and closes none.
    """
    rules = [
        {
            "id": f"mcplock/{name}",
            "shortDescription": {"text": rule.title},
            "fullDescription": {"text": rule.description},
            "help": {"text": rule.help},
        }
        for name, rule in sorted(RULES.items(), key=lambda pair: pair[1].number)
    ]
    results = list(map(_result, annotations))
    notes = [{"level": "note", "message": _message(text)} for text in left_out]
    notes += [{"level": "error", "message": each["message"]} for each in results if each["ruleId"] == _UNREADABLE]
    run = {
        "tool": {"driver": {"name": "mcplock", "version": __version__, "rules": rules}},
        "invocations": [{"executionSuccessful": ran, "exitCode": exit_code, "toolExecutionNotifications": notes}],
        "results": results,
    }
    return json_text({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _message(text: str) -> JsonObject:
    """Even in plain text, brackets make a link and braces a placeholder; some viewers also render HTML."""
    return {"text": re.sub(r"[\[\]{}<]", lambda found: f"\\x{ord(found[0]):02x}", visible(text))}


def _result(annotation: Annotation) -> JsonObject:
    """`primaryLocationLineHash` is left to `upload-sarif`, which calculates it and warns of any other value."""
    about = bare(digest([annotation.rule, *map(visible, annotation.about)]))
    place = {
        "artifactLocation": {"uri": quote(annotation.file, errors="replace")},
        "region": {"startLine": annotation.line},
    }
    return {
        "ruleId": f"mcplock/{annotation.rule}",
        "ruleIndex": RULES[annotation.rule].number,
        "level": annotation.level,
        "message": _message(annotation.message),
        "locations": [{"physicalLocation": place}],
        "partialFingerprints": {"mcplock/v1": about},
    }
