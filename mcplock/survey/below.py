"""Holds the configs that this lock does not cover to the rules that are about every server."""

from collections.abc import Iterator
from dataclasses import replace

from mcplock.config.clients.discovery import shown_path
from mcplock.core.errors import ConfigError, McplockError
from mcplock.project import Project
from mcplock.survey.options import SurveyOptions
from mcplock.survey.planning import plan

_OFFLINE = SurveyOptions(offline=True)


def breaches_below(project: Project) -> Iterator[McplockError]:
    """Yields what breaks an administrator's rules in the projects below, since anyone can put a lock into a folder."""
    sources = {each.source for each in project.policy.admins}
    for below in project.below():
        folder, config = (shown_path(path, project.root) for path in (below.root, *below.named_configs))
        for result, _ in plan(below, below.configs.declarations, _OFFLINE):
            denial, unmet = result.expectation.denial, result.expectation.unmet
            breaches = [f"is denied: {denial.message}"] if denial and denial.source in sources else []
            breaches += [each.message for each in unmet if each.source in sources]
            if breaches and not result.verdict.allows:
                yield ConfigError(f"{config}: {result.server} {breaches[0]}", f"run `mcplock verify` in {folder}")


def denied_in_unchecked(project: Project) -> Iterator[McplockError]:
    """Yields the denied servers in unchecked files, for whoever looks for a banned package."""
    for config in project.unchecked_configs:
        named = replace(project, named_configs=(config.path,))
        for result, _ in plan(named, named.configs.declarations, _OFFLINE):
            if (denial := result.expectation.denial) and denial.kind == "deny":
                whose = "both the project's and the administrator's " if project.policy.limiting_admins else ""
                hint = f"remove it; if no client loads the file, name it in {whose}`exclude`"
                yield ConfigError(f"{config.shown}: {result.server} is denied: {denial.message}", hint)
