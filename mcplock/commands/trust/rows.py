"""What an approver should know about a server, beside its verdict."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from mcplock.admission.candidate import target_to_inspect
from mcplock.admission.recording import declared_code_keys, reading_to_review
from mcplock.airlock.held_tools import HeldTools, held_tools
from mcplock.airlock.rules import rules_for
from mcplock.commands.airlock.saving import saving_notes, saving_tools_of
from mcplock.commands.airlock.text import held_json, request_json
from mcplock.commands.observe.command import egress_cell, egress_summary
from mcplock.commands.release_text import launch_words, tree_json, variable_names
from mcplock.config.clients.variables import REFERENCE
from mcplock.core.deny_rules import UrlRule
from mcplock.core.errors import McplockError, SandboxError, StoreError
from mcplock.core.jsontext import JsonObject
from mcplock.core.launch import Declaration, Launch, Target, split_words
from mcplock.core.launchers import NotUnderstood, PackageLaunch, floating_package, parse_all
from mcplock.core.masking import masked_package, masked_words
from mcplock.core.policy import Policy
from mcplock.core.release import NotLockableError, Release, Tree
from mcplock.core.result import Report, Result
from mcplock.core.surface import Surface
from mcplock.observe import store
from mcplock.project import Project
from mcplock.releases.managers import manager_for
from mcplock.report.wording import count, headline, launch_of

if TYPE_CHECKING:
    from mcplock.airlock.queue import OpenRequest

_MOST_NAMES = 6


class PinSignature(NamedTuple):
    """Who signed a pin, or why its signature does not count."""

    signer: str | None = None
    # The key's fingerprint, if the signature fits the entry.
    key: str | None = None
    fault: str | None = None


class TrustRow(NamedTuple):
    result: Result
    permission: str
    egress: str
    floating: str | None
    # Other server: the tool names that both have.
    shared_tools: Mapping[str, list[str]]
    not_understood: NotUnderstood | None = None
    guard_saw: str | None = None
    observed: str | None = None
    held: HeldTools = HeldTools()
    # The places of the declarations whose calls no airlock would see, although it is on.
    unheld: Sequence[str] = ()
    requests: Sequence["OpenRequest"] = ()
    # What `pin --release` would keep from moving, for a server that has no release.
    unlocked: str | None = None
    signature: PinSignature | None = None
    # How many hosts and sockets it is granted, if its clients start it in its sandbox.
    ways_out: int | None = None

    @property
    def locked(self) -> Release | None:
        pin = self.result.expectation.pin
        return pin.release if pin and not (self.launch and self.launch.remote) else None

    @property
    def locked_tree(self) -> Tree | None:
        return self.result.release_use.locked if self.result.release_use else None

    @property
    def would_lock(self) -> Tree | None:
        use = self.result.release_use
        return use.chosen if use and use.moved else None

    @property
    def enforced(self) -> bool:
        """Whether every client starts the locked release or nothing."""
        result = self.result
        fits = result.expectation.release_fit == "fits" and not any(each.unchecked for each in result.shadows)
        fits &= not any(gap.protection == "release" for gap in result.expectation.gaps)
        return bool(self.locked and fits) and self.is_guarded_everywhere

    @property
    def is_guarded_everywhere(self) -> bool:
        return bool(self.result.declarations) and all(map(self.is_guarded, self.result.declarations))

    @property
    def launch(self) -> Launch | None:
        return launch_of(self.result)

    @property
    def transport(self) -> str | None:
        return self.launch.transport.replace("auto", "http") if self.launch else None

    @property
    def code_keys(self) -> JsonObject:
        declarations = self.result.declarations
        named = declared_code_keys(declarations[0], self.result.own_release) if declarations else {}
        return dict.fromkeys(("package", "packageVersion", "serverHost")) | named

    @property
    def reach(self) -> str:
        """Say where it can connect, for people. JSON keeps the words of `egress`."""
        if self.ways_out is not None:
            return f"{self.ways_out} granted" if self.ways_out else "none"
        if self.egress == "local":  # Nothing limits it, and nobody has watched it.
            return "anywhere"
        if self.egress in ("any host", "allowed"):
            return self.code_keys["serverHost"] or "-"
        return self.egress

    def remarks(self) -> Iterator[str]:
        mask = self.result.secrets.mask
        advice = "; lock it with `mcplock pin --release`" if self.unlocked else ""
        if self.floating:
            yield f"floating package: {self.floating} names no exact version{advice}"
        elif self.unlocked:
            yield self.unlocked + advice
        if self.result.release_use and (why := self.result.release_use.why_none):
            yield f"has no release to lock: {mask(why)}"
        if self.not_understood:
            program, flag = self.not_understood.launcher.program, self.not_understood.flag
            what = f"`{flag}` of {program}" if flag else f"the {program} command"
            yield f"not understood: {what}, so the package and its version are unknown"
        if self.launch and self.launch.headers_helper:
            words = masked_words(split_words(self.launch.headers_helper))
            yield f"the client runs this for its headers: {mask(' '.join(words))}"
        said = " ".join(gap.lack for gap in self.result.expectation.gaps)
        yield from (each.message for each in self.held.idle_settings if each.message not in said)
        yield from saving_notes(self.result)
        for place in self.unheld:
            yield f"nothing is held for {place}, which has no guard with the airlock on"
        for other, names in self.shared_tools.items():
            more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
            yield f"shares tool names with {other}: {', '.join(names[:_MOST_NAMES])}{more}"

    def is_guarded(self, declaration: Declaration) -> bool:
        """Whether a guard stands in what the client really takes."""
        taken = (shadow.taken for shadow in self.result.shadows if shadow.own is declaration)
        return next(taken, declaration).guarded

    def as_json(self) -> JsonObject:
        surface = self.result.surface or Surface({})
        return {
            "transport": self.transport,
            "target": self.launch and launch_words(self.launch, self.result.secrets),
            "variables": variable_names(self.launch or Launch()),
            "policy": self.permission,
            "egress": self.egress,
            **self.code_keys,
            "signature": self.signature and self.signature._asdict(),
            "tiers": {tier: surface.tiers[tier] for tier in ("read", "execute")},
            "tools": [
                {"name": name, "tier": pin.privilege.tier, "hints": sorted(pin.privilege.hints), "digest": pin.digest}
                for name, pin in sorted(surface.tools.items())
            ],
            # Never null for a launch that was not understood, since null says that nothing floats.
            "floating": self.floating or (self.not_understood and "(unknown)"),
            "notUnderstood": self.not_understood
            and {"launcher": self.not_understood.launcher.program, "flag": self.not_understood.flag},
            "lockedRelease": self.locked and tree_json(self.locked, self.locked_tree) | {"enforced": self.enforced},
            "wouldLock": self.would_lock and tree_json(self.would_lock.release, self.would_lock),
            "savesToFile": saving_tools_of(self.result),
            "sharedTools": dict(self.shared_tools),
            "guarded": self.is_guarded_everywhere,
            "shadowedBy": [
                {"client": own.client, "config": own.place, "by": _rival_place(own, taken), "unchecked": unchecked}
                for own, taken, unchecked in self.result.shadows
            ],
            "guardSaw": self.guard_saw,
            "observed": self.observed,
            "airlock": held_json(self.held) | {"notHeldIn": self.unheld},
            "requests": list(map(request_json, self.requests)),
        }


def _rival_place(own: Declaration, taken: Declaration) -> str | None:
    return taken.inherits_from if taken.place == own.place else taken.place


def one_for_each_launch(report: Report) -> Report:
    """Join the results that would read alike: one server, declared alike in several clients, in one state."""
    joined: dict[Hashable, Result] = {}
    for result in report.results:
        launch, first = launch_of(result), next(iter(result.declarations), None)
        key = (
            result.server,
            launch and (launch.digest_in_any_spelling, launch.transport == "sse"),
            result.verdict.outcome,
            headline(result).replace(first.place, "") if first else None,
            result.surface and result.surface.digest,
            result.expectation.gaps,
            result.unmet,
            result.withheld,
        )
        joined[key] = joined[key].joined(result) if key in joined else result
    return report._replace(results=tuple(joined.values()))


def trust_rows(report: Report, project: Project, requests: Sequence["OpenRequest"]) -> list[TrustRow]:
    owners: dict[str, set[str]] = {}
    for result in report.results:
        for name in result.surface.tools if result.surface else ():
            owners.setdefault(name, set()).add(result.server)
    return [_with_observation(project, _row(result, project, owners, requests)) for result in report.results]


def _row(
    result: Result, project: Project, owners: Mapping[str, set[str]], requests: Sequence["OpenRequest"]
) -> TrustRow:
    launch, mask, policy = launch_of(result), result.secrets.mask, project.policy
    words = launch.words if launch and not launch.remote else ()
    package = floating_package(words)
    package = package and mask(masked_package(package))
    unknown = next((found for found in parse_all(words) if isinstance(found, NotUnderstood)), None)
    if unknown and unknown.flag:
        unknown = unknown._replace(flag=mask(masked_words(["", unknown.flag])[1]))
    shared = _shared_tools(result, owners)
    row = TrustRow(result, _permission(result, policy), _egress(result, policy), package, shared, unknown)
    own = [each for each in requests if each.request.subject.server == result.server]
    row = _with_sandbox(_with_airlock(row, policy), project)
    row = row._replace(guard_saw=_guard_saw(project, result), signature=_signature(result), requests=own)
    if row.enforced:
        return row._replace(floating=None)
    if row.locked or result.release_use or result.expectation.denial:
        return row
    return row._replace(unlocked=_what_can_move(words))


def _with_airlock(row: TrustRow, policy: Policy) -> TrustRow:
    declarations = [each for each in row.result.declarations if each.off != "disabled"]
    flagged = [each for each in declarations if "--airlock" in each.guard_options]
    held = held_tools(policy, row.result, flag=bool(flagged))
    by_settings = rules_for(policy, row.result.server, row.result.expectation.other_ids)
    holding = declarations if by_settings.on else flagged
    unheld = [each.place for each in declarations if held.on and not (each in holding and row.is_guarded(each))]
    return row._replace(held=held, unheld=unheld)


def _with_sandbox(row: TrustRow, project: Project) -> TrustRow:
    result = row.result
    if not (row.egress == "local" and row.is_guarded_everywhere and result.expectation.keeps_to_sandbox):
        return row
    from mcplock.sandbox.reach import granted, project_bounds
    from mcplock.sandbox.step import why_none

    if why_none():
        return row
    try:
        reach = granted(result.expectation.sandbox_tables, project_bounds(project, writes=False))
    except SandboxError:  # The reading has reported it.
        return row
    if any(host.name == "*" for host in reach.hosts):
        return row
    return row._replace(ways_out=len(reach.hosts) + len(reach.sockets))


def _permission(result: Result, policy: Policy) -> str:
    if result.expectation.denial:
        return "revoked" if result.expectation.revoked else "denied"
    is_idle = launch_of(result) is None or result.declarations[0].off == "disabled"
    return "-" if policy.denies and (is_idle or _url_was_not_compared(result, policy)) else "allowed"


def _egress(result: Result, policy: Policy) -> str:
    launch, denial = launch_of(result), result.expectation.denial
    if launch is None:
        return "-"
    if not launch.remote:
        return "local"
    if denial and denial.kind in ("egress", "deny"):
        return "denied"
    if not (policy.limits_egress or _denies_urls(policy)):
        return "any host"
    if denial or result.verdict.reason in ("unreadable", "disabled") or _url_was_not_compared(result, policy):
        return "-"
    return "allowed"


def _shared_tools(result: Result, owners: Mapping[str, set[str]]) -> dict[str, list[str]]:
    shared: dict[str, list[str]] = {}
    for name in sorted(result.surface.tools) if result.surface else ():
        for other in sorted(owners[name] - {result.server})[:_MOST_NAMES]:
            shared.setdefault(other, []).append(name)
    return shared


def _denies_urls(policy: Policy) -> bool:
    return any(isinstance(rule, UrlRule) for settings in policy.layers for rule in settings.deny)


def _url_was_not_compared(result: Result, policy: Policy) -> bool:
    """Whether `deny` names URLs, and this one has a variable without a value."""
    launch = launch_of(result)
    if result.surface or not (_denies_urls(policy) and launch and REFERENCE.search(launch.url)):
        return False
    try:
        return REFERENCE.search(target_to_inspect(result.declarations[0], policy).target.url) is not None
    except McplockError:
        return True


def _what_can_move(words: Sequence[str]) -> str | None:
    """Say what `pin --release` would keep from moving, if it could lock this launch."""
    launch = next(iter(parse_all(words)), None)
    if not isinstance(launch, PackageLaunch):
        return None
    try:
        manager_for(Target(argv=tuple(words)), Path())
    except NotLockableError:
        return None
    if launch.package.ecosystem != "oci":
        return "its version is exact, but its dependencies float"
    return None if (launch.package.version or "").startswith("sha256:") else "its image's tag can be moved"


def _signature(result: Result) -> PinSignature | None:
    if (pin := result.expectation.entry) is None or pin.signature is None:
        return None
    if result.renamed_from:
        return PinSignature(fault=f"its entry in the lock has another id, {result.renamed_from}")
    from mcplock.signing.enrolled import enrolled_signers
    from mcplock.signing.signed_pins import NotSignedError, signature_of, signer_of_pin
    from mcplock.signing.signers import Signer

    key = None
    try:
        key = Signer("", signature_of(result.server, pin).key).fingerprint
        return PinSignature(signer_of_pin(result.server, pin, enrolled_signers()).name, key)
    except NotSignedError as fault:
        return PinSignature(key=key, fault=f"it {fault.lack}")
    except McplockError as fault:
        return PinSignature(key=key, fault=fault.message)


def _with_observation(project: Project, row: TrustRow) -> TrustRow:
    if not row.launch or row.launch.remote:
        return row
    try:
        observation = store.latest(project.lock_path, row.result.server, row.launch.digests)
    except StoreError as error:
        return row._replace(observed=error.message)
    if observation is None:
        return row
    return row._replace(egress=egress_cell(observation), observed=egress_summary(observation))


def _guard_saw(project: Project, result: Result) -> str | None:
    try:
        seen = reading_to_review(project, result.server, result.expectation)
    except StoreError as error:
        return error.message
    if not seen:
        return None
    surface = seen.reading.surface
    what = f"last saw {count(len(surface.tools), 'tool')} ({surface.digest[:19]}) at {seen.time}: {seen.outcome}"
    return what if seen.outcome == "pass" else f"{what}; see `mcplock diff --seen`"
