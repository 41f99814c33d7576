"""Records a judged reading, in the same way for commands, the guard and the library."""

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from mcplock.admission.candidate import target_to_inspect
from mcplock.audit import writer
from mcplock.config.clients.variables import REFERENCE
from mcplock.core.errors import McplockError, StoreError
from mcplock.core.jsontext import JsonObject
from mcplock.core.launch import Declaration, Target
from mcplock.core.masking import Secrets, masked_package, masked_tokens
from mcplock.core.patterns import host_of
from mcplock.core.policy import Policy
from mcplock.core.release import Release
from mcplock.core.result import Report, Result
from mcplock.core.verdict import Expectation, judge
from mcplock.project import Project
from mcplock.store.state import Baseline, LastReading, ServerState
from mcplock.system.clock import timestamp

# Reviewing a server is not using it, so `diff`, `trust` and `observe` record no first use.
_RECORD_BASELINES = ("verify", "guard", "library")
# The others read through a survey, which has cached the texts already.
_READ_BY_THEMSELVES = ("guard", "library")


def reading_to_review(project: Project, server: str, expectation: Expectation) -> LastReading | None:
    """Return the guards' last reading, or an earlier one that is graver if no person has decided since."""
    readings = ServerState(project.lock_path, server).readings()
    return max(reversed(readings), key=partial(_gravity, expectation), default=None)


def _gravity(expectation: Expectation, seen: LastReading) -> int:
    """Judged afresh, since the lock may have come to allow it."""
    verdict = judge(expectation.as_pinned(), seen.reading.surface, seen.launch_digest)
    if verdict.outcome == "pass" or not (verdict.changes or verdict.new_launch):
        return 0
    return 2 if verdict.outcome == "block" else 1


def record(project: Project, report: Report, command: str, log: Path | None, *, with_texts: bool = True) -> Report:
    """Leave what a judged reading leaves behind: a baseline, audit events, cached texts and a guard's last reading.

    Returns the report with whatever could not be written as a warning or a problem. Without `with_texts`, the caller
    calls `record_texts` once nobody is waiting.
    """
    if command in _RECORD_BASELINES:
        report = _with_baselines(project, report, tools_only=command == "library")
    if with_texts and command in _READ_BY_THEMSELVES:
        report = record_texts(project, report, command)
    events = [event for result in report.results for event in _events(project, result, command)]
    return with_log_fault(report, write_events(events, log, project), log)


def record_texts(project: Project, report: Report, command: str) -> Report:
    from mcplock.store.textcache import TextCache  # A guard's client has its list by now.

    for result in report.results:
        if result.reading:
            cache = TextCache()
            cache.put(result.reading.texts, result.secrets)
            cache.tidy(project.lock_path)
        if result.reading and command == "guard":
            try:
                state = ServerState(project.lock_path, result.server)
                seen = LastReading(result.reading, result.launch_digest, result.verdict.outcome, timestamp())
                state.record_reading(seen, result.secrets, partial(_gravity, result.expectation))
            except StoreError as fault:
                report = report._replace(warnings=(*report.warnings, fault.message))
    return report


def _with_baselines(project: Project, report: Report, *, tools_only: bool) -> Report:
    """Record first use of each server that has no pin, and no baseline that covers what was read."""
    recorded, warnings = set(), []
    for server, rows in report.fully_read().items():
        expectation = rows[0].expectation
        lacks_baseline = expectation.baseline is None or (expectation.baseline_is_tools_only and not tools_only)
        # What a trial listed may not be what the server lists to its client.
        is_trial = any(row.trial or row.unset for row in rows)
        if expectation.pin is None and not (expectation.denial or is_trial) and lacks_baseline:
            from mcplock.core.pinning import repinned  # The guard of a pinned server does without.

            pin = repinned(None, [row.as_variant() for row in rows], expectation.ignore)
            try:
                if ServerState(project.lock_path, server).record_baseline(Baseline(pin, tools_only)):
                    recorded.add(server)
            except StoreError as error:
                warnings.append(f"no baseline was recorded for {server}: {error.message}")
    results = tuple(row._replace(baseline_recorded=row.server in recorded) for row in report.results)
    return report._replace(results=results, warnings=(*report.warnings, *warnings))


def write_events(events: Sequence[JsonObject], log: Path | None, project: Project | None = None) -> McplockError | None:
    """Write events to the audit log, and return the fault if that fails."""
    try:
        if events:
            writer.write(events, log, project.folder if project else None)
    except StoreError as error:
        return error
    return None


def with_code_keys(project: Project, events: Sequence[JsonObject]) -> list[JsonObject]:
    """Add to each event what the project runs under its server's id."""
    return [event | code_keys_of_id(project, event["server"]) for event in events]


def with_log_fault(report: Report, fault: McplockError | None, log: Path | None) -> Report:
    """Add a log's fault to the report: as a problem if the log was asked for, and otherwise as a warning."""
    if fault is None:
        return report
    if log:
        return report._replace(problems=(*report.problems, fault))
    return report._replace(warnings=(*report.warnings, fault.message))


def code_keys(target: Target, release: Release | None, secrets: Callable[[], Secrets] = Secrets) -> JsonObject:
    """Name what a server runs: its `package` and `packageVersion`, or its `serverHost`. What is unknown is left out."""
    if target.url:
        host = host_of(target.url)
        return {"serverHost": masked_tokens(secrets().mask(host))} if re.fullmatch(r"[\w.:-]+", host) else {}
    from mcplock.core.launchers import PackageLaunch, parse  # A guard starts its server without these tables.

    keys = {"package": release.package, "packageVersion": release.version} if release else {}
    launch = parse(target.argv)
    if isinstance(launch, PackageLaunch) and launch.package.source == "registry":
        package, mask = launch.package, secrets().mask
        # Unlike a release, the launch names an image's registry. The lock spells any other name in the normal way.
        if release is None or package.ecosystem == "oci":
            keys["package"] = f"{package.ecosystem}:{mask(masked_package(package.normal_name))}"
        if release is None and package.version and package.exact:
            keys["packageVersion"] = mask(package.version.strip("=@[] "))
    return keys


def declared_code_keys(declaration: Declaration, release: Release | None) -> JsonObject:
    """Name what an entry runs, as far as the variables that are set here tell."""
    launch = declaration.launch
    if launch is None:
        return {}
    if any(map(REFERENCE.search, (launch.url, *launch.words))):
        with contextlib.suppress(McplockError):
            resolved = target_to_inspect(declaration, Policy())
            return code_keys(resolved.target, release, resolved.find_secrets)
    return code_keys(Target(argv=launch.words, url=launch.url), release)


def code_keys_of_id(project: Project, server: str) -> JsonObject:
    """Name what the project runs under an id. A record is written all the same if that cannot be read."""
    with contextlib.suppress(McplockError):
        pin = (project.lock or {}).get(server)
        release = pin.release if pin else None
        entries = (each for each in project.configs.declarations if each.id == server and each.launch)
        if declaration := min(entries, key=lambda each: each.off is not None, default=None):
            return declared_code_keys(declaration, release)
        return code_keys(Target(), release)
    return {}


def _events(project: Project, result: Result, command: str) -> list[JsonObject]:
    verdict = result.verdict
    if verdict.reason == "disabled":
        return []
    facts = result.facts()
    if not verdict.changes:
        del facts["changed"]
    about: JsonObject = {}
    if result.declarations:
        about = declared_code_keys(result.declarations[0], result.own_release)
    elif command != "guard":  # A guard names what it runs in all its records.
        about = code_keys_of_id(project, result.server)
    if verdict.reason == "denied" and (denial := result.expectation.denial):
        about["rule"] = denial.rule or denial.kind
    if verdict.grant_changes:
        about["sandboxChanged"] = dict(Counter(f"{each.kind} {each.change}" for each in verdict.grant_changes))
    if result.refusals:
        facts["refused"] = dict(Counter(each.kind for each in result.refusals))
    events = [{"event": "mcp_tool_surface", **facts, **about, "command": command}]
    if verdict.outcome == "block":
        widened = [change.as_json() for change in verdict.changes if change.widened]
        reason = "revoked" if result.expectation.revoked else verdict.reason
        violation = {"server": result.server, "surfaceDigest": facts["surfaceDigest"], "reason": reason}
        events.append({"event": "policy_violation", **violation, **about, "changed": widened, "command": command})
    return events
