"""What a run found: the one type that every renderer and the audit log read."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from mcplock.core.digests import PREFIX, bare, digest
from mcplock.core.errors import McplockError
from mcplock.core.jsontext import Json, JsonObject
from mcplock.core.launch import Declaration, Target, UnsupportedError
from mcplock.core.lock import Variant
from mcplock.core.masking import Secrets
from mcplock.core.release import Release, ReleaseUse, Tree
from mcplock.core.surface import Reading, Surface
from mcplock.core.verdict import EXIT_CODES, Expectation, Gap, Unmet, Verdict, exit_code, judge

if TYPE_CHECKING:
    from mcplock.core.grants import Refusal

# Of the 64 hexadecimal digits in a token.
_HALF = 32


class Shadow(NamedTuple):
    """`taken` is what the client makes of the id in place of `own`: another declaration, or this one with more keys."""

    own: Declaration
    taken: Declaration
    # Whether that is a launch which this run did not check.
    unchecked: bool


class Withheld(NamedTuple):
    """Why a server that nobody has approved was not read."""

    why: str
    # The flag that a review needs in order to read it.
    flag: str | None
    # Its last words, if it failed in a trial.
    quoted: tuple[str, ...] = ()


class Trial(NamedTuple):
    """How a server that nobody has approved is started."""

    target: Target
    # Its release, with only the scripts that may run before it is approved.
    tree: Tree | None
    # What holds a placeholder, and the packages whose allowed scripts were not run.
    replaced: tuple[str, ...]
    skipped_scripts: tuple[str, ...]
    is_confined: bool = False

    @property
    def lacks(self) -> str:
        """How it differs from a real start, to follow "started". Empty if it does not."""
        parts = []
        if self.replaced:
            parts.append(f"with placeholders in {', '.join(self.replaced)}")
        if self.skipped_scripts:
            parts.append(f"without the install script of {', '.join(self.skipped_scripts)}")
        lacks = " and ".join(parts)
        return f"in the sandbox, {lacks}".rstrip(", ") if self.is_confined else lacks


class Result(NamedTuple):
    """One launch of one server."""

    server: str
    expectation: Expectation
    verdict: Verdict
    launch_digest: str | None = None
    reading: Reading | None = None
    error: McplockError | None = None
    declarations: tuple[Declaration, ...] = ()
    notes: tuple[str, ...] = ()
    secrets: Secrets = Secrets()
    baseline_recorded: bool = False
    renamed_from: str | None = None
    shadows: tuple[Shadow, ...] = ()
    # None where the native files were not looked at.
    release_use: ReleaseUse | None = None
    # A variable in its target has no value, which is an error unless a trial is all that it gets.
    lacks_values: bool = False
    # The variables that are not set here, and that it was given a placeholder for.
    unset: tuple[str, ...] = ()
    withheld: Withheld | None = None
    trial: Trial | None = None
    # What its install needs once the server has ended. It returns notes.
    after_reading: Callable[[], Sequence[str]] | None = None
    # What to try if its release ends before it has answered.
    crash_hint: Callable[[], str | None] | None = None
    # What its sandbox refused it, with its secrets masked.
    refusals: tuple["Refusal", ...] = ()
    # What a confined trial read of the project, and of the folders in its arguments.
    used: frozenset[str] = frozenset()

    def noting(self, *notes: str) -> "Result":
        return self._replace(notes=tuple(dict.fromkeys((*self.notes, *notes))))

    def failing(self, error: McplockError) -> "Result":
        expectation = self.expectation.after(error)
        return self._replace(expectation=expectation, verdict=judge(expectation, "unreadable"), error=error)

    def joined(self, other: "Result") -> "Result":
        """Have it speak for the entries of another result too."""
        both = self._replace(
            declarations=(*self.declarations, *other.declarations), shadows=(*self.shadows, *other.shadows)
        )
        return both.noting(*other.notes)

    @property
    def is_listed(self) -> bool:
        """Whether the lock has its launch."""
        return self.expectation.pin is not None and not self.expectation.is_new(self.launch_digest)

    @property
    def is_disputed(self) -> bool:
        """Whether its entry approves no launch, as after a merge in which both sides changed it."""
        return self.expectation.pin is not None and not self.expectation.pin.launches

    @property
    def is_approved(self) -> bool:
        expectation = self.expectation
        return expectation.lists(self.launch_digest) and not (expectation.is_unsigned or expectation.widens_sandbox)

    @property
    def is_in_use(self) -> bool:
        """Whether a client would start it, and nothing is known against it."""
        return self.launch_digest is not None and not (self.set_aside or self.error or self.expectation.denial)

    @property
    def tree_to_start(self) -> Tree | None:
        if self.trial:
            return self.trial.tree
        return self.release_use.chosen if self.release_use else None

    @property
    def gains_release(self) -> bool:
        """Whether a release has been resolved for a server that has none."""
        pin = self.expectation.pin
        return bool(self.release_use and self.release_use.chosen) and not (pin and pin.release)

    @property
    def release(self) -> Release | None:
        """The one that is started or would be pinned, or else the one in the lock."""
        if self.release_use and self.release_use.chosen:
            return self.release_use.chosen.release
        dropped = self.release_use is not None and self.release_use.dropped
        return self.expectation.pin.release if self.expectation.pin and not dropped else None

    @property
    def own_release(self) -> Release | None:
        """The server's release, unless this launch starts something else."""
        return None if self.expectation.release_fit in ("other", "remote") else self.release

    @property
    def is_forbidden(self) -> bool:
        return self.expectation.forbids_start(self.launch_digest)

    @property
    def unmet(self) -> tuple[Unmet, ...]:
        """The requirements that it fails. Nothing is required of a server that is not in use, or that is denied."""
        unmet = self.expectation.unmet
        return unmet if unmet and self.verdict.reason in (unmet[0].reason, "widened") else ()

    @property
    def gaps(self) -> tuple[Gap, ...]:
        """The protections that are not in force, where nothing graver is the matter."""
        gaps = self.expectation.gaps
        return gaps if gaps and self.verdict.reason == gaps[0].reason else ()

    @property
    def unwrapped(self) -> list[Declaration]:
        return [each for each in self.declarations if not (each.guarded or each.off)]

    @property
    def was_confined(self) -> bool:
        """Whether it was read in a sandbox, as a trial or by its table."""
        has_table = bool(self.expectation.sandbox_tables) and self.surface is not None
        return has_table or bool(self.trial and self.trial.is_confined)

    @property
    def set_aside(self) -> bool:
        """Switched off or beyond our reach, so that it does not keep the server's other launches from being pinned."""
        return isinstance(self.error, UnsupportedError) or any(declaration.off for declaration in self.declarations)

    @property
    def surface(self) -> Surface | None:
        return self.reading.surface if self.reading else None

    def says_the_same_as(self, other: "Result") -> bool:
        """Whether a review of one is a review of the other, as for one server in several clients."""
        errors = [each.error and each.error.message for each in (self, other)]
        found = (self.server, self.surface, self.verdict, self.withheld, errors[0], {*self.refusals})
        return found == (other.server, other.surface, other.verdict, other.withheld, errors[1], {*other.refusals})

    def as_variant(self, launches: Iterable[str] = ()) -> Variant:
        """This reading as something to pin, named after its client. `launches` are used if its own is not known."""
        assert self.reading
        own = [self.launch_digest] if self.launch_digest else launches
        return Variant(self.reading.surface, frozenset(own), self.declarations[0].client if self.declarations else None)

    def facts(self) -> JsonObject:
        """The keys that the JSON report and the audit log share. No server text but names."""
        surface = self.surface
        release = self.own_release
        return {
            "server": self.server,
            "surfaceDigest": surface.digest if surface else None,
            "toolCount": len(surface.tools) if surface else None,
            "pinState": self.verdict.pin_state,
            "outcome": self.verdict.outcome,
            "reason": self.verdict.reason,
            "launch": self.launch_digest,
            "changed": [change.as_json() for change in self.verdict.changes],
            **({"release": release.as_json()} if release else {}),
        }


class Planned(NamedTuple):
    """A result that is final, or that waits for its target to be read."""

    result: Result
    target: Target | None = None


class UncheckedConfig(NamedTuple):
    """A file that declares servers and is not among the configs. No `servers` means that it does not parse."""

    path: Path
    shown: str
    client: str | None
    servers: tuple[str, ...]


class _Report(NamedTuple):
    results: tuple[Result, ...] = ()
    problems: tuple[McplockError, ...] = ()
    warnings: tuple[str, ...] = ()
    unchecked: tuple[UncheckedConfig, ...] = ()
    unchecked_fail: bool = False
    # The patterns of the `exclude` setting.
    excluded: tuple[str, ...] = ()


class Report(_Report):
    """`problems` are faults of the run, such as a config that does not parse; `warnings` change no exit code."""

    @property
    def exit_code(self) -> int:
        worst = exit_code(result.verdict.outcome for result in self.results)
        worst = max(worst, EXIT_CODES["fail"] if self.unchecked and self.unchecked_fail else 0)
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
        """The token for `pin --expect`. One half is of what is unapproved and would start, the other of everything."""
        rows = [row for rows in self.fully_read().values() for row in rows]
        return PREFIX + _starts_digest(rows) + _half([[*_start(row), _compared(row)] for row in rows])

    def matches(self, token: str) -> bool:
        """Whether the token is of exactly these ids, launches, trees, allowed scripts and surfaces."""
        return bare(token)[_HALF:] == bare(self.token)[_HALF:]


def may_start_for(token: str, rows: Collection[Result]) -> bool:
    """Whether whatever is unapproved among these is what the token's review showed."""
    return all(row.is_approved for row in rows) or bare(token)[:_HALF] == _starts_digest(rows)


def _starts_digest(rows: Iterable[Result]) -> str:
    return _half([_start(row) for row in rows if not row.is_approved])


def _half(rows: Iterable[Json]) -> str:
    return bare(digest(sorted(set(map(digest, rows)))))[:_HALF]


def _start(result: Result) -> list[Json]:
    grants = result.expectation.grants
    return [result.server, result.launch_digest, *_tree(result), *([sorted(grants.digests)] if grants else [])]


def _tree(result: Result) -> list[str]:
    """With the scripts that the lock allows. One that a flag or an answer allows is a person's own decision."""
    use = result.release_use
    if use is None or use.chosen is None:
        return []
    scripts = use.chosen.release.scripts & use.locked.release.scripts if use.locked else ()
    return [use.chosen.release.tree, *sorted(scripts)]


def _compared(result: Result) -> JsonObject:
    surface, ignore = result.surface, result.expectation.ignore
    assert surface
    tools = {
        name: {
            "fields": {field: value for field, value in tool.fields.items() if field not in ignore},
            "hints": sorted(tool.privilege.hints),
        }
        for name, tool in surface.tools.items()
    }
    parts = {"instructions": surface.instructions, "prompts": dict(surface.prompts), "templates": surface.templates}
    newer: JsonObject = {
        "skills": {uri: skill.digests for uri, skill in surface.skills.items()},
        "pages": {uri: page.digests for uri, page in surface.pages.items()},
        "extensions": sorted(surface.extensions),
    }
    # `ignore` hides no widening, so a token binds these whatever it says.
    newer["allowedTools"] = {uri: sorted(skill.allows) for uri, skill in surface.skills.items() if skill.allows}
    parts |= {part: value for part, value in newer.items() if value}
    return {"tools": tools, **{part: value for part, value in parts.items() if part not in ignore}}
