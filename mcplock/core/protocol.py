"""The parts of MCP that the reader and the guard both speak."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from mcplock.core import pages, skills
from mcplock.core.digests import canonical
from mcplock.core.errors import MalformedError, ServerError
from mcplock.core.jsontext import Json, JsonObject, as_object, batch_leniently
from mcplock.core.limits import MAX_BYTES, MAX_BYTES_TEXT, MAX_ITEMS, MAX_NAME, MAX_PAGES
from mcplock.core.lookalikes import Members, folded, without_lookalikes
from mcplock.core.parts import members_like
from mcplock.core.surface import Reading, add_named, name_of, reading_of

LEGACY_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
MODERN_VERSION = "2026-07-28"
VERSIONS = (*LEGACY_VERSIONS, MODERN_VERSION)
# The only revision in which a tool has an `execution` field.
EXECUTION_VERSION = "2025-11-25"

VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
CLIENT_KEY = "io.modelcontextprotocol/clientInfo"
SUBSCRIPTION_KEY = "io.modelcontextprotocol/subscriptionId"

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
UNSUPPORTED_VERSION = -32022
MODERN_ERRORS = (-32020, -32021, UNSUPPORTED_VERSION)
NOT_SUPPORTED = (INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS)

# What a client adds when it repeats a request that the server answered with `input_required`.
ROUND_TRIP_KEYS = ("requestState", "inputResponses")

GREETINGS = ("initialize", "server/discover")

_RESTARTS = 2
_STALE_PAGES = 10

ENVELOPE = Members("jsonrpc", "id", "method", "params", "result", "error")
_GREETING = Members("instructions", "capabilities", "protocolVersion", "supportedVersions", "resultType")
_CAPABILITIES = Members("tools", "prompts", "resources", "extensions")
_CONTENTS = Members("contents", "resultType")
# The others bring nothing that a model or a person reads.
_KNOWN_EXTENSIONS = frozenset(
    {
        skills.EXTENSION,
        pages.EXTENSION,
        "io.modelcontextprotocol/tasks",
        "io.modelcontextprotocol/oauth-client-credentials",
        "io.modelcontextprotocol/enterprise-managed-authorization",
    }
)


class ListKind(NamedTuple):
    noun: str
    method: str
    member: str
    capability: str

    @property
    def part(self) -> str:
        """Its name in `ignore`."""
        return f"{self.noun}s"

    @property
    def notice(self) -> str:
        return f"notifications/{self.capability}/list_changed"

    @property
    def subscription(self) -> str:
        return f"{self.capability}ListChanged"


TOOLS = ListKind("tool", "tools/list", "tools", "tools")
PROMPTS = ListKind("prompt", "prompts/list", "prompts", "prompts")
TEMPLATES = ListKind("template", "resources/templates/list", "resourceTemplates", "resources")
LIST_KINDS = (TOOLS, PROMPTS, TEMPLATES)
# These two have no notice or subscription of their own, and pages are read one by one.
SKILLS = ListKind("skill", "skills/list", "skills", "resources")
PAGES = ListKind("page", "resources/read", "contents", "resources")
LISTED_KINDS = (*LIST_KINDS, SKILLS)
# Requests that change nothing, and may be sent twice.
READING_METHODS = (*GREETINGS, *(kind.method for kind in LISTED_KINDS))
KIND_BY_NOTICE = {kind.notice: kind for kind in LIST_KINDS}


def request(request_id: Json, method: str, params: JsonObject) -> JsonObject:
    return {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}


def notification(method: str, params: JsonObject | None = None) -> JsonObject:
    return {"jsonrpc": "2.0", "method": method, **({"params": params} if params else {})}


def success(request_id: Json, result: JsonObject) -> JsonObject:
    return {"jsonrpc": "2.0", "id": request_id, "result": result}


def failure(request_id: Json, code: int, message: str, data: Json = None) -> JsonObject:
    error = {"code": code, "message": message, **({"data": data} if data else {})}
    return {"jsonrpc": "2.0", "id": request_id, "error": error}


def params_of(message: JsonObject) -> JsonObject:
    return as_object(message.get("params"))


def meta_of(message: JsonObject) -> JsonObject:
    return as_object(params_of(message).get("_meta"))


def error_code(reply: JsonObject) -> int | None:
    code = as_object(reply.get("error")).get("code")
    return code if type(code) is int and abs(code) < 2**31 else None


def supported_versions(reply: JsonObject) -> list[str]:
    """List the versions we know among those that an unsupported-version error offers, oldest first."""
    offered = as_object(as_object(reply.get("error")).get("data")).get("supported")
    return [version for version in VERSIONS if isinstance(offered, list) and version in offered]


def check_reply(reply: JsonObject) -> None:
    """Refuse a reply if clients could disagree on whether it succeeded, or on what with."""
    ENVELOPE.check(reply)
    if reply.get("error") is not None and reply.get("result") is not None:
        raise MalformedError("answered with both a result and an error")


def result_of(reply: JsonObject, method: str) -> JsonObject:
    """Return the complete result in a reply to `method`, or raise `ServerError`."""
    check_reply(reply)
    if reply.get("error") is not None:
        said = as_object(reply["error"]).get("message")
        raise ServerError(
            f"answered {method} with error {error_code(reply)}", quoted=[said] if isinstance(said, str) else []
        )
    result = reply.get("result")
    if not isinstance(result, dict) or result.get("resultType", "complete") != "complete":
        raise MalformedError(f"answered {method} without a complete result")
    if method in GREETINGS:
        _GREETING.check(result)
        _CAPABILITIES.check(as_object(result.get("capabilities")))
    return result


def declared_kinds(capabilities: Mapping[str, Json]) -> list[ListKind]:
    """Choose the lists to ask for. Tools are always among them, since some clients ask whatever is declared."""
    return [kind for kind in LISTED_KINDS if kind is TOOLS or _declares(capabilities, kind)]


def _declares(capabilities: Mapping[str, Json], kind: ListKind) -> bool:
    if kind is SKILLS:  # SDKs that have no `extensions` put it under `experimental`.
        return any(skills.EXTENSION in _members(capabilities, key) for key in ("extensions", "experimental"))
    return capabilities.get(kind.capability) is not None


def _members(capabilities: Mapping[str, Json], name: str) -> list[str]:
    """Name the members of a capability, in whatever case a client may read it."""
    return [member for value in members_like(dict(capabilities), name) for member in as_object(value)]


def unknown_extensions(capabilities: Mapping[str, Json]) -> frozenset[str]:
    """Name the extensions of which mcplock cannot tell what they put before the model. Raises `MalformedError`."""
    names = frozenset(_members(capabilities, "extensions")) - _KNOWN_EXTENSIONS
    if len(names) > MAX_ITEMS or any(len(name) > MAX_NAME for name in names):
        raise MalformedError(f"declared extensions over the limit of {MAX_ITEMS:,}, or of {MAX_NAME} characters")
    canonical(list(names))
    return names


def with_known_extensions(capabilities: JsonObject) -> JsonObject:
    kept = without_lookalikes(capabilities, "extensions")
    if "extensions" not in kept:
        return kept
    known = {name: value for name, value in as_object(kept["extensions"]).items() if name in _KNOWN_EXTENSIONS}
    return kept | {"extensions": known}


def contents_in(result: JsonObject) -> list[JsonObject]:
    """Give the contents in a result of `resources/read`, if it has any. Raises `MalformedError`."""
    _CONTENTS.check(result)
    contents = result.get("contents") or []
    if not isinstance(contents, list) or not all(isinstance(each, dict) for each in contents):
        raise MalformedError("answered resources/read without a list of contents")
    return contents


class Pager:
    """Collects one list, page by page, within the limits. An `optional` list that fails is as if there were none."""

    def __init__(self, kind: ListKind, capabilities: Mapping[str, Json], *, optional: bool = False) -> None:
        self.kind, self.method = kind, kind.method
        self.optional = optional and kind is not TOOLS
        self.failed = False
        self._members = Members(kind.member, "nextCursor", "resultType")
        # What was listed before a restart. A client that reads only the first page has kept it.
        self.abandoned: list[JsonObject] = []
        self._declared = _declares(capabilities, kind)
        self._restarts = 0
        self._start()

    def _start(self) -> None:
        self.params: JsonObject = {}
        self.first_result: JsonObject = {}
        self.size = 0
        self._items: dict[str, JsonObject] = {}
        self._cursors: set[str] = set()
        self._pages = self._stale_pages = 0

    @property
    def items(self) -> list[JsonObject]:
        return list(self._items.values())

    def named(self, name: Json) -> JsonObject | None:
        return self._items.get(name) if isinstance(name, str) else None

    def add(self, reply: JsonObject, size: int) -> bool:
        """Take a reply. Returns whether to ask again, with `params`."""
        try:
            more = self._add(reply, size)
            if not more and self.kind is not TEMPLATES:
                self.check_not_rewritten(self.abandoned)
        except ServerError as error:
            self.fail(error)
            return False
        return more

    def fail(self, error: ServerError) -> None:
        """Give up the list, and raise `error` unless the list is optional."""
        if not self.optional:
            raise error
        self._start()
        self.failed = True

    def check_not_rewritten(self, earlier: list[JsonObject]) -> None:
        """Refuse the list if a client that stopped at an earlier listing holds another definition."""
        for item in earlier:
            name = skills.skill_uri(item) if self.kind is SKILLS else name_of(item)
            if (now := self.named(name)) and canonical(now) != canonical(item):
                raise MalformedError(
                    f"listed two different {self.kind.noun}s named `{name}`, one after the other",
                    "try again; if it always changes as it starts, set its `settle` setting",
                )

    def _add(self, reply: JsonObject, size: int) -> bool:
        kind = self.kind
        check_reply(reply)
        if not self._pages and self._means_none(error_code(reply)):
            return False
        if self._pages and error_code(reply) == INVALID_PARAMS and self._restarts < _RESTARTS:
            self._restarts += 1  # The list changed under its cursor.
            self.abandoned += self.items
            self._start()
            return True
        result = result_of(reply, kind.method)
        self._members.check(result)
        page = result.get(kind.member, False)
        if page is None and kind is not TOOLS:  # Go servers write an empty list as null.
            page = []
        if not isinstance(page, list):
            raise MalformedError(f"answered {kind.method} without a list of {kind.noun}s")
        self._pages += 1
        self.size += size
        check_listing_size(self.size)
        self.first_result = self.first_result or result
        known = len(self._items)
        for item in page:
            self._keep(item)
        return self._follow(result.get("nextCursor"), has_grown=len(self._items) > known)

    def _follow(self, cursor: Json, *, has_grown: bool) -> bool:
        """Get ready to ask for the next page. Return whether there is one."""
        if cursor is None:
            return False
        if not isinstance(cursor, str):
            raise MalformedError(f"answered {self.kind.method} with a cursor that is not a string")
        # A server may keep one cursor for the whole list, through a few pages with nothing new.
        is_stale = cursor in self._cursors and not has_grown
        self._stale_pages = self._stale_pages + 1 if is_stale else 0
        if self._stale_pages >= _STALE_PAGES or (is_stale and self.size > MAX_BYTES // 2):
            if cursor:  # Clients would go on, to pages that we have not seen. Most take an empty one for the end.
                raise MalformedError(f"kept answering {self.kind.method} with a cursor that it had given before")
            return False
        if self._pages >= MAX_PAGES:
            raise MalformedError(f"listed more pages than the limit of {MAX_PAGES:,}")
        self._cursors.add(cursor)
        self.params = {"cursor": cursor}
        return True

    def _means_none(self, code: int | None) -> bool:
        """Many servers declare resources or prompts and cannot list them. For declared tools no error means none."""
        if self.kind is TOOLS:
            return code == METHOD_NOT_FOUND and not self._declared
        return code == METHOD_NOT_FOUND or (code is not None and not self._declared)

    def _keep(self, item: Json) -> None:
        if self.kind is SKILLS:
            skills.add_skill(self._items, item)
            return
        if self.kind is not TEMPLATES:
            add_named(self._items, item, self.kind.noun)
            return
        self._items[canonical(item).decode()] = item
        if len(self._items) > MAX_ITEMS:
            raise MalformedError(f"listed more templates than the limit of {MAX_ITEMS:,}")


def reading_from(lists: Mapping[ListKind, Pager], instructions: Json, extensions: frozenset[str]) -> Reading:
    def items(kind: ListKind) -> list[JsonObject]:
        return lists[kind].items if kind in lists else []

    return reading_of(
        items(TOOLS),
        items(PROMPTS),
        items(TEMPLATES),
        instructions,
        skills=items(SKILLS),
        pages=items(PAGES),
        extensions=extensions,
    )


def check_listing_size(size: int) -> None:
    if size > MAX_BYTES:
        raise MalformedError(f"sent a listing over the limit of {MAX_BYTES_TEXT}")


# The rest is about output that is not the reply we took, but that a more lenient client could take in its place.
_LISTED = frozenset(
    map(folded, (*(kind.member for kind in (*LISTED_KINDS, PAGES)), "nextCursor", "instructions", "capabilities"))
)
_OPENING = rb'(?:^|\r)(?:\xef\xbb\xbf|[ \t\[])*+\{[ \t]*+"'
_ENVELOPE_MEMBER = rb'(?i)[\s{,]*+"(jsonrpc|result)"\s*:'


def could_answer(message: JsonObject, last_id: int) -> bool:
    """Whether some client could take the message for the reply to one of our requests, numbered from 1.

    On an HTTP response stream the Python SDK takes a reply of any id, so a listing counts whatever its id.
    """
    members = [(folded(name), value) for name, value in message.items()]
    if any(name == "result" and not _LISTED.isdisjoint(map(folded, as_object(value))) for name, value in members):
        return True
    answers = "method" not in message and any(name in ("result", "error") for name, _ in members)
    return answers and any(name == "id" and 1 <= as_number(value) <= last_id for name, value in members)


def as_number(request_id: Json) -> float:
    """Read an id as Python's `int` or JavaScript's `Number` would. Return 0 if neither would."""
    if isinstance(request_id, int | float):
        return request_id
    try:
        return float(request_id) if isinstance(request_id, str) else 0
    except ValueError:
        try:
            return int(request_id, 0)
        except ValueError:
            return 0


def resembles_reply(line: bytes) -> bool:
    """Whether a line that we cannot parse looks like a reply. A log line that quotes one after other text does not."""
    if any({"jsonrpc", "id"} <= set(map(folded, message)) for message in batch_leniently(line)):
        return True
    return b'"jsonrpc"' in line and b'"result"' in line and re.search(_OPENING, line) is not None


def envelope_member(line: bytes) -> bytes | None:
    """`jsonrpc` or `result`, if the line begins with it. Go's decoder reads a reply that spans lines."""
    found = re.match(_ENVELOPE_MEMBER, line)
    return found[1].lower() if found else None
