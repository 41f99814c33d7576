"""Holds a server to `allow`, `egress` and `deny`. Where the settings have no rules, nothing more is loaded."""

import os
import re

from mcplock.admission.candidate import Candidate
from mcplock.config.resolve import url_for_policy
from mcplock.core.errors import ConfigError
from mcplock.core.launch import Declaration, Target
from mcplock.core.patterns import host_of
from mcplock.core.policy import Denial, Policy
from mcplock.core.release import Tree
from mcplock.project import Project


class UnknownHostError(ConfigError):
    """`egress` or `allow` cannot be applied, since the host in a URL is a variable that has no value."""


def of_launch(policy: Policy, server: str, candidate: Candidate) -> Denial | None:
    """Find a denial that holds whatever release the server has or gets."""
    denial = policy.denial(server)
    if denial or candidate.off == "disabled":
        return denial
    if candidate.declarations and candidate.launch is None:
        return _of_unreadable(policy, candidate.declarations[0])
    if policy.limits_egress and (url := _url_of(candidate)):
        denial = policy.egress_denial(url)
    return denial or of_code(policy, candidate, None, release_pending=True)


def of_code(policy: Policy, candidate: Candidate, tree: Tree | None, *, release_pending: bool = False) -> Denial | None:
    """Find the rule of `deny` that covers what the candidate starts, which is `tree` if it has a release."""
    if not policy.denies or (target := candidate.inspected(policy)) is None:
        return None
    if target.url:
        return policy.url_denial(target.url)
    return _of_command(policy, target, tree, release_pending=release_pending)


def of_allow_rules(
    project: Project, policy: Policy, server: str, candidate: Candidate, tree: Tree | None = None
) -> Denial | None:
    """Find the `allow` whose rules do not match what the candidate starts, which is `tree` if it has a release."""
    only_adjusts = candidate.launch is None and any(each.overrides for each in candidate.declarations)
    if not policy.has_allow_rules or candidate.off == "disabled" or only_adjusts:
        return None
    target = candidate.inspected(policy)
    if target is None:
        source = next(settings.source for settings in policy.layers if settings.allow_rules)
        return Denial("allow", source, unmatched="no config that mcplock can read says what it starts")
    if target.url:
        origin = _url_of(candidate)
        # A host that a person has just been asked for is only in `origin`.
        url = target.url if origin and host_of(origin) == host_of(target.url) else origin
        return policy.unlisted_url(url) if url else None
    from mcplock.admission.allowing import command_denial

    return command_denial(project, policy, server, candidate, target, tree)


def _of_command(policy: Policy, target: Target, tree: Tree | None, *, release_pending: bool) -> Denial | None:
    from mcplock.admission.denied_launches import command_denial
    from mcplock.admission.installed import link_targets, program_files, python_packages

    programs = program_files(target)
    argv = (*target.argv, *link_targets(programs))
    return command_denial(policy, argv, tree, python_packages(target, programs), release_pending=release_pending)


def _url_of(candidate: Candidate) -> str | None:
    if candidate.target:
        return candidate.target.url
    if not candidate.declarations:
        return None
    try:
        return url_for_policy(candidate.declarations[0], os.environ, candidate.ask)
    except ConfigError as fault:
        if candidate.off or candidate.is_skipped:
            return None
        raise UnknownHostError(fault.message, fault.hint) from None


def _of_unreadable(policy: Policy, declaration: Declaration) -> Denial | None:
    """Some client may make sense of an entry that mcplock cannot, so whatever it names counts."""

    def as_http(text: str) -> str:
        return re.sub(r"(?i)\bws(s?)://", r"http\1://", text)

    urls = [url for url in map(as_http, declaration.urls) if re.match(r"(?i)\s*https?://[^/${]+(/|$)", url)]
    denial = next((found for url in urls if (found := policy.egress_denial(url))), None)
    if denial or not (policy.denies and declaration.texts):
        return denial
    from mcplock.admission.denied_launches import command_denial

    return command_denial(policy, list(map(as_http, declaration.texts)), None, release_pending=False)
