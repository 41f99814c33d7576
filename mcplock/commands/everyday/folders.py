"""Which project `init`, `add` and `remove` are about, in a folder below one that has configs of its own."""

from pathlib import Path

from mcplock.commands.common import project_of
from mcplock.commands.options import ProjectOptions
from mcplock.config.settings_edits import SettingsText
from mcplock.core.errors import UsageError
from mcplock.core.lock import LOCK_NAME
from mcplock.project import Project, has_own_configs

# These name the files and the servers of the project above.
_NOT_HANDED_DOWN = ("configs", "exclude", "servers")


def project_to_adopt(options: ProjectOptions) -> Project:
    """Make such a folder a project, with a draft of the rules that held for it so far."""
    above = project_of(options)
    if not _is_apart(above, options):
        return above
    project = Project(Path.cwd(), Path.cwd() / LOCK_NAME)
    old, new = above.settings_draft(), project.settings_draft()
    text = SettingsText(new.path, new.shown, new.after)
    for key, value in (SettingsText(old.path, old.shown, old.after).get() or {}).items():
        if key not in _NOT_HANDED_DOWN:
            text.set_default([key], value)
    return project.edited(new, text.text)


def project_to_edit(options: ProjectOptions) -> Project:
    """Refuse such a folder, since a person there would not expect the configs above to change."""
    project = project_of(options)
    if _is_apart(project, options):
        cause = "this folder has configs of its own, which the project above does not cover"
        raise UsageError(cause, "run `mcplock init` here first, or run this in the project's folder")
    return project


def _is_apart(project: Project, options: ProjectOptions) -> bool:
    return not (options.user or options.lock or options.config) and has_own_configs(Path.cwd(), project)
