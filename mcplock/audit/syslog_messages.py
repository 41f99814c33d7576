"""An audit record as messages for a local syslog daemon, in the form that the C library gives them."""

from typing import NamedTuple

from mcplock.core.escaping import json_text
from mcplock.core.jsontext import JsonObject

# The sender puts the facility and the severity first.
_PRIORITY = len("<84>")
_ALARMING = ("policy_violation", "revocation", "freeze", "mcp_call_denied", "audit_torn_record", "audit_head_lost")
_ROUTINE = ("mcp_tool_surface", "mcp_tool_call", "audit_rotated")
# Repeated in each part of a long record while they fit, so that a collector's rules match without joining the parts.
_SUMMARY = ("seq", "hash", "time", "event", "outcome", "reason", "user", "host", "server", "client", "project")
_PART_KEYS = len(',"part":1000000,"parts":1000000,"text":""')


class Message(NamedTuple):
    severity: str
    text: str


def messages_of(record: JsonObject, stamp: str, pid: int, longest: int) -> list[Message]:
    """The record as one message, or as numbered parts whose `text` joins to it. A daemon would cut a longer one."""
    severity, header, line = _severity(record), f"{stamp} mcplock[{pid}]: ", json_text(record)
    room = longest - _PRIORITY - len(header)
    if len(line) <= room:
        return [Message(severity, header + line)]
    summary: JsonObject = {}
    for key in _SUMMARY:
        if key in record and len(json_text({**summary, key: record[key]})) <= longest // 3:
            summary[key] = record[key]
    # The line is printable ASCII, so quoting it at most doubles it.
    step = (room - len(json_text(summary)) - _PART_KEYS) // 2
    texts = [line[start : start + step] for start in range(0, len(line), step)]
    parts = ({**summary, "part": number, "parts": len(texts), "text": text} for number, text in enumerate(texts, 1))
    return [Message(severity, header + json_text(part)) for part in parts]


def _severity(record: JsonObject) -> str:
    event, outcome = record.get("event"), record.get("outcome")
    if event in _ALARMING or outcome in ("fail", "error", "block", "failed"):
        return "warning"
    return "info" if event in _ROUTINE and outcome != "warn" else "notice"
