"""An audit record as messages for a local syslog daemon, in the form that the C library gives them."""

from mcplock.core.escaping import json_text
from mcplock.core.jsontext import JsonObject

_AUTHPRIV = 10
_WARNING, _NOTICE, _INFO = 4, 5, 6
_ALARMING = ("policy_violation", "revocation", "freeze", "mcp_call_denied", "audit_torn_record", "audit_head_lost")
_ROUTINE = ("mcp_tool_surface", "mcp_tool_call", "audit_rotated")
# Repeated in each part of a long record while they fit, so that a collector's rules match without joining the parts.
_SUMMARY = ("seq", "hash", "time", "event", "outcome", "reason", "user", "host", "server", "client", "project")
_PART_KEYS = len(',"part":1000000,"parts":1000000,"text":""')


def messages_of(record: JsonObject, stamp: str, pid: int, longest: int) -> list[bytes]:
    """One message; or, since a daemon would cut a longer one, numbered parts whose `text` joins to the record."""
    header, line = f"<{_AUTHPRIV * 8 + _severity(record)}>{stamp} mcplock[{pid}]: ", json_text(record)
    if len(header) + len(line) <= longest:
        return [(header + line).encode()]
    summary: JsonObject = {}
    for key in _SUMMARY:
        if key in record and len(json_text({**summary, key: record[key]})) <= longest // 3:
            summary[key] = record[key]
    # The line is printable ASCII, so quoting it at most doubles it.
    step = (longest - len(header) - len(json_text(summary)) - _PART_KEYS) // 2
    texts = [line[start : start + step] for start in range(0, len(line), step)]
    parts = ({**summary, "part": number, "parts": len(texts), "text": text} for number, text in enumerate(texts, 1))
    return [(header + json_text(part)).encode() for part in parts]


def _severity(record: JsonObject) -> int:
    event, outcome = record.get("event"), record.get("outcome")
    if event in _ALARMING or outcome in ("fail", "error", "block", "failed"):
        return _WARNING
    return _INFO if event in _ROUTINE and outcome != "warn" else _NOTICE
