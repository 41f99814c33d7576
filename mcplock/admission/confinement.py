"""How a server with a sandbox table, or a trial, is confined. Only such a start loads this."""

from collections.abc import Sequence
from functools import partial

from mcplock.config.environment import DECLARED_VARIABLE
from mcplock.core.errors import NoSandboxError
from mcplock.core.grants import Grants, Host
from mcplock.core.launch import Declaration, Target
from mcplock.core.policy import Policy
from mcplock.project import Project
from mcplock.releases.variables import declared_variables
from mcplock.sandbox.reach import Reach, granted, on_trial, project_bounds
from mcplock.sandbox.step import probe_fault
from mcplock.store.state import ServerState
from mcplock.system.folders import sandboxes_folder


def is_required(policy: Policy, server: str) -> bool:
    """Whether `require`, or an administrator's table, leaves the user no choice."""
    by_table = any(each.sandbox_of(server) for each in policy.admins)
    return by_table or policy.required_by("sandbox", server) is not None


def runs_unconfined(policy: Policy, server: str) -> bool:
    """Whether this machine has no sandbox, the user lets the server run without, and nothing requires one."""
    is_exempt = server in policy.user.unconfined and not is_required(policy, server)
    return is_exempt and isinstance(probe_fault(), NoSandboxError)


def declared_reach(
    project: Project,
    server: str,
    tables: Sequence[tuple[str, Grants]],
    declarations: Sequence[Declaration],
    target: Target,
) -> Reach:
    """Work out what an approved server may reach. Raises `ServerError` for a grant that cannot be given."""
    bounds = project_bounds(project, writes=any(grants.write for _, grants in tables))
    home = sandboxes_folder() / ServerState(project.lock_path, server).name / "home"
    named = _variables(project, server, declarations) | set(target.env.get(DECLARED_VARIABLE, "").split())
    exclusion = partial(policy_exclusion, project.policy)
    return granted(tables, bounds)._replace(variables=named, home=str(home), exclusion=exclusion)


def trial_reach(
    project: Project, server: str, declarations: Sequence[Declaration], target: Target, *, is_package: bool
) -> Reach:
    """Work out what a launch that nobody has approved may reach. `target` is that launch, not its release."""
    repository = None if is_package or project.user else project.root
    reach = on_trial(target, project_bounds(project, writes=False), repository)
    return reach._replace(variables=_variables(project, server, declarations))


def _variables(project: Project, server: str, declarations: Sequence[Declaration]) -> frozenset[str]:
    passed = project.policy.for_server(server).pass_env
    return frozenset(declared_variables(declarations, passed) or passed)


def policy_exclusion(policy: Policy, host: Host) -> str | None:
    """Say which rule of `egress` or `deny` keeps a server from a host, if one does."""
    for scheme in ("https", "http"):
        if denial := policy.egress_denial(f"{scheme}://{host.authority}/"):
            return f"which `{denial.kind}` in {denial.source} excludes"
    return None
