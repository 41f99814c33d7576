"""From what admission allows to what is started: the token's check, consent, and the installs of releases."""

from collections.abc import Sequence

from mcplock.core.result import Planned, may_start_for
from mcplock.project import Project
from mcplock.survey.consent import with_consent
from mcplock.survey.options import SurveyOptions


def startable(project: Project, plans: Sequence[Planned], options: SurveyOptions) -> list[Planned]:
    """The plans with the targets to read, and with none for what may not be read."""
    if options.expect and not may_start_for(options.expect, [result for result, target in plans if target]):
        return [Planned(result) for result, _ in plans]
    plans = with_consent(project, plans, options)
    if not any(target and result.tree_to_start for result, target in plans):
        return plans
    from mcplock.survey.installing import installed

    return installed(project, plans, options)
