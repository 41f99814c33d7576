"""Runs the guard's own readings, one at a time, and hands each to the judge."""

import math
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from mcplock.core import protocol
from mcplock.core.errors import ServerError
from mcplock.core.jsontext import JsonObject
from mcplock.core.limits import EMPTY_LIST_WAIT
from mcplock.core.page_reading import PageReader
from mcplock.core.protocol import LISTED_KINDS, PAGES, TOOLS, ListKind, Pager
from mcplock.guard.actions import Actions
from mcplock.guard.messages import Message
from mcplock.guard.session import Session
from mcplock.guard.state import GateState, Handshake, States
from mcplock.guard.surface import JudgedSurface

_SETTLE_GAP = 0.15
_QUIET_GAP = 0.2
_AGREEING_READINGS = 2
_MOST_READINGS = 8


class Schedule:
    """When the guard must read a server again."""

    def __init__(self) -> None:
        self.recheck = 0.0
        # Lists that the server says have changed.
        self.announced: set[ListKind] = set()
        # Rises with each reason to doubt the readings so far.
        self.doubts = 0
        self._read_at: dict[ListKind, float] = {}
        self._last_start = -math.inf
        self._readings = self._agreeing = 0
        self._repeating = self._expired_meanwhile = False

    def is_fresh(self, kind: ListKind, now: float) -> bool:
        return not self.announced and now - self._read_at.get(kind, -math.inf) < self.recheck

    def has_rested(self, now: float) -> bool:
        """With no request waiting, a flood of notices causes a few readings a second at most."""
        return now - self._last_start >= _QUIET_GAP

    def announce(self, kind: ListKind) -> None:
        self.announced.add(kind)
        self.doubts += 1

    def forget(self, *kinds: ListKind) -> None:
        """Has these lists read again before they are next used."""
        for kind in kinds:
            self._read_at.pop(kind, None)

    def expire(self) -> None:
        """Makes every reading so far stale, and the one under way."""
        self._read_at.clear()
        self._expired_meanwhile = True
        self.doubts += 1

    def start_reading(self, now: float) -> set[ListKind]:
        """Notes that a reading begins, and returns the lists that were announced."""
        if not self._repeating:
            self._readings = self._agreeing = 0
        self._repeating = self._expired_meanwhile = False
        announced, self.announced, self._last_start = self.announced, set(), now
        return announced

    def end_reading(self, kinds: Iterable[ListKind]) -> None:
        if not self._expired_meanwhile:
            self._read_at.update(dict.fromkeys(kinds, self._last_start))

    def must_read_again(self, *, found_change: bool) -> bool:
        """Whether to repeat a reading, which may be out of date if a change was announced during it.

        Some servers announce a change before every reply. For them, three equal readings in a row are enough.
        """
        self._readings += 1
        self._agreeing = 0 if found_change or self._readings == 1 else self._agreeing + 1
        if not self.announced or self._agreeing >= _AGREEING_READINGS:
            return False
        if self._readings >= _MOST_READINGS:
            raise ServerError(
                f"changed its lists during each of {_MOST_READINGS} readings", "try again when it settles"
            )
        self._repeating = True
        return True


class Page(NamedTuple):
    """A reply's bytes on either side of our request's id. An identical reply then needs no parsing."""

    before_id: bytes
    after_id: bytes
    body: JsonObject


class Recheck:
    """One reading: a greeting if one is due, then every page of some lists, then the app pages if they are due."""

    def __init__(
        self,
        kinds: Collection[ListKind],
        *,
        greet: tuple[str, JsonObject] | None,
        session: Session,
        earlier_pages: dict[ListKind, list[Page]],
        started: float,
        app_pages: Callable[[Pager | None], PageReader | None],
        ignore: Collection[str] = (),
    ) -> None:
        self.started = started
        self.request_id = 0
        self.greet = greet
        self.pagers: dict[ListKind, Pager] = {}
        self.pages: dict[ListKind, list[Page]] = {}
        self._kinds, self._ignore = set(kinds), ignore
        self._session = session
        self._envelope = session.envelope
        self._earlier_pages, self._app_pages = earlier_pages, app_pages
        self._pager: Pager | None = None

    @property
    def id_bytes(self) -> bytes:
        return b"%d" % self.request_id

    def start(self) -> list[JsonObject]:
        """The messages to send. Here and in `take`, none means that the reading is complete."""
        return [self._request(*self.greet)] if self.greet else self._next_list()

    def recognise(self, data: bytes) -> Message | None:
        """The awaited reply, if it is byte for byte the one that the last reading got."""
        if self._pager is None:
            return None
        earlier, number = self._earlier_pages.get(self._pager.kind, ()), len(self.pages[self._pager.kind])
        if number >= len(earlier):
            return None
        before, after, body = earlier[number]
        token = self.id_bytes
        same_shape = len(data) == len(before) + len(token) + len(after) and data.startswith(token, len(before))
        if same_shape and data.startswith(before) and data.endswith(after):
            return Message("reply", data, {**body, "id": self.request_id})
        return None

    def take(self, reply: Message) -> list[JsonObject]:
        """Takes the awaited reply, and returns the messages to send next. Raises `ServerError`."""
        if self._pager is None:
            return self._take_greeting(reply.body)
        before, _, after = reply.data.partition(self.id_bytes)
        self.pages[self._pager.kind].append(Page(before, after, reply.body))
        more = self._pager.add(reply.body, len(reply.data))
        protocol.check_listing_size(sum(pager.size for pager in self.pagers.values()))
        return [self._page_request(self._pager)] if more else self._next_list()

    def give_up_list(self, error: ServerError) -> list[JsonObject]:
        """Goes on without the awaited reply. Raises `error`, unless the settings ignore that list."""
        if self._pager is None:
            raise error
        self._pager.fail(error)
        return self._next_list()

    def _take_greeting(self, reply: JsonObject) -> list[JsonObject]:
        assert self.greet
        method = self.greet[0]
        lacks_discovery = method != "initialize" and protocol.error_code(reply) == protocol.METHOD_NOT_FOUND
        self._session.note_own_greeting({} if lacks_discovery else protocol.result_of(reply, method))
        self._kinds.update(self._session.declared)
        handshake = self._session.rest_of_handshake() if method == "initialize" else []
        return handshake + self._next_list()

    def _next_list(self) -> list[JsonObject]:
        for kind in LISTED_KINDS:
            if kind in self._kinds and kind not in self.pagers:
                self._pager = self.pagers[kind] = Pager(
                    kind, self._session.capabilities, optional=kind.part in self._ignore
                )
                self.pages[kind] = []
                return [self._page_request(self._pager)]
        if PAGES not in self.pagers and (reader := self._app_pages(self.pagers.get(TOOLS))):
            self._pager = self.pagers[PAGES] = reader
            self.pages[PAGES] = []
            return [self._page_request(reader)] if reader.uris else []
        return []

    def _page_request(self, pager: Pager) -> JsonObject:
        return self._request(pager.method, {**self._envelope, **pager.params})

    def _request(self, method: str, params: JsonObject) -> JsonObject:
        self.request_id = self._session.new_id()
        return protocol.request(self.request_id, method, params)


class Reader:
    def __init__(self, states: States, session: Session, surface: JudgedSurface, actions: Actions) -> None:
        self.schedule = Schedule()
        self.current: Recheck | None = None
        self.settle = 0.0
        self._states, self._session, self._surface, self._out = states, session, surface, actions
        self._pages: dict[ListKind, list[Page]] = {}
        self._first_start = self._not_before = -math.inf

    def note_server_start(self) -> None:
        self.current, self._first_start = None, -math.inf

    def start(self, kinds: Collection[ListKind], now: float, *, wanted: bool) -> bool:
        """Start a reading if one is due. `kinds` are the lists that requests wait for. Returns whether it did."""
        session, states, schedule = self._session, self._states, self.schedule
        if self.current or states.mid_handshake or not states.running:
            return False
        was_read = self._surface.verdict is not None
        # A server keeps the era of its first request, so the guard never speaks before the client has.
        may_speak = states.handshake in (Handshake.READY, Handshake.RESTARTED) or (session.envelope and was_read)
        if not kinds and not (may_speak and (wanted or schedule.announced) and schedule.has_rested(now)):
            return False
        if now < self._not_before and not schedule.announced:
            return False
        afresh = states.gate is not GateState.OPEN
        if self._first_start == -math.inf:
            self._first_start = now
        due = {*kinds, *schedule.start_reading(now), *(session.declared if afresh else ())}
        if PAGES in due:  # So that a reading is never empty, and has the pages that are named now.
            due.add(TOOLS)
        self.current = Recheck(
            due,
            greet=session.greeting_due(afresh=afresh and was_read),
            session=session,
            earlier_pages=self._pages,
            started=now,
            app_pages=lambda tools: self._surface.pages_to_read(tools, wanted=afresh or PAGES in due),
            ignore=self._surface.expectation.ignore,
        )
        for message in (*session.subscribe(), *self.current.start()):
            self._out.send_own(message)
        return True

    def take(self, reply: Message | ServerError, now: float, *, awaited: bool) -> bool:
        """Goes on with the reading. Returns whether the requests that wait have a verdict. Raises `ServerError`."""
        recheck = self.current
        assert recheck
        requests = recheck.take(reply) if isinstance(reply, Message) else recheck.give_up_list(reply)
        for request in requests:
            self._out.send_own(request)
        if requests:
            return False
        self.current = None
        if awaited and self._is_settling(recheck, now):
            self._not_before = now + _SETTLE_GAP
            return False
        earlier = self._surface.reading
        extensions = protocol.unknown_extensions(self._session.capabilities)
        self._out.write(self._surface.judge_lists(recheck.pagers, self._session.instructions, extensions))
        self._pages.update(recheck.pages)
        self.schedule.end_reading(recheck.pagers)
        reading = self._surface.reading
        found_change = reading is not earlier and not (earlier and reading and earlier.surface == reading.surface)
        is_open = self._states.gate is GateState.OPEN
        return not (is_open and awaited and self.schedule.must_read_again(found_change=found_change))

    def _is_settling(self, recheck: Recheck, now: float) -> bool:
        """Whether a server that has just started may still be adding tools. Some clients list only once."""
        tools = recheck.pagers.get(TOOLS)
        if tools is None or now - self._first_start >= max(self.settle, EMPTY_LIST_WAIT):
            return False
        pinned = self._surface.pinned
        lacks_some = pinned is None or any(tools.named(name) is None for name in pinned.tools)
        seems_empty = not tools.items and self._session.capabilities.get(TOOLS.capability) is not None
        return lacks_some and (seems_empty or now - self._first_start < self.settle)
