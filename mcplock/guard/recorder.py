"""Writes down what the guard saw: in the audit log, the user's state and on stderr."""

from collections.abc import Callable, Sequence
from importlib import import_module

from mcplock.admission.recording import record, record_texts, with_log_fault, write_events
from mcplock.core.errors import ServerError
from mcplock.core.jsontext import JsonObject
from mcplock.core.release import ReleaseError
from mcplock.core.result import Report, Result
from mcplock.core.surface import Surface
from mcplock.guard.actions import LogCall, Record
from mcplock.guard.startup import GuardSetup
from mcplock.store.guards import GuardStatus, StatusFile, forget_failure, note_failure
from mcplock.store.state import ServerState

_MOST_REMEMBERED = 1000


class Recorder:
    """Raises if a log that was asked for cannot be written. The relay then forwards nothing more."""

    def __init__(self, setup: GuardSetup, review_command: str) -> None:
        self._setup, self._review_command = setup, review_command
        self._warned: set[str] = set()
        self._state = ServerState(setup.project.lock_path, setup.server)
        self._status = StatusFile(self._state)
        self.last_surface: Surface | None = None

    def record(self, judged: Record, done: Callable[[], None]) -> None:
        """Writes down a verdict, and calls `done` once requests may go on: after a pass, before texts are stored."""
        setup, (expectation, verdict, reading, error, client) = self._setup, judged
        result = Result(setup.server, expectation, verdict, setup.launch_digest, reading, error)
        self.last_surface = result.surface or self.last_surface
        passed = verdict.outcome == "pass"
        report = Report((result if passed else result._replace(secrets=setup.secrets()),))
        self._conclude(record(setup.project, report, "guard", setup.audit_log, with_texts=not passed))
        cause = setup.secrets().mask(error.message) if error else None
        status = GuardStatus(verdict.outcome, verdict.reason, cause, setup.launch_digest, client)
        self._status.set(None if passed else status)
        if reading:
            forget_failure(self._state)
        elif isinstance(error, ServerError) and self.last_surface is None and not isinstance(error, ReleaseError):
            note_failure(self._state, status)
        done()
        if passed:
            self._conclude(record_texts(setup.project, Report((result._replace(secrets=setup.secrets()),)), "guard"))
            # Now that nobody waits. By the time there is a block to tell of, an upgrade may have replaced the files.
            import_module("mcplock.report.text")

    def log_call(self, call: LogCall) -> None:
        from mcplock.guard.arguments import arguments_digest

        event = {
            "event": "mcp_tool_call",
            "server": self._setup.server,
            "tool": call.tool,
            "toolDigest": call.tool_digest,
            "argumentsDigest": call.payload_digest or arguments_digest(call.data),
        }
        log = self._setup.audit_log
        if fault := write_events([event], log):
            self._conclude(with_log_fault(Report(), fault, log))

    def log_refusals(self, event: JsonObject, refusals: Sequence[object]) -> None:
        log = self._setup.audit_log
        self._conclude(with_log_fault(Report(), write_events([event], log), log))
        for refusal in refusals:
            self.note(f"its sandbox refused it: it tried to {refusal}")

    def note(self, text: str) -> None:
        self._conclude(Report(warnings=(f"{self._setup.server}: {text}",)))

    def _conclude(self, report: Report) -> None:
        warnings = tuple(warning for warning in report.warnings if warning not in self._warned)
        if len(self._warned) > _MOST_REMEMBERED:  # Each held call has a note of its own.
            self._warned.clear()
        self._warned.update(warnings)
        if warnings or any(result.verdict.outcome != "pass" or result.notes for result in report.results):
            from mcplock.report.terminal import stderr  # The first list does not wait for these.
            from mcplock.report.text import guard_lines

            stderr().show(guard_lines(report._replace(warnings=warnings, problems=()), self._review_command))
        if report.problems:
            raise report.problems[0]
