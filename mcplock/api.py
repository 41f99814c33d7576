"""For people who write their own agent. The names are re-exported, lazily, by the package."""

import contextlib
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mcplock.check import expectation_for, record
from mcplock.config import guard_command
from mcplock.config.resolve import resolve
from mcplock.config.server_variables import carried
from mcplock.core.allowances import in_session
from mcplock.core.changes import Change
from mcplock.core.errors import LockError, MalformedError, McplockError, UsageError
from mcplock.core.escaping import visible
from mcplock.core.lock import Lock
from mcplock.core.masking import Secrets
from mcplock.core.policy import Denial
from mcplock.core.privilege import without_prompt_skipping
from mcplock.core.result import Report, Result
from mcplock.core.surface import by_name, reading_of
from mcplock.core.verdict import Outcome, PinState, judge, withheld_claims
from mcplock.project import Project
from mcplock.report.wording import headline
from mcplock.store.revocations import read_revocations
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
    Instructions, prompts and templates are not judged; `guarded` covers those. `lock` defaults to the project's.

    Raises `CheckFailed` on a fail, `Blocked` on a block, and `McplockError` if the check could not be made.
    """
    if isinstance(tools, str | bytes | Mapping):
        raise UsageError("`tools` is not a list", "pass the `tools` arrays of all pages, joined into one list")
    project = Project.find(lock=Path(lock) if lock else None, strict=strict)
    pins = project.read_lock()
    if pins is None and lock:
        raise LockError(f"there is no lock at {project.lock_path}", "run `mcplock pin`")
    try:
        listed = list(by_name([dict(tool) if isinstance(tool, Mapping) else tool for tool in tools], "tool").values())
        reading = reading_of(listed)
    except TypeError:
        raise MalformedError("the tool list holds something that is not JSON", "pass the raw list") from None
    expectation = expectation_for(project, pins or {}, read_revocations(), server).for_tools_only()
    expectation = expectation._replace(denial=expectation.denial or _configured_denial(project, pins or {}, server))
    reading = in_session(reading, expectation)
    verdict = judge(expectation, reading.surface)
    result = Result(server, expectation, verdict, reading=reading, secrets=_secrets_of(project, server))
    report = record(project, Report((result,)), "library", Path(audit_log) if audit_log else None)
    if report.problems:
        raise report.problems[0]

    withheld = withheld_claims(verdict, reading.surface)
    usable = [without_prompt_skipping(tool) if tool["name"] in withheld else tool for tool in listed if verdict.allows]
    judgement = Judgement(server, verdict.outcome, verdict.pin_state, reading.surface.digest, verdict.changes, usable)
    if not verdict.allows:
        error = Blocked if verdict.outcome == "block" else CheckFailed
        raise error(visible(f"{server} {headline(result)}"), "review it with `mcplock diff`", judgement)
    return judgement


def _configured_denial(project: Project, lock: Lock, server: str) -> Denial | None:
    """The caller has started the server, so `deny` can only be held against what the configs say of it."""
    if not project.policy.denies:
        return None
    from mcplock.survey.options import SurveyOptions
    from mcplock.survey.planning import plan, with_releases

    request = SurveyOptions(ids=[server], offline=True)
    plans = with_releases(project, plan(project, lock, project.configs.declarations, request), request)
    denials = (result.expectation.denial for result, _ in plans if result.verdict.reason == "denied")
    return next((denial for denial in denials if denial and denial.kind == "deny"), None)


def _secrets_of(project: Project, server: str) -> Secrets:
    """Those that a config declares for it, which must stay out of the text cache."""
    likely: set[str] = set()
    for declaration in project.configs.declarations:
        if declaration.id == server and declaration.launch:
            with contextlib.suppress(McplockError):
                likely |= (
                    resolve(declaration, os.environ, project.policy.for_server(server).pass_env).find_secrets().likely
                )
    return Secrets(frozenset(likely))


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
    return target.model_copy(
        update={"command": sys.executable, "args": [*args, target.command, *target.args], "env": env}
    )
