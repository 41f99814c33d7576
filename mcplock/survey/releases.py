"""Settles which release each server of a survey would get, where that may not be the one in the lock."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from functools import partial

from mcplock.admission.gaps import lacking_release
from mcplock.admission.release_fit import tree_in
from mcplock.admission.unapproved import fetches, steers_package_manager
from mcplock.config.clients.variables import REFERENCE
from mcplock.core.errors import SERVER_ID, LockError, McplockError, UsageError
from mcplock.core.release import BuildNeededError, NotLockableError, ReleaseError, ReleaseUse
from mcplock.core.result import Planned, Result
from mcplock.project import Project
from mcplock.releases.locked import admitting_manager, left_tree
from mcplock.releases.managers import shared_manager
from mcplock.releases.options import ReleaseOptions
from mcplock.survey.consent import has_sandbox
from mcplock.survey.options import Consent, Purpose, SurveyOptions
from mcplock.system.threads import outcomes_of

# Also npm's short forms, such as `gitlab:owner/repo` and `owner/repo#ref`.
_REPOSITORY = r"git[+:@]|\.git\b|(?:github|gitlab|bitbucket|gist):|^[^/:]+/[^/]+#"


def resolved_releases(
    project: Project, plans: Sequence[Planned], survey: SurveyOptions
) -> dict[str, ReleaseUse | McplockError]:
    """Resolves the releases, by server. One that is left out keeps what the lock has. Nothing is installed."""
    by_server: dict[str, list[Planned]] = {}
    for item in plans:
        # Under a required signature, a package manager is not run for whoever wrote the config.
        if item.result.is_in_use and not (survey.purpose is Purpose.VERIFY and item.result.is_forbidden):
            by_server.setdefault(item.result.server, []).append(item)
    options, lock_of = survey.releases._replace(is_for_one=len(by_server) == 1), survey.lock_of or project
    uses: dict[str, ReleaseUse | McplockError] = {}
    to_resolve: dict[str, tuple[Sequence[Planned], ReleaseUse]] = {}
    new = _new_launches(by_server, survey)
    for server, items in by_server.items():
        try:
            if not (options.resolves or server in new):
                continue
            # For what will not be read, no registry is asked.
            if not (options.resolves or _reads_new_code(project, server, survey)):
                uses |= _if_not_lockable(project, server, items)
            elif use := _as_locked(project, lock_of, items, options, is_new=server in new):
                uses[server] = use
                if _needs_resolving(project, items, use, options):
                    _check_resolving(project, items, survey.consent, options)
                    to_resolve[server] = (items, use)
        except McplockError as fault:
            uses[server] = fault
    uses |= _resolve_all(project, to_resolve, options, survey.jobs)
    if survey.purpose is not Purpose.PIN:
        uses |= {server: _for_review(fault) for server, fault in uses.items() if isinstance(fault, BuildNeededError)}
    return _with_consent(uses, options)


def _reads_new_code(project: Project, server: str, survey: SurveyOptions) -> bool:
    if survey.purpose is Purpose.VERIFY and project.policy.required_by("release", server):
        return False
    return survey.consent.is_possible or has_sandbox(survey)


def _for_review(fault: BuildNeededError) -> BuildNeededError:
    """Points the hint at `diff`, since its own would approve the package unseen."""
    flags = shlex.join(word for name in sorted(fault.packages) for word in ("--allow-scripts", name))
    hint = f"to allow that, review it with `mcplock diff {SERVER_ID} --release {flags} --yes`"
    return BuildNeededError(fault.message, hint, fault.packages)


def _new_launches(by_server: Mapping[str, Sequence[Planned]], survey: SurveyOptions) -> set[str]:
    """The servers that get a release unasked, since a launch that is new to the lock would fetch a package."""
    options = survey.releases
    if not options.for_new_launches or options.lock is False:
        return set()
    unlisted = {
        server: [target.argv for result, target in items if target and target.argv and not result.is_listed]
        for server, items in by_server.items()
    }
    packages = {server for server, commands in unlisted.items() if any(map(fetches, commands))}
    if packages and options.resolves and survey.purpose is not Purpose.PIN:
        # The review ends with `pin --release`, which locks a single file too, so the review must show that.
        return {server for server, commands in unlisted.items() if commands}
    return packages


def _if_not_lockable(project: Project, server: str, items: Sequence[Planned]) -> dict[str, ReleaseUse]:
    try:
        for result, target in items:
            if target and target.argv and result.release is None:
                shared_manager(target, project.root)
    except NotLockableError as obstacle:
        return {server: ReleaseUse(why_none=obstacle.why)}
    return {}


def _as_locked(
    project: Project, lock_of: Project, items: Sequence[Planned], options: ReleaseOptions, *, is_new: bool
) -> ReleaseUse | None:
    """Finds the locked tree to resolve from. None if the server has no release, and is to get none."""
    result, is_local = items[0].result, any(target and target.argv for _, target in items)
    pin, by_setting = result.expectation.pin, project.policy.for_server(result.server).release
    if options.lock is False and by_setting:
        raise ReleaseError("its settings say `release = true`", "remove that setting, or leave out --no-release")
    if pin is None or pin.release is None:
        return _first_release(project, result, options, is_new=is_new, is_local=is_local)
    words = launch.words if (launch := result.declarations[0].launch) and not launch.remote else ()
    if options.lock is False and (unmet := lacking_release(project.policy, result.server, words, is_locked=False)):
        raise ReleaseError(f"{unmet[0].source} requires a release for it", "leave out --no-release")
    try:
        tree = tree_in(lock_of, result.renamed_from or result.server, pin.release)
    except LockError:
        if options.upgrade or options.lock is False:
            return ReleaseUse(dropped=options.lock is False)
        raise
    return ReleaseUse(tree, dropped=True) if options.lock is False else ReleaseUse(tree, tree)


def _first_release(
    project: Project, result: Result, options: ReleaseOptions, *, is_new: bool, is_local: bool
) -> ReleaseUse | None:
    """Say whether a server that has no release gets one. It starts from the files that a merge left in its folder."""
    server = result.server
    if options.lock is False or not (is_local or options.lock):
        return None
    left = left_tree(project.lock_path, server)
    by_default = is_new or server in options.wanted or (left and result.expectation.pin is None)
    is_asked = options.lock or project.policy.for_server(server).release
    return ReleaseUse(chosen=left) if is_asked or (by_default and not project.policy.declines_release(server)) else None


def _check_resolving(project: Project, items: Sequence[Planned], consent: Consent, options: ReleaseOptions) -> None:
    """Raise if resolving would do more than ask a registry, and nobody has said yes to that."""
    if consent.unconfined or consent.yes:
        return
    result = items[0].result
    risks = [steers_package_manager(row, target, project.root, os.environ) for row, target in items if target]
    launches = (each.launch for row, _ in items if not row.is_listed for each in row.declarations)
    words = (word for launch in launches if launch for word in launch.words)
    if any(re.search(_REPOSITORY, word) and REFERENCE.search(word) for word in words):
        risks.append("send a variable's value to a repository that it names")
    # The lock's consent to a build was for an earlier version's code.
    release = result.release
    if release and release.ecosystem == "pypi" and (built := release.scripts - release.spelled(options.scripts)):
        risks.append(f"build {', '.join(sorted(built))}, which runs code")
    risk = next(filter(None, risks), None)
    if risk and not (consent.ask and consent.ask("resolve", [(result, risk)])):
        hint = f"to allow that, review it with `mcplock diff {SERVER_ID}{' --upgrade' * options.upgrade} --yes`"
        raise ReleaseError(f"resolving it would {risk}, and nobody has approved that", hint)


def _needs_resolving(project: Project, items: Sequence[Planned], use: ReleaseUse, options: ReleaseOptions) -> bool:
    targets = [target for _, target in items if target]
    if use.dropped or len(targets) < len(items):
        return False
    local = [target for target in targets if target.argv]
    if use.locked is None or options.upgrade or options.as_of or not local:
        return True
    if options.is_for_one and use.locked.could_build(options.scripts):
        return True
    if project.policy.denies:
        from mcplock.releases.denied import denied_in

        if denied_in(project.policy, use.locked):
            return True
    return not all(admitting_manager(target, project.root, use.locked) for target in local)


def _resolve_all(
    project: Project, wanted: Mapping[str, tuple[Sequence[Planned], ReleaseUse]], options: ReleaseOptions, jobs: int
) -> dict[str, ReleaseUse | McplockError]:
    outcomes: dict[str, ReleaseUse | McplockError] = {}
    scripts = {server: options.scripts | _allowed_before(items[0].result) for server, (items, _) in wanted.items()}
    while wanted:
        work = {name: (name, partial(_resolve, project, options, *wanted[name], scripts[name])) for name in wanted}
        outcomes |= outcomes_of(work, jobs, options.progress("Resolving"))
        allowed = {
            server: options.ask_scripts(server, fault.packages - scripts[server])
            for server in wanted
            if options.ask_scripts and isinstance(fault := outcomes[server], BuildNeededError)
        }
        scripts |= {server: scripts[server] | more for server, more in allowed.items()}
        wanted = {server: wanted[server] for server, more in allowed.items() if more}
    return outcomes


def _allowed_before(result: Result) -> frozenset[str]:
    return result.release.scripts if result.release else frozenset()


def _resolve(
    project: Project, options: ReleaseOptions, items: Sequence[Planned], use: ReleaseUse, scripts: frozenset[str]
) -> ReleaseUse:
    """Resolves one server. So far, `use.chosen` is the locked tree, perhaps from under another id."""
    from mcplock.releases.denied import NoWayRoundError
    from mcplock.releases.resolving import SeveralReleasesError, newest, resolution_for, resolved

    result, targets = items[0].result, [target for _, target in items if target]
    local = [target for target in targets if target.argv]
    try:
        managers = [shared_manager(target, project.root) for target in local or targets]
        if result.release and not managers[0].package.startswith(f"{result.release.ecosystem}:"):
            scripts -= result.release.scripts - options.scripts  # There the name is somebody else's.
        foreseen = scripts if options.is_for_one else scripts & _allowed_before(result)
        resolution = resolution_for(project.policy, result.server, options.as_of)
        resolution = resolution._replace(scripts=scripts, foreseen=foreseen)
        if options.as_of:
            tree = resolved(managers, resolution, use.chosen)
        elif options.upgrade:
            tree = newest(managers, resolution, use.chosen)
        else:
            tree = resolved(managers, resolution._replace(keep=use.chosen, as_launched=use.chosen is None), use.chosen)
    except NoWayRoundError as fault:
        return use._replace(chosen=None, denial=fault.denial)
    except SeveralReleasesError as fault:
        if result.release or options.lock or project.policy.for_server(result.server).release:
            raise
        return ReleaseUse(why_none=fault.message)
    except NotLockableError as obstacle:
        if result.release is None:
            return ReleaseUse(why_none=obstacle.why)
        hint = f"to give up the locked one, run `mcplock pin {SERVER_ID} --no-release`"
        raise ReleaseError(f"it no longer has a release to lock: {obstacle.why}", hint) from None
    return use._replace(chosen=tree.allowing(scripts))


def _with_consent(
    uses: Mapping[str, ReleaseUse | McplockError], options: ReleaseOptions
) -> dict[str, ReleaseUse | McplockError]:
    """Allows the scripts that were named, and asks about each one that is new to its tree."""
    consented = dict(uses)
    unused = set(options.scripts)
    for server, use in uses.items():
        if isinstance(use, McplockError) or use.denial:
            unused.clear()  # The package may be in a tree that is not known.
        elif use.chosen:
            unused -= {name for name in unused if use.chosen.has_script(name)}
            tree = use.chosen.allowing(use.chosen.release.scripts | options.scripts) if options.scripts else use.chosen
            new = tree.scripts_off - (use.locked.with_scripts if use.locked else frozenset())
            if new and options.ask_scripts:
                tree = tree.allowing(tree.release.scripts | options.ask_scripts(server, new))
            consented[server] = use._replace(chosen=tree)
    if unused:
        hint = "name a package that `mcplock pin --release --dry-run` lists, with --release if there is none yet"
        for server, use in uses.items():
            if isinstance(use, ReleaseUse) and use.why_none:
                hint = f"`{server}` has no release to lock: {use.why_none}; otherwise, {hint}"
        raise UsageError(f"no release here has an install script of `{min(unused)}`", hint)
    return consented
