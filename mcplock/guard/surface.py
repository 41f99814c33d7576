"""What the guard last read from the server, and the verdict on it. Each verdict moves the gate's state."""

import operator
from collections.abc import Mapping

from mcplock.airlock.rules import LockedTool, locked_tool
from mcplock.airlock.saving import saving_parameters
from mcplock.core.allowances import in_session
from mcplock.core.errors import MalformedError, McplockError
from mcplock.core.jsontext import Json, JsonObject
from mcplock.core.lookalikes import in_any_case
from mcplock.core.page_reading import PageReader
from mcplock.core.pages import page_uris
from mcplock.core.privilege import without_prompt_skipping
from mcplock.core.protocol import PAGES, SKILLS, TOOLS, ListKind, Pager, reading_from
from mcplock.core.skills import skill_uri
from mcplock.core.surface import Reading, Surface, ToolPin, name_of, reading_of
from mcplock.core.verdict import Expectation, Verdict, judge, withheld_claims, withheld_skills
from mcplock.guard.actions import Record
from mcplock.guard.resources import JudgedResources, Served
from mcplock.guard.state import GateEvent, GateState, States

# Each is remembered, so that it cannot come back rewritten.
_MOST_TOOLS_IN_SESSION = 50_000


class JudgedSurface:
    """A method that judges returns the record to write, or None if the verdict is the same as the last."""

    def __init__(self, states: States, expectation: Expectation, launch_digest: str | None) -> None:
        self.expectation = expectation
        self.client: str | None = None
        self.verdict: Verdict | None = None
        self.lists: dict[ListKind, Pager] = {}
        self.reading: Reading | None = None
        # Tools that reach the client without their prompt-skipping hints.
        self.withheld: frozenset[str] = frozenset()
        # Skills that do not reach it. Their `allowed-tools` cannot be taken off, since a digest covers them.
        self.withheld_skills: frozenset[str] = frozenset()
        self.resources = JudgedResources(Served(), Surface({}), expectation, frozenset())
        # The pages that the judged tools name.
        self._page_uris: list[str] = []
        # `reading` as the server sent it, with this machine's time zone in it.
        self._served: Reading | None = None
        self._states = states
        self.launch_digest = launch_digest
        self._instructions: Json = None
        # Each tool as it was last accepted in this session.
        self._accepted: dict[str, ToolPin] = {}
        self._last_recorded: object = None
        self._locked_tools: dict[str, LockedTool] = {}
        self._saving: dict[str, frozenset[str]] = {}

    @property
    def pinned(self) -> Surface | None:
        """What the server is first held against: its pin, or else its baseline."""
        variants = self.expectation.variants_for(self.launch_digest)
        return variants[0].surface if variants else None

    def locked_tool(self, name: str) -> LockedTool:
        """What the lock says of a listed tool. Under the airlock every call asks, so the answer is kept."""
        if name not in self._locked_tools:
            assert self.reading
            live = self.reading.surface.tools[name]
            self._locked_tools[name] = locked_tool(name, live, self.expectation, self.launch_digest)
        return self._locked_tools[name]

    def saving_parameters(self, name: str) -> frozenset[str]:
        """Names those of a listed tool that save to a file. This answer is kept too."""
        if name not in self._saving:
            self._saving[name] = saving_parameters(in_any_case(self.lists[TOOLS].named(name) or {}, "inputSchema"))
        return self._saving[name]

    def pages_to_read(self, tools: Pager | None, *, wanted: bool) -> PageReader | None:
        """Says which pages a reading goes on to. They are large, so a mere check of the same tools leaves them out."""
        is_same = tools is None or _same_objects(self.lists.get(TOOLS), tools)
        uris = self._page_uris if tools is None or is_same else page_uris(tools.items)
        if PAGES.part in self.expectation.ignore:
            return PageReader([]) if PAGES in self.lists else None
        return PageReader(uris) if (wanted and uris) or uris != self._page_uris else None

    def judge_lists(
        self, lists: Mapping[ListKind, Pager], instructions: Json, extensions: frozenset[str]
    ) -> Record | None:
        """Judges the surface with `lists` in place of those of their kinds. Raises `MalformedError`."""
        same_lists = all(_same_objects(self.lists.get(kind), new) for kind, new in lists.items())
        same = same_lists and instructions is self._instructions
        same &= self.reading is None or extensions == self.reading.surface.extensions
        merged = {**self.lists, **lists}
        if self.reading is None or not same:
            tools = merged[TOOLS].items if TOOLS in merged else []
            if len(self._accepted.keys() | map(name_of, tools)) > _MOST_TOOLS_IN_SESSION:
                cause = f"listed more tools in one session than the limit of {_MOST_TOOLS_IN_SESSION:,}"
                raise MalformedError(cause, "reconnect it in the client")
            self._locked_tools.clear()
            self._saving.clear()
            self._served, self._page_uris = reading_from(merged, instructions, extensions), page_uris(tools)
            self.reading = in_session(self._served, self.expectation, self.launch_digest)
        self.lists, self._instructions = merged, instructions
        return None if same and self._states.gate is GateState.OPEN else self._judge()

    def judge_error(self, error: McplockError) -> Record | None:
        self._states.on_gate(GateEvent.ERROR)
        if self._states.gate is not GateState.UNCHECKED:
            return None
        expectation = self.expectation.after(error)
        return self._if_new(Record(expectation, judge(expectation, "unreadable"), None, error))

    def expect(self, expectation: Expectation, *, decided: bool) -> Record | None:
        self.expectation = expectation
        self._locked_tools.clear()
        if self._served and self.reading:  # Another pin may allow other differences, which rewrites no tool.
            before = self.reading.surface.tools
            self.reading = in_session(self._served, expectation, self.launch_digest)
            tools = self.reading.surface.tools
            self._accepted |= {name: tools[name] for name in tools if self._accepted.get(name) == before[name]}
        if expectation.bars_start(self.launch_digest):
            self._states.on_gate(GateEvent.DENIED)
            # What is not started has failed, under either posture.
            verdict = judge(expectation._replace(strict=True), "not-read", self.launch_digest)
            return self._if_new(Record(expectation, verdict))
        self._states.on_gate(GateEvent.DECIDED if decided else GateEvent.ALLOWED)
        return self._judge() if self._states.gate is GateState.OPEN else None

    def expects_instructions(self, instructions: Json) -> bool:
        """Whether they may reach the client before the tools have been read."""
        expectation = self.expectation
        if instructions is None or "instructions" in expectation.ignore:
            return True
        variants = () if expectation.baseline_is_tools_only else expectation.variants_for(self.launch_digest)
        reading = _reading_of(instructions)
        found = reading and in_session(reading, expectation, self.launch_digest).surface.instructions
        if found is None:
            return False
        if not variants:
            return not expectation.strict
        return any(variant.surface.instructions == found for variant in variants)

    def accepted_instructions(self, instructions: Json) -> bool:
        is_open = self._states.gate is GateState.OPEN
        served, reading = self._served, _reading_of(instructions)
        return bool(is_open and served and reading and served.surface.instructions == reading.surface.instructions)

    def offered(self, kind: ListKind) -> list[JsonObject]:
        items = self.lists[kind].items
        if kind is SKILLS:
            return [entry for entry in items if skill_uri(entry) not in self.withheld_skills]
        if kind is not TOOLS:
            return items
        return [without_prompt_skipping(tool) if name_of(tool) in self.withheld else tool for tool in items]

    def _judge(self) -> Record | None:
        assert self.reading
        surface = self.reading.surface
        verdict = judge(self.expectation, surface, self.launch_digest, self._accepted)
        self._states.on_gate(GateEvent.PASSED if verdict.allows else GateEvent.FAILED)
        if verdict.allows:
            self._accepted.update(surface.tools)
            self.withheld = withheld_claims(verdict, surface)
            self.withheld_skills = withheld_skills(verdict)
            approved = verdict.variant.surface if verdict.variant else Surface({})
            self.resources = JudgedResources(
                self._served_resources(surface), approved, self.expectation, self.withheld_skills
            )
        return self._if_new(Record(self.expectation, verdict, self.reading))

    def _served_resources(self, surface: Surface) -> Served:
        skills, pages = self.lists.get(SKILLS), self.lists.get(PAGES)
        lists_skills = bool(skills and skills.first_result)
        return Served(
            skills.items if skills else (), surface.skills, lists_skills, self._page_uris, pages.items if pages else ()
        )

    def _if_new(self, record: Record) -> Record | None:
        self.verdict = verdict = record.verdict
        surface, cause = record.reading and record.reading.surface, record.error and record.error.message
        facts = (verdict.outcome, verdict.reason, surface, cause)
        is_new, self._last_recorded = facts != self._last_recorded, facts
        return record._replace(client=self.client) if is_new else None


def _same_objects(old: Pager | None, new: Pager) -> bool:
    """A page whose bytes have not changed is not parsed again, so its items are the very same objects."""
    return old is not None and len(old.items) == len(new.items) and all(map(operator.is_, old.items, new.items))


def _reading_of(instructions: Json) -> Reading | None:
    try:
        return reading_of([], instructions=instructions)
    except MalformedError:
        return None
