"""Between planning a survey and reading it: settles each server's release, installs it, and starts that instead."""

import contextlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import TypeVar

from mcplock.compliance import held_to_deny, lacking_release
from mcplock.config.clients.project_variables import not_overridden
from mcplock.config.clients.variables import REFERENCE
from mcplock.config.other_code import loads_other_code
from mcplock.core.errors import SERVER_ID, LockError, McplockError, UsageError
from mcplock.core.launch import ProjectVariable, Target
from mcplock.core.release import BuildNeededError, NotLockableError, ReleaseError, ReleaseUse, Tree
from mcplock.core.result import Planned, Result
from mcplock.core.verdict import ReleaseFit, judge
from mcplock.launch.start import target_to_inspect
from mcplock.project import Project
from mcplock.releases.installs import Install
from mcplock.releases.locked import admitting_manager, locked_tree
from mcplock.releases.managers import Managers
from mcplock.releases.options import ReleaseOptions
from mcplock.system.threads import Progress, run_all

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

_UNDATED = "its registry gives no dates for some of its packages, so young releases of those were not passed over"


def with_releases(
    project: Project, plans: Sequence[Planned], options: ReleaseOptions, jobs: int, lock_of: Project | None = None
) -> list[Planned]:
    """`lock_of` has the native files, if they are not the project's own."""
    by_server: dict[str, list[Planned]] = {}
    for item in filter(_is_in_use, plans):
        by_server.setdefault(item.result.server, []).append(item)
    options = options._replace(is_for_one=len(by_server) == 1)
    uses: dict[str, ReleaseUse | McplockError] = {}
    to_resolve: dict[str, tuple[Sequence[Planned], ReleaseUse]] = {}
    for server, items in by_server.items():
        try:
            if (use := _as_locked(project, lock_of or project, items[0].result, options)) is None:
                continue
            uses[server] = use
            if options.resolves and _needs_resolving(project, items, use, options):
                to_resolve[server] = (items, use)
        except McplockError as fault:
            uses[server] = fault
    managers = Managers(project.root)
    uses |= _resolve_all(partial(_resolve, project, managers, options), to_resolve, options, jobs)
    uses = _with_consent(uses, options)
    settled = [
        _settled(project, item, uses[item.result.server], options)
        if _is_in_use(item) and item.result.server in uses
        else item
        for item in plans
    ]
    return _installed(managers, settled, options, jobs)


def outcomes_of(
    work: Mapping[K, tuple[str, Callable[[], T]]], jobs: int, progress: Progress | None = None
) -> dict[K, T | McplockError]:
    """Each job has a name to show."""

    def attempt(job: Callable[[], T]) -> T | McplockError:
        try:
            return job()
        except McplockError as fault:
            return fault.with_traceback(None)

    outcomes = run_all([(name, partial(attempt, job)) for name, job in work.values()], jobs, progress)
    return dict(zip(work, outcomes, strict=True))


def _is_in_use(item: Planned) -> bool:
    result = item.result
    return result.launch_digest is not None and not (result.set_aside or result.error or result.expectation.denial)


def _as_locked(project: Project, lock_of: Project, result: Result, options: ReleaseOptions) -> ReleaseUse | None:
    """None if the server has no release, and none is asked for."""
    pin, by_setting = result.expectation.pin, project.policy.for_server(result.server).release
    if options.lock is False and by_setting:
        raise ReleaseError("its settings say `release = true`", "remove that setting, or leave out --no-release")
    if pin is None and result.release_from and options.lock is not False:
        with contextlib.suppress(LockError):
            tree = locked_tree(lock_of.lock_path, lock_of.lock_name, *result.release_from)
            return ReleaseUse(chosen=tree.allowing(frozenset()))
        return ReleaseUse()
    if pin is None or pin.release is None:
        return ReleaseUse() if options.resolves and (options.lock or by_setting) else None
    words = launch.words if (launch := result.declarations[0].launch) and not launch.remote else ()
    if options.lock is False and (unmet := lacking_release(project.policy, words, is_locked=False)):
        raise ReleaseError(f"{unmet[0].source} requires a release for it", "leave out --no-release")
    try:
        tree = locked_tree(lock_of.lock_path, lock_of.lock_name, result.renamed_from or result.server, pin.release)
    except LockError:
        if options.upgrade or options.lock is False:
            return ReleaseUse(dropped=options.lock is False)
        raise
    return ReleaseUse(tree, dropped=True) if options.lock is False else ReleaseUse(tree, tree)


def _needs_resolving(project: Project, items: Sequence[Planned], use: ReleaseUse, options: ReleaseOptions) -> bool:
    targets = [target for _, target in items if target]
    if use.dropped or len(targets) < len(items):
        return False
    local = [target for target in targets if target.argv]
    if use.locked is None or options.upgrade or options.as_of or not local:
        return True
    if options.is_for_one and use.locked.could_build(options.scripts):
        return True
    return not all(admitting_manager(target, project.root, use.locked) for target in local)


def _resolve_all(
    resolve: Callable[[Sequence[Planned], ReleaseUse, frozenset[str]], ReleaseUse],
    wanted: Mapping[str, tuple[Sequence[Planned], ReleaseUse]],
    options: ReleaseOptions,
    jobs: int,
) -> dict[str, ReleaseUse | McplockError]:
    outcomes: dict[str, ReleaseUse | McplockError] = {}
    scripts = {server: options.scripts | _allowed_before(items[0].result) for server, (items, _) in wanted.items()}
    while wanted:
        work = {
            server: (server, partial(resolve, items, use, scripts[server])) for server, (items, use) in wanted.items()
        }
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
    project: Project,
    made: Managers,
    options: ReleaseOptions,
    items: Sequence[Planned],
    use: ReleaseUse,
    scripts: frozenset[str],
) -> ReleaseUse:
    """So far, `use.chosen` is the locked tree, perhaps from under another id."""
    from mcplock.releases.resolving import newest, resolution_for, resolved

    result, targets = items[0].result, [target for _, target in items if target]
    try:
        managers = [made.of(target) for target in [each for each in targets if each.argv] or targets]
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
            tree = resolved(managers, resolution._replace(keep=use.chosen), use.chosen)
    except NotLockableError as obstacle:
        if result.release is None:
            return ReleaseUse(why_none=obstacle.why)
        hint = f"to give up the locked one, run `mcplock pin {SERVER_ID} --no-release`"
        raise ReleaseError(f"it no longer has a release to lock: {obstacle.why}", hint) from None
    return use._replace(chosen=tree.allowing(scripts))


def _with_consent(
    uses: Mapping[str, ReleaseUse | McplockError], options: ReleaseOptions
) -> dict[str, ReleaseUse | McplockError]:
    """A person is asked about a script once, when it comes into the tree."""
    consented = dict(uses)
    unused = set(options.scripts)
    for server, use in uses.items():
        if isinstance(use, McplockError):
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
        raise UsageError(f"no release here has an install script of `{min(unused)}`", hint)
    return consented


def _settled(project: Project, item: Planned, use: ReleaseUse | McplockError, options: ReleaseOptions) -> Planned:
    result, target = item
    if isinstance(use, McplockError):
        return _failed(result, use)
    fit: ReleaseFit = "fits"
    launch = result.declarations[0].launch
    if use.chosen and launch and launch.remote:
        fit = "remote"
    elif (tree := use.chosen) and launch:
        if not _is_admitted(project, item, tree):
            fit, use = "other", use._replace(chosen=None)
        elif use.moved:
            fit = "moved"
        elif options.checks_enforcement and not all(map(project.is_guarding, result.declarations)):
            fit = "unenforced"
        elif options.checks_enforcement and (variable := _other_code(result, tree)):
            fit, use = "unenforced", use._replace(other_code=variable)
    if use.chosen and use.chosen.undated:
        result = result._replace(notes=(*result.notes, _UNDATED))
    expectation = result.expectation._replace(release_fit=fit)
    verdict = judge(expectation, "not-read", result.launch_digest)
    result = result._replace(expectation=expectation, verdict=verdict, release_use=use)
    return held_to_deny(project, Planned(result, target))


def _other_code(result: Result, tree: Tree) -> ProjectVariable | None:
    """A file's imports are not locked anyway, and a container gets no variable unasked."""
    given = (each for declaration in result.declarations for each in not_overridden(declaration) if tree.files)
    return next((each for each in given if loads_other_code(each.name, each.value, tree.release.ecosystem)), None)


def _is_admitted(project: Project, item: Planned, tree: Tree) -> bool:
    result, target = item
    with contextlib.suppress(McplockError):
        target = target or target_to_inspect(result.declarations[0], project.policy).target
    if target and admitting_manager(target, project.root, tree):
        return True
    # Nothing is started, and a variable has no value here. The launch itself is still held to the lock.
    return item.target is None and (target is None or any(map(REFERENCE.search, target.argv)))


def _failed(result: Result, fault: McplockError) -> Planned:
    return Planned(result._replace(verdict=judge(result.expectation, "unreadable"), error=fault))


def _installed(managers: Managers, plans: Sequence[Planned], options: ReleaseOptions, jobs: int) -> list[Planned]:
    def look(target: Target, tree: Tree) -> Target | Install:
        install = Install(managers.of(target), tree)
        return install.target() or install

    looks = {
        index: (result.server, partial(look, target, result.release_use.chosen))
        for index, (result, target) in enumerate(plans)
        if target and target.argv and result.release_use and result.release_use.chosen
    }
    found = outcomes_of(looks, jobs)
    absent = {
        index: (looks[index][0], each.started_target) for index, each in found.items() if isinstance(each, Install)
    }
    found |= outcomes_of(absent, jobs, options.progress("Installing"))
    installed = list(plans)
    for index, outcome in found.items():
        assert not isinstance(outcome, Install)
        result = plans[index].result
        installed[index] = Planned(result, outcome) if isinstance(outcome, Target) else _failed(result, outcome)
    return installed
