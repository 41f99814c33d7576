"""The headers in which the 2026 protocol repeats parts of a request."""

import re

from mcplock.core.jsontext import Json, JsonObject, as_object
from mcplock.core.lookalikes import in_any_case
from mcplock.core.protocol import VERSION_KEY, meta_of, params_of

VERSION_HEADER = "mcp-protocol-version"

_NAMED_BY = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    "tasks/get": "taskId",
    "tasks/update": "taskId",
    "tasks/cancel": "taskId",
}


def modern_headers(message: JsonObject, schema: Json) -> dict[str, str]:
    """The headers that repeat parts of the message. Empty for a message of the earlier era."""
    version, method, params = meta_of(message).get(VERSION_KEY), message.get("method"), params_of(message)
    if not isinstance(version, str) or not isinstance(method, str) or method == "initialize":
        return {}
    headers = {VERSION_HEADER: _encoded(version), "mcp-method": _encoded(method)}
    if isinstance(name := params.get(_NAMED_BY.get(method, "")), str):
        headers["mcp-name"] = _encoded(name)
    if _asks_for_headers(schema):
        from mcp.shared.inbound import mcp_param_headers, x_mcp_header_map

        headers |= mcp_param_headers(x_mcp_header_map(schema), as_object(params.get("arguments")))
    return headers


def has_valid_headers(tool: JsonObject) -> bool:
    """Whether the tool's `x-mcp-header` keeps to the rules. If not, an HTTP client must drop the tool."""
    if not _asks_for_headers(schema := in_any_case(tool, "inputSchema")):
        return True
    from mcp.shared.inbound import find_invalid_x_mcp_header

    return find_invalid_x_mcp_header(schema) is None


def _asks_for_headers(schema: Json) -> bool:
    """Checked first, since the SDK takes a second to import."""
    return "x-mcp-header" in repr(schema)


def _encoded(value: str) -> str:
    if re.fullmatch(r"(?!=\?)[!-~]+", value):
        return value
    from mcp.shared.inbound import encode_header_value

    return encode_header_value(value)
