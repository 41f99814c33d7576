"""What a run found: the one type that every renderer and the audit log read."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from mcplock.core import pinning
from mcplock.core.errors import McplockError
from mcplock.core.jsontext import JsonObject
from mcplock.core.launch import Declaration, UnsupportedError
from mcplock.core.masking import Secrets
from mcplock.core.surface import Reading, Surface
from mcplock.core.verdict import EXIT_CODES, Standard, Verdict, exit_code


@dataclass(frozen=True)
class Result:
    """One launch of one server."""

    server: str
    standard: Standard
    verdict: Verdict
    launch: str | None = None
    reading: Reading | None = None
    error: McplockError | None = None
    declarations: tuple[Declaration, ...] = ()
    notes: tuple[str, ...] = ()
    secrets: Secrets = field(default_factory=Secrets, repr=False)
    baseline_recorded: bool = False
    renamed_from: str | None = None

    @property
    def set_aside(self) -> bool:
        """Switched off or beyond our reach, so that it does not keep the server's other launches from being pinned."""
        return isinstance(self.error, UnsupportedError) or any(entry.off for entry in self.declarations)

    @property
    def surface(self) -> Surface | None:
        return self.reading.surface if self.reading else None

    def sighting(self, launches: Iterable[str] = ()) -> pinning.Sighting:
        """This reading as something to pin. `launches` stand in where its own is not known."""
        assert self.reading
        label = self.declarations[0].client if self.declarations else "seen"
        return pinning.Sighting(self.reading.surface, frozenset([self.launch] if self.launch else launches), label)

    def facts(self) -> JsonObject:
        """The keys that the JSON report and the audit log share. No server text but names."""
        surface = self.surface
        return {
            "server": self.server,
            "surfaceDigest": surface.digest if surface else None,
            "toolCount": len(surface.tools) if surface else None,
            "pinState": self.verdict.pin_state,
            "outcome": self.verdict.outcome,
            "reason": self.verdict.reason,
            "launch": self.launch,
            "changed": [change.as_json() for change in self.verdict.changes],
        }


@dataclass(frozen=True)
class Report:
    """`problems` are faults of the run, such as a config that does not parse; `warnings` change no exit code."""

    results: tuple[Result, ...] = ()
    problems: tuple[McplockError, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def exit_code(self) -> int:
        worst = exit_code(result.verdict.outcome for result in self.results)
        return max(worst, EXIT_CODES["error"] if self.problems else 0)

    @property
    def error_code(self) -> int:
        """The exit code of a command that only shows: 2 if something could not be read, else 0."""
        failed = self.problems or any(result.verdict.outcome == "error" for result in self.results)
        return EXIT_CODES["error"] if failed else 0

    def by_server(self) -> dict[str, list[Result]]:
        grouped: dict[str, list[Result]] = {}
        for result in self.results:
            grouped.setdefault(result.server, []).append(result)
        return grouped

    @cached_property
    def with_several_launches(self) -> set[str]:
        return {server for server, rows in self.by_server().items() if len(rows) > 1}

    def fully_read(self) -> dict[str, list[Result]]:
        """The servers of which every launch was read: only those can be pinned."""
        active = {server: [row for row in rows if not row.set_aside] for server, rows in self.by_server().items()}
        return {server: rows for server, rows in active.items() if rows and all(row.reading for row in rows)}

    @property
    def token(self) -> str:
        return pinning.token(
            (row.server, row.launch, row.reading.surface, row.standard.ignore)
            for rows in self.fully_read().values()
            for row in rows
            if row.reading
        )
