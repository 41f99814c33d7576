"""The airlock's records in the audit log. They name a payload only by its salted digest."""

from pathlib import Path

from mcplock.airlock.request import ApprovalRequest
from mcplock.audit import log as audit
from mcplock.audit import writer
from mcplock.core.errors import StoreError
from mcplock.core.jsontext import Json, JsonObject


def about(request: ApprovalRequest) -> JsonObject:
    subject = request.subject
    facts = {"server": subject.server, "tool": subject.tool, "toolDigest": subject.tool_digest}
    return {**facts, "request": request.id, "payloadDigest": request.payload}


def log(path: Path | None, event: str, **facts: Json) -> audit.Link | None:
    """Returns the chain's new head. A log that was asked for must be written; the default one is a courtesy."""
    try:
        return writer.write([{"event": event, **facts}], path)
    except StoreError:
        if path:
            raise
        return None
