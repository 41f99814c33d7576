"""What the configs of the project and of the user declare here, and which of that each client takes."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from mcplock.commands.doctor.diagnosis import Problem, unreadable
from mcplock.config.clients.client import client_of
from mcplock.config.clients.locations import LOOK_ABOVE, project_layers, repository_of
from mcplock.config.clients.precedence import Effective, effective
from mcplock.config.clients.unread import OPENCODE_TEXT
from mcplock.core.errors import LockError, McplockError
from mcplock.core.launch import Declaration
from mcplock.core.result import Result, UncheckedConfig
from mcplock.project import Project
from mcplock.survey.live import survey_with_unchecked
from mcplock.survey.options import SurveyOptions


@dataclass
class Configs:
    # The project's top, or else the working folder.
    folder: Path
    projects: list[Project] = field(default_factory=list)
    # By file, line and id, since in the home folder a file can be both the project's and the user's.
    owners: dict[tuple[Path, int, str], tuple[Declaration, Project]] = field(default_factory=dict)
    # Declared in a variable. They get no row, but can shadow others.
    from_variable: list[Declaration] = field(default_factory=list)
    # What `verify --offline` says of each server.
    verified: list[tuple[Result, Project]] = field(default_factory=list)
    unchecked: list[UncheckedConfig] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def taken(self) -> list[Effective]:
        """List the declarations that clients consider here, each with the one that shadows it."""
        loaded = _in_reading_order([each for each, _ in self.owners.values()], self.folder)
        declarations = [*_with_users_switches(loaded, self.folder), *self.from_variable]
        found = effective(declarations, self.folder, repository_of(self.folder))
        return [each for each in found if each.declaration.source != OPENCODE_TEXT]

    def owner_of(self, each: Declaration) -> tuple[Declaration, Project]:
        """Find the entry as its file has it, and the project of that file."""
        return self.owners[each.path, each.line, each.id]

    def adjusted_by(self, override: Declaration) -> tuple[Declaration, Project]:
        """Find the entry that declares an override's launch, and its project."""
        for written, owner in self.owners.values():
            if (written.place, written.id) == (override.inherits_from, override.id):
                return written, owner
        return self.owner_of(override)


def gather_configs() -> Configs:
    """Read the project's configs and the user's. What cannot be read is a problem, and stops nothing else."""
    configs = Configs(Path.cwd())
    for user in (False, True):
        recheck = "mcplock verify --offline --user" if user else "mcplock verify --offline"
        try:
            project = Project.find(user=user)
            if not user:
                configs.folder = project.root
            _add(configs, project, recheck)
        except LockError:
            pass  # Each server that it is for says so.
        except McplockError as error:
            configs.problems += unreadable([error], recheck)
    return configs


def _add(configs: Configs, project: Project, recheck: str) -> None:
    configs.projects.append(project)
    for owner in (project, *project.above()):
        configs.problems += unreadable(owner.configs.problems, recheck)
        for each in owner.configs.declarations:
            shown = each.source if owner is project else Path(os.path.relpath(each.path, configs.folder)).as_posix()
            configs.owners[each.path, each.line, each.id] = replace(each, source=shown), owner
    configs.unchecked += dict.fromkeys((*project.unchecked_configs, *project.unchecked_towards(Path.cwd())))
    configs.warnings += project.unread_sources
    configs.from_variable += [each for each in project.rivals.declarations if each.source == OPENCODE_TEXT]
    if project.configs.files or project.lock:
        report = survey_with_unchecked(project, SurveyOptions(offline=True, enforces=True))
        configs.problems += unreadable(report.problems, recheck)
        configs.verified += [(result, project) for result in report.results]


def _in_reading_order(declarations: list[Declaration], folder: Path) -> list[Declaration]:
    """Sort the declarations of each client that looks above the folder among themselves, as it reads them."""
    layers = [layer.folder / layer.pattern for client in LOOK_ABOVE for layer in project_layers(client, folder)]
    ordered = list(declarations)
    for client in LOOK_ABOVE:
        own = {index: each for index, each in enumerate(declarations) if each.client == client and each.path in layers}
        for index, each in zip(own, sorted(own.values(), key=lambda each: layers.index(each.path)), strict=True):
            ordered[index] = each
    return ordered


def _with_users_switches(declarations: list[Declaration], folder: Path) -> list[Declaration]:
    """Switch off the project's servers that the user has told their client not to start."""
    is_off = {client: client_of(client).off_for_user(folder) for client in {each.client for each in declarations}}
    return [
        replace(each, off="disabled") if each.scope == "project" and is_off[each.client](each) else each
        for each in declarations
    ]
