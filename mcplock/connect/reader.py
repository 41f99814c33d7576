"""Reads one server's surface. It never calls a tool."""

import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from mcplock.connect.channel import Channel, Listener
from mcplock.connect.conversation import Conversation
from mcplock.connect.identities import DEFAULT_IDENTITY, Identity
from mcplock.connect.skill_files import with_skill_files
from mcplock.core import protocol
from mcplock.core.errors import DeniedError, MalformedError, ServerError
from mcplock.core.jsontext import JsonObject, as_object
from mcplock.core.limits import EMPTY_LIST_WAIT
from mcplock.core.page_reading import PageReader
from mcplock.core.pages import page_uris
from mcplock.core.protocol import MODERN_VERSION, PAGES, SKILLS, TOOLS, ListKind, Pager
from mcplock.core.skills import is_dynamic, skill_uri
from mcplock.core.surface import Reading, name_of

_RELISTS = 5
# A server that has answered has nothing left to save, so it gets only a moment to see its input end.
_EXIT_GRACE = 0.05
_POLL = 0.15
# For a reply that we can do without: at most so many seconds, and at most this share of the timeout.
_PATIENCE, _PATIENCE_SHARE = 10.0, 0.25


class ClientOptions(NamedTuple):
    """How to present ourselves to a server."""

    identity: Identity = DEFAULT_IDENTITY
    version: str | None = None


class Pace(NamedTuple):
    """In seconds: for the whole reading, to wait after the handshake, and to keep the server running afterwards."""

    timeout: float
    settle: float = 0
    stay: float = 0

    @property
    def patience(self) -> float:
        return min(_PATIENCE, self.timeout * _PATIENCE_SHARE)


class _ProbeError(Exception):
    """Some older servers hang or exit when `server/discover` comes first."""


def read_server(
    start: Callable[[Listener], Channel],
    client: ClientOptions,
    workspace: Path,
    pace: Pace,
    ignore: Collection[str] = (),
) -> Reading:
    """Starts the server, reads all its lists and ends it. A list that `ignore` names may fail."""

    def attempt(*, probe: bool) -> Reading:
        conversation = Conversation(start, workspace, pace.timeout)
        try:
            reading = _read_over(conversation, client, pace, ignore, probe=probe)
            conversation.stay(pace.stay)
        finally:
            conversation.channel.close(_EXIT_GRACE)
        conversation.check()
        return reading

    try:
        return attempt(probe=client.identity.probes and client.version is None)
    except _ProbeError:
        return attempt(probe=False)


def _read_over(
    conversation: Conversation, client: ClientOptions, pace: Pace, ignore: Collection[str], *, probe: bool
) -> Reading:
    try:
        greeting, envelope = (probe and _probe(conversation, client.identity, pace)) or _open(conversation, client)
        conversation.pause(pace.settle)
        reading = _Lists(conversation, greeting, envelope, pace, ignore).read()
    except ServerError as error:
        error.quoted += tuple(conversation.channel.last_words())
        raise
    count = conversation.skipped_lines
    if not count:
        return reading
    lines, were = ("line", "was") if count == 1 else ("lines", "were")
    return reading._replace(notes=(*reading.notes, f"skipped {count} {lines} on its stdout that {were} not JSON-RPC"))


def _probe(conversation: Conversation, identity: Identity, pace: Pace) -> tuple[JsonObject, JsonObject] | None:
    """Like `_open`, as a client that prefers the 2026 era does it. None if the server declines."""
    envelope = _envelope(identity)
    try:
        reply, _ = conversation.ask("server/discover", envelope, pace.patience)
    except (MalformedError, DeniedError):
        raise
    except ServerError:
        raise _ProbeError from None
    protocol.check_reply(reply)
    offered = as_object(reply.get("result")).get("supportedVersions")
    if not isinstance(offered, list) or MODERN_VERSION not in offered:
        return None
    return protocol.result_of(reply, "server/discover"), envelope


def _open(conversation: Conversation, client: ClientOptions) -> tuple[JsonObject, JsonObject]:
    """The server's greeting, and the parameters that every later request carries."""
    identity, version = client
    if version == MODERN_VERSION:
        return _discover(conversation, identity)
    reply = _initialize(conversation, identity, version or identity.version)
    # A server of the 2026 era may refuse `initialize` with any code. A fault is no reason to change era.
    if version is None and protocol.error_code(reply) not in (None, protocol.INTERNAL_ERROR):
        offered = protocol.supported_versions(reply)
        if not offered or MODERN_VERSION in offered:
            try:
                return _discover(conversation, identity)
            except ServerError:
                if protocol.error_code(reply) in protocol.MODERN_ERRORS:
                    raise
        else:
            reply = _initialize(conversation, identity, offered[-1])
    greeting = protocol.result_of(reply, "initialize")
    if version and greeting.get("protocolVersion") != version:
        raise ServerError(f"does not speak protocol {version}", "leave out `--protocol`")
    conversation.tell(protocol.notification("notifications/initialized"))
    return greeting, {}


def _initialize(conversation: Conversation, identity: Identity, version: str) -> JsonObject:
    params = {"protocolVersion": version, "capabilities": identity.capabilities, "clientInfo": identity.info}
    reply, _ = conversation.ask("initialize", params)
    protocol.check_reply(reply)
    return reply


def _envelope(identity: Identity) -> JsonObject:
    meta = {
        protocol.VERSION_KEY: MODERN_VERSION,
        protocol.CAPABILITIES_KEY: identity.capabilities,
        protocol.CLIENT_KEY: identity.info,
    }
    return {"_meta": meta}


def _discover(conversation: Conversation, identity: Identity) -> tuple[JsonObject, JsonObject]:
    envelope = _envelope(identity)
    reply, _ = conversation.ask("server/discover", envelope)
    return protocol.result_of(reply, "server/discover"), envelope


def _some(uris: list[str]) -> str:
    return uris[0] + (f" and {len(uris) - 1:,} more" if uris[1:] else "")


class _Lists:
    """Reads every list of a greeted server, until they hold still."""

    def __init__(
        self,
        conversation: Conversation,
        greeting: JsonObject,
        envelope: JsonObject,
        pace: Pace,
        ignore: Collection[str],
    ) -> None:
        self._conversation, self._greeting, self._envelope = conversation, greeting, envelope
        self._pace, self._ignore = pace, ignore
        self._capabilities = as_object(greeting.get("capabilities"))
        self._pagers: dict[ListKind, Pager] = {}
        # A client that lists only once may hold any of the tools that were listed on the way.
        self._tools_seen: dict[str, JsonObject] = {}
        self._empty_until = time.monotonic() + EMPTY_LIST_WAIT - pace.settle

    def read(self) -> Reading:
        declared = due = protocol.declared_kinds(self._capabilities)
        earlier: Reading | None = None
        for _ in range(_RELISTS):
            for kind in due:
                self._list(kind)
                while kind is TOOLS and self._is_empty() and (left := self._empty_until - time.monotonic()) > 0:
                    self._conversation.notices.discard(TOOLS.notice)
                    self._conversation.pause(min(left, _POLL), TOOLS.notice)
                    self._list(TOOLS)
            self._read_pages()
            reading = self._reading()
            due = [kind for kind in declared if kind.notice in self._conversation.notices]
            # A server that announces a change before every reply has settled once two readings agree.
            if not due or (earlier and earlier.surface == reading.surface):
                return self._with_skill_files(reading)
            earlier = reading
        raise ServerError(f"changed its lists during each of {_RELISTS} readings", "try again when it has settled")

    def _is_empty(self) -> bool:
        """A server that has no tool list at all will not fill it."""
        return bool(self._pagers[TOOLS].first_result) and not self._pagers[TOOLS].items

    def _list(self, kind: ListKind) -> None:
        self._conversation.notices.discard(kind.notice)
        pager = self._pagers[kind] = Pager(kind, self._capabilities, optional=kind.part in self._ignore)
        self._fill(pager)
        if kind is TOOLS:
            pager.check_not_rewritten(list(self._tools_seen.values()))
            self._tools_seen |= {name_of(tool): tool for tool in (*pager.abandoned, *pager.items)}

    def _read_pages(self) -> None:
        self._pagers.pop(PAGES, None)
        if PAGES.part not in self._ignore and (uris := page_uris(self._pagers[TOOLS].items)):
            self._pagers[PAGES] = PageReader(uris)
            self._fill(self._pagers[PAGES])

    def _with_skill_files(self, reading: Reading) -> Reading:
        def read(uri: str) -> tuple[JsonObject, int]:
            return self._conversation.ask("resources/read", {**self._envelope, "uri": uri})

        return reading if SKILLS.part in self._ignore else with_skill_files(reading, read, self._pace.patience)

    def _fill(self, pager: Pager) -> None:
        patience = self._pace.patience if pager.optional else None
        try:
            while pager.add(*self._conversation.ask(pager.method, {**self._envelope, **pager.params}, patience)):
                pass
        except DeniedError:
            raise
        except ServerError as error:
            pager.fail(error)
        protocol.check_listing_size(sum(pager.size for pager in self._pagers.values()))

    def _notes(self) -> Iterator[str]:
        for kind, pager in self._pagers.items():
            if pager.failed:
                yield f"{kind.method} failed, which `ignore` allows"
            if isinstance(pager, PageReader) and (unserved := [uri for uri in pager.uris if not pager.named(uri)]):
                yield f"did not serve a page that a tool names: {_some(unserved)}"
        skills = self._pagers.get(SKILLS)
        dynamic = [skill_uri(entry) for entry in skills.items if is_dynamic(entry)] if skills else []
        if dynamic and SKILLS.part not in self._ignore:
            yield f"gives no digests to pin for {_some(dynamic)}, so a strict guard refuses those files"

    def _reading(self) -> Reading:
        extensions = protocol.unknown_extensions(self._capabilities)
        reading = protocol.reading_from(self._pagers, self._greeting.get("instructions"), extensions)
        return reading._replace(
            notes=tuple(self._notes()),
            lacks_execution=bool(self._envelope) or self._greeting.get("protocolVersion") != protocol.EXECUTION_VERSION,
            stayed_empty=self._is_empty(),
            withdrawn=frozenset(self._tools_seen.keys() - reading.surface.tools.keys()),
        )
