"""Holds a server to the rules in `allow`, with what its configs and its project add to its command line."""

import contextlib
import os
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from mcplock.admission.allowed_launches import Start, mismatch
from mcplock.admission.candidate import Candidate
from mcplock.config.clients.project_variables import not_overridden
from mcplock.config.environment import may_load_code
from mcplock.config.resolve import env_file_of
from mcplock.config.syntax.document import read_file
from mcplock.core.errors import McplockError
from mcplock.core.launch import Target
from mcplock.core.policy import Denial, Policy
from mcplock.core.release import Tree
from mcplock.project import Project
from mcplock.system.files import is_present
from mcplock.system.folders import known_home

_NPM_REGISTRY = r"""(?m)^[ \t"']*(?:(@[^:\s]+):)?registry["' \t]*=[ \t"']*([^\s"']*)"""


def command_denial(
    project: Project, policy: Policy, server: str, candidate: Candidate, target: Target, tree: Tree | None
) -> Denial | None:
    """Find the settings file whose `allow` has no rule for a local server. Raises if an `.npmrc` cannot be read."""
    # The home folder holds the user's own launchers and settings.
    root = None if project.folder in (None, known_home()) else Path(os.path.realpath(project.root))
    start = Start(
        target.argv,
        {name: target.env[name] for name in _set_for(project, server, candidate) if name in target.env},
        list(_npm_registries(root, target.cwd)) if root else (),
        partial(_in_project, root),
        may_load_code,
        tree,
        candidate.release_pending,
    )
    for settings in policy.layers:
        if settings.allow_rules and (found := mismatch(settings.allow_rules, start)):
            covered = found.why if found.needs_release else ""
            return Denial("allow", settings.source, covered=covered, unmatched=found.why)
    return None


def _set_for(project: Project, server: str, candidate: Candidate) -> list[str]:
    """Name the variables that a server's entries and its project set. A guard finds them mixed with the user's."""
    names = list(candidate.launch.env) if candidate.launch else []
    with contextlib.suppress(McplockError):  # Whoever starts the server reports a file that cannot be read.
        for each in candidate.declarations or project.configs.declarations:
            if each.id == server and each.launch:
                names += [*each.launch.env, *(variable.name for variable in not_overridden(each))]
                names += env_file_of(each, os.environ)
    return names


def _in_project(root: Path | None, path: str) -> bool:
    """Whether a path is in the project, or depends on the working folder."""
    if not os.path.isabs(path) or "\0" in path or re.match(r"/+proc/", os.path.normpath(path)):
        return True
    places = (os.path.realpath(path), os.path.realpath(os.path.dirname(path)))
    return root is not None and any(Path(place).is_relative_to(root) for place in places)


def _npm_registries(root: Path, cwd: str | None) -> Iterator[tuple[str, str]]:
    """Yield the registries that the project's `.npmrc` files name, each after the start of the names that it is for."""
    start = Path(os.path.realpath(cwd or os.getcwd()))
    for folder in (start, *start.parents):
        if folder.is_relative_to(root) and is_present(folder / ".npmrc"):
            for scope, registry in re.findall(_NPM_REGISTRY, read_file(folder / ".npmrc", ".npmrc").text):
                yield scope and f"{scope}/", registry
