"""Installs the releases that a survey has settled on, and has each target start its install."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from mcplock.core.errors import McplockError
from mcplock.core.launch import Target
from mcplock.core.release import ReleaseError, Tree
from mcplock.core.result import Planned, Result
from mcplock.project import Project
from mcplock.releases.installs import Install, install_for
from mcplock.releases.locked import admitting_manager
from mcplock.releases.manager import Manager
from mcplock.releases.managers import shared_manager
from mcplock.releases.options import ReleaseOptions
from mcplock.releases.variables import declared_variables, without_inherited
from mcplock.survey.options import SurveyOptions
from mcplock.system.threads import outcomes_of


def installed(project: Project, plans: Sequence[Planned], options: SurveyOptions) -> list[Planned]:
    """The plans, in which a target that has a release starts its install. One that is missing is made."""
    looks = {
        index: (result.server, partial(_look, project, result, target, tree, options.releases))
        for index, (result, target) in enumerate(plans)
        if target and target.argv and (tree := result.tree_to_start)
    }
    found = outcomes_of(looks, options.jobs)
    absent = {index: (looks[index][0], each) for index, each in found.items() if callable(each)}
    found |= outcomes_of(absent, options.jobs, options.releases.progress("Installing"))
    ready = list(plans)
    for index, outcome in found.items():
        assert not callable(outcome)
        ready[index] = Planned(plans[index].result.failing(outcome)) if isinstance(outcome, McplockError) else outcome
    return ready


def _look(
    project: Project, result: Result, target: Target, tree: Tree, asked: ReleaseOptions
) -> Planned | Callable[[], Planned]:
    """The plan that starts the install, or, if there is none yet, the work that makes it and returns that."""
    manager = shared_manager(target, project.root)
    if result.trial:
        # The package manager needs the real settings, and the server gets the placeholders.
        install, starter = Install(manager, tree), _on_trial(project, result.trial.target, tree)
    else:
        install = starter = install_for(manager, tree, project.lock_path, result.server, result.renamed_from)
        if result.release_use and result.release_use.locked:
            install.replaces = result.release_use.locked.release
    declared = declared_variables(result.declarations, project.policy.for_server(result.server).pass_env)
    result = result._replace(crash_hint=partial(_crash_hint, result, manager, asked))

    def started(folder: Path) -> Planned:
        locked = without_inherited(starter.target(folder), tree.release.ecosystem, declared, manager.logins())
        return Planned(result._replace(after_reading=partial(_after_reading, install, folder)), locked)

    def made() -> Planned:
        install.ensure(afresh=True)
        return started(install.installed_folder())

    return started(folder) if (folder := install.checked_folder()) else made


def _crash_hint(result: Result, manager: Manager, asked: ReleaseOptions) -> str | None:
    from mcplock.releases.crashes import new_tree_hint, scripts_hint

    use = result.release_use
    assert use and use.chosen
    flag = "--upgrade" if asked.upgrade else "--release"
    if asked.as_of:
        return scripts_hint(use.chosen, f"{flag} --as-of {asked.as_of.date()}")
    return new_tree_hint(use.chosen, manager, flag) if use.moved else scripts_hint(use.chosen)


def _after_reading(install: Install, folder: Path) -> list[str]:
    install.note_reading(folder)
    return install.left_behind(folder)


def _on_trial(project: Project, target: Target, tree: Tree) -> Install:
    manager = admitting_manager(target, project.root, tree)
    if manager is None:
        hint = "write its package and version out in the config; or, if you trust it, add --unconfined"
        raise ReleaseError("with placeholders for its variables, its launch names another package", hint)
    return Install(manager, tree)
