"""Says whether a server may run, and on what terms. Every command, the guard and the library ask here.

The expectation that comes back is finished, and nobody else sets its `denial`, `unmet`, `release_fit` or `gaps`.
The rules, in the order in which they are applied:

1. A revocation, `allow`, `egress`, and `deny` for what the launch itself names.
2. The locked release: whether the launch is that release, `deny` for what it holds, and `allow` for its version.
3. The sandbox, and `require`.
4. Protections that were asked for and are not in force.
"""

import contextlib
from collections.abc import Callable
from functools import cache, partial

from mcplock.admission import denials, gaps
from mcplock.admission.candidate import Candidate
from mcplock.admission.revocations import (
    Keys,
    Revocations,
    declared_keys,
    keys_in_project,
    read_revocations,
    revocation_of,
    revoked_keys,
)
from mcplock.config.environment import may_load_code
from mcplock.config.settings import administrator_settings
from mcplock.core.errors import McplockError
from mcplock.core.launch import Launch
from mcplock.core.lock import ServerPin
from mcplock.core.policy import OtherIds, Policy, ServerSettings
from mcplock.core.verdict import Expectation
from mcplock.project import Project
from mcplock.store.state import ServerState
from mcplock.system.clock import local_zones

_ID_ALONE = Candidate()


def expectation_for(project: Project, server: str, candidate: Candidate = _ID_ALONE) -> Expectation:
    """Work out what one launch of a server is held to. Raises if something that decides it cannot be read."""
    policy, settings = project.policy, project.policy.for_server(server)
    entry = ((candidate.lock_of or project).lock or {}).get(candidate.pinned_as or server)
    baseline = None if entry else ServerState(project.lock_path, server).baseline()
    keys = _keys_of(project, server, candidate, entry)
    denial = revocation_of(project, read_revocations(), server, keys) or denials.of_launch(policy, server, candidate)
    denial = denial or denials.of_allow_rules(project, policy, server, candidate._replace(release_pending=True))
    expectation = Expectation(
        pin=entry and _with_current_digests(entry, project, server, candidate.launch),
        entry=entry,
        baseline=baseline.pin if baseline else None,
        baseline_is_tools_only=baseline is not None and baseline.tools_only,
        strict=settings.posture == "strict",
        ignore=frozenset(settings.ignore),
        dynamic=bool(settings.dynamic),
        zones=local_zones(),
        needs_signature=policy.required_by("signature") is not None,
        # A signature is for one id, so a renamed server has none.
        unmet=gaps.lacking_signature(project, server, None if candidate.pinned_as else entry),
        denial=denial,
        other_ids=other_ids(project, server, candidate.launch, keys),
    )
    expectation = _with_sandbox(project, server, expectation)
    if expectation.denial or candidate.release_pending or candidate.off == "disabled":
        return expectation
    return _with_release(project, server, candidate, expectation)


def _with_sandbox(project: Project, server: str, expectation: Expectation) -> Expectation:
    """Add its sandbox tables. The lock is shared, so it holds the project's table and no user's or administrator's."""
    policy, same = project.policy, expectation.other_ids.same
    tables = tuple((each.source, grants) for each in policy.layers if (grants := each.sandbox_of(server, same)))
    declared = (policy.user if project.user else policy.project).sandbox_of(server, same)
    return expectation._replace(sandbox_tables=tables, grants=declared).with_grants_against(expectation.pin)


def _with_current_digests(entry: ServerPin, project: Project, server: str, launch: Launch | None) -> ServerPin:
    """Give the entry today's digest of each launch that it lists under the older, names-only one.

    It cannot say which value was approved for a variable that loads code, or for one that a file of the checkout
    fills in. So such a launch stays new to it.
    """
    if launch and launch.digest in entry.launches and len(entry.launches) == 1:
        return entry
    launches = [launch, *(each.launch for each in project.configs.declarations if each.id == server)]
    renamed: dict[str, frozenset[str]] = {}
    for each in launches:
        if each and each.names_only_digest in entry.launches and not _values_choose_code(each):
            older = each.names_only_digest
            renamed[older] = renamed.get(older, frozenset()) | {each.digest}
    return entry.with_digests(renamed)


def _values_choose_code(launch: Launch) -> bool:
    loads_code = any(may_load_code(name, value or "") for name, value in launch.env.items())
    return loads_code or bool(launch.shared_variables)


def _with_release(project: Project, server: str, candidate: Candidate, expectation: Expectation) -> Expectation:
    """Add what depends on the code that the launch starts."""
    policy, release = project.policy, expectation.pin.release if expectation.pin else None
    started = None
    if candidate.resolved or (release and not candidate.off and (candidate.launch or candidate.target)):
        from mcplock.admission.release_fit import fitted_release  # Most servers have no release.

        locked, started, fit = fitted_release(project, server, candidate, release)
        expectation = expectation._replace(tree=locked, release_fit=fit)
    is_locked = release is not None and expectation.release_fit == "fits"
    tree = started or candidate.running
    # A release that is being given up still counts against a server, and no longer for it.
    vouching = None if candidate.resolved and candidate.resolved.chosen is None else tree
    gaps.refuse_sandbox_of_image(policy, candidate, expectation)
    unavoidable = candidate.resolved.denial if candidate.resolved else None
    denial = unavoidable or denials.of_code(policy, candidate, tree)
    return expectation._replace(
        denial=denial or denials.of_allow_rules(project, policy, server, candidate, vouching),
        unmet=(*expectation.unmet, *gaps.lacking(project, server, candidate, expectation, is_locked=is_locked)),
        gaps=gaps.of_server(project, server, candidate.declarations, expectation),
    )


def despite_fault(project: Project, server: str, candidate: Candidate, last: Expectation) -> Expectation | None:
    """`last` with the denial that holds although the lock or the settings cannot be read, if there is one.

    A damaged project must blunt neither the kill switch nor an administrator's ban.
    """
    denial = None
    with contextlib.suppress(McplockError):
        project = project._replace()  # A copy has read nothing yet.
        denial = revocation_of(project, read_revocations(), server, _keys_of(project, server, candidate, last.entry))
    with contextlib.suppress(McplockError):
        policy = Policy(admins=administrator_settings())
        denial = denial or denials.of_launch(policy, server, candidate)
        denial = denial or denials.of_code(policy, candidate, candidate.running)
        denial = denial or denials.of_allow_rules(project, policy, server, candidate, candidate.running)
    return last._replace(denial=denial) if denial else None


def _keys_of(project: Project, server: str, candidate: Candidate, entry: ServerPin | None) -> Callable[[], Keys]:
    """Gives what the launch is known by under any id. Few runs need that."""
    if candidate.keys:
        return candidate.keys
    if candidate.declarations:
        return cache(partial(declared_keys, candidate.declarations[0]))
    return cache(partial(keys_in_project, project, server, entry))


def other_ids(project: Project, server: str, launch: Launch | None, keys: Callable[[], Keys]) -> OtherIds:
    """Find the other ids whose rules hold for a server. A file with a table for the server itself gives none."""
    with_rules = {
        other
        for settings in project.policy.layers
        for other, own in settings.servers.items()
        if server not in settings.servers and (own.airlock or own.sandbox or _names_tools(own))
    }
    same = [other for other in sorted(with_rules) if _is_same_server(project, other, launch, keys)]
    tables = project.policy.project.servers
    naming_tools = [other for other, own in tables.items() if server not in tables and _names_tools(own)]
    return OtherIds(tuple(same), tuple(project.in_no_config(naming_tools)))


def _names_tools(own: ServerSettings) -> bool:
    return bool(own.dual_control or own.airlock_always)


def _is_same_server(project: Project, other: str, launch: Launch | None, keys: Callable[[], Keys]) -> bool:
    """While the other id is in use, only an equal launch counts: one with other values may be another account."""
    declared = (*project.configs.declarations, *project.usual_configs.declarations)
    if in_use := [each.launch for each in declared if each.id == other and each.launch and not each.off]:
        return launch is not None and any(each.digest == launch.digest for each in in_use)
    return not keys().isdisjoint(revoked_keys(project, Revocations(), other))
