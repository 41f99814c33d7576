"""Reads a server in its sandbox, or a trial in one that grants nothing, and keeps what it was refused."""

from collections.abc import Sequence

from mcplock.admission.confinement import declared_reach, runs_unconfined, trial_reach
from mcplock.connect.channel import Channel
from mcplock.connect.start import Proceed
from mcplock.core.grants import Refusal
from mcplock.core.launch import Target
from mcplock.core.result import Result
from mcplock.project import Project
from mcplock.sandbox import store
from mcplock.sandbox.step import confined
from mcplock.store.state import ServerState


class ConfinedReading:
    """The confinement of the one start that these rows share."""

    def __init__(self, project: Project, rows: Sequence[Result]) -> None:
        self._project, self._rows = project, rows
        self._refused: list[Refusal] = []
        self._used: set[str] = set()
        self._is_unconfined = False

    def step(self, target: Target, proceed: Proceed) -> Channel:
        project, first = self._project, self._rows[0]
        trial, declarations = first.trial, [each for row in self._rows for each in row.declarations]
        if trial and trial.is_confined:
            is_package = bool(trial.tree and trial.tree.files)
            reach = trial_reach(project, first.server, declarations, trial.target, is_package=is_package)
        elif runs_unconfined(project.policy, first.server):
            self._is_unconfined = True
            return proceed(target)
        else:
            reach = declared_reach(project, first.server, first.expectation.sandbox_tables, declarations, target)
        # A trial gets none of the server's data.
        channel = confined(reach._replace(home=None) if trial else reach, self._refused.append, target, proceed)
        self._used = channel.sandbox.used
        return channel

    def noted_in(self, result: Result) -> Result:
        """Add what it was refused to a result. An approved server's refusals are stored too."""
        if self._is_unconfined:
            return result.noting("it ran unconfined, as `unconfined` in your settings allows where there is no sandbox")
        masked = dict.fromkeys(each._replace(target=result.secrets.mask(each.target)) for each in self._refused)
        if masked and result.trial is None:
            store.note(ServerState(self._project.lock_path, result.server), result.expectation.sandbox_tables, masked)
        return result._replace(refusals=tuple(masked), used=frozenset(self._used))
