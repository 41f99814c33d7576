"""For people who write their own agent. The names are re-exported, lazily, by the package."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from mcplock.admission.recording import record
from mcplock.config import guard_command
from mcplock.config.environment import DECLARED_VARIABLE, carried
from mcplock.core.allowances import in_session
from mcplock.core.changes import Change
from mcplock.core.errors import LockError, MalformedError, McplockError, UsageError
from mcplock.core.escaping import visible
from mcplock.core.masking import Secrets
from mcplock.core.privilege import without_prompt_skipping
from mcplock.core.result import Report, Result
from mcplock.core.surface import Reading, by_name, name_of, reading_of
from mcplock.core.verdict import Outcome, PinState, judge, withheld_claims
from mcplock.project import Project
from mcplock.report.wording import headline
from mcplock.survey.options import SurveyOptions
from mcplock.survey.seen import as_admitted
from mcplock.system.files import is_present
from mcplock.system.folders import FOLDER_VARIABLES

if TYPE_CHECKING:
    from mcp import StdioServerParameters

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Judgement:
    """What `check_tools` found. `tools` are the definitions to give the model; empty on a fail or block."""

    server: str
    outcome: Outcome
    pin_state: PinState | None
    surface_digest: str
    changed: tuple[Change, ...]
    tools: list[dict[str, Any]]


class CheckFailed(McplockError):
    """The tools must not be used. `judgement` says why."""

    def __init__(self, message: str, hint: str, judgement: Judgement) -> None:
        super().__init__(message, hint)
        self.judgement = judgement


class Blocked(CheckFailed):
    """A tool widened, or the server is denied by policy or revoked. No setting allows it."""


def check_tools(
    server: str,
    tools: Sequence[Mapping[str, Any]],
    *,
    lock: StrPath | None = None,
    strict: bool = False,
    audit_log: StrPath | None = None,
) -> Judgement:
    """Judge a whole tool list against the lock, as `mcplock verify` would, and log the result.

    `tools` is one list of the tools of every page, as parsed JSON: the SDK's typed models drop members.
    Only tools are judged; `guarded` covers all that a server offers. `lock` defaults to the project's.

    Raises `CheckFailed` on a fail, `Blocked` on a block, and `McplockError` if the check could not be made.
    """
    if isinstance(tools, str | bytes | Mapping):
        raise UsageError("`tools` is not a list", "pass the `tools` arrays of all pages, joined into one list")
    project = Project.find(lock=Path(lock) if lock else None, strict=strict)
    if project.lock is None and lock:
        raise LockError(f"there is no lock at {project.lock_path}", "run `mcplock pin`")
    try:
        listed = list(by_name([dict(tool) if isinstance(tool, Mapping) else tool for tool in tools], "tool").values())
        reading = reading_of(listed)
    except TypeError:
        raise MalformedError("the tool list holds something that is not JSON", "pass the raw list") from None
    result = _judged(project, server, reading)
    reading, verdict = result.reading or reading, result.verdict
    report = record(project, Report((result,)), "library", Path(audit_log) if audit_log else None)
    if report.problems:
        raise report.problems[0]

    withheld = withheld_claims(verdict, reading.surface)
    usable = [without_prompt_skipping(tool) if name_of(tool) in withheld else tool for tool in listed if verdict.allows]
    judgement = Judgement(server, verdict.outcome, verdict.pin_state, reading.surface.digest, verdict.changes, usable)
    if not verdict.allows:
        error = Blocked if verdict.outcome == "block" else CheckFailed
        raise error(visible(f"{server} {headline(result)}"), "review it with `mcplock diff`", judgement)
    return judgement


def _judged(project: Project, server: str, reading: Reading) -> Result:
    """Judge the tools against each launch that the configs have for the server, since the caller has started it."""
    rows = as_admitted(project, server, SurveyOptions(keep_texts=True))
    in_use = [row for row in rows if row.expectation.denial or not row.set_aside]
    secrets = Secrets(frozenset(secret for row in rows for secret in row.secrets.likely))
    results = []
    for row in in_use or rows:
        if row.error and row.error is not row.declarations[0].problem:
            raise row.error
        expectation = row.expectation.for_tools_only()
        allowed = in_session(reading, expectation)
        # Any variant will do for a launch that the lock lists, since the caller's own is not known.
        verdict = judge(expectation, allowed.surface, None if row.is_listed else row.launch_digest)
        results.append(Result(server, expectation, verdict, reading=allowed, secrets=secrets))
    return max(results, key=lambda result: get_args(Outcome).index(result.verdict.outcome))


def guarded(
    server: str,
    target: "StdioServerParameters | str",
    *,
    lock: StrPath | None = None,
    config: StrPath | None = None,
    strict: bool = False,
    audit_log: StrPath | None = None,
    airlock: bool = False,
) -> "StdioServerParameters":
    """Parameters that start `target`, a local server's parameters or a URL, behind the guard.

    Give them to the SDK's `Client` in place of `target`. While the server fails its pin, listing and calling
    raise the SDK's `MCPError`. A URL's headers come from its entry in `config`, or in the project's configs.
    With `airlock`, a call that may change something waits for a person's approval.
    """
    from mcp import StdioServerParameters

    if server.startswith("-"):
        raise UsageError("a server id must not start with a dash", "rename it")
    if lock is None and is_present(found := Project.find().lock_path):
        lock = found  # The server may have another working folder.
    paths = {"--lock": lock, "--config": config, "--audit-log": audit_log}
    options = {
        "--strict": bool(strict),
        "--airlock": bool(airlock),
        **{flag: os.path.abspath(path) for flag, path in paths.items() if path},
    }
    url = target if isinstance(target, str) else None
    args = guard_command.build(["-P", "-m", "mcplock"], server, {**options, "--url": url})
    if isinstance(target, str):
        # Nothing but the guard runs, and it expands the config's variables from this environment.
        return StdioServerParameters(command=sys.executable, args=args, env=dict(os.environ))
    env = {name: os.environ[name] for name in FOLDER_VARIABLES if name in os.environ} | carried(target.env or {})
    env[DECLARED_VARIABLE] = " ".join(target.env or ())
    return target.model_copy(
        update={"command": sys.executable, "args": [*args, target.command, *target.args], "env": env}
    )
