"""Notices when the lock, the settings, a pin or the kill switch changes under a running guard."""

import os
from pathlib import Path

from mcplock.project import Project
from mcplock.store.state import ServerState
from mcplock.system.files import stamp
from mcplock.system.folders import freeze_files, pointer_files, revocations_files, thaw_files

# The kill switch is checked before every message; the other files at most this often.
_GAP = 0.005


class Watch:
    def __init__(self, project: Project, state: ServerState) -> None:
        self._project, self._state = project, state
        # Which files these are is known only once the lock and the settings have been read.
        self.lock_files: list[Path] = []
        self.signers_files: list[Path] = []
        self._polled = 0.0
        self.start_over()

    def start_over(self) -> None:
        """Finds the files again, and takes them as they are now."""
        self.find_files()
        self._stamps = self._take_stamps()

    def find_files(self) -> None:
        """Finds the files again. If there are others now, the next look sees a change."""
        project, state = self._project, self._state
        self._kill_switches = [str(path) for path in revocations_files()]
        own = (*state.files("approvals"), *state.files("baselines"), *pointer_files(), *freeze_files(), *thaw_files())
        files = (project.lock_path, *own, *project.settings_files, *self.lock_files, *self.signers_files)
        self._files = [str(path) for path in files]

    def sees_change(self, now: float) -> bool:
        if now - self._polled < _GAP and self._kill_switch_stands():
            return False
        self._polled, before, self._stamps = now, self._stamps, self._take_stamps()
        return self._stamps != before

    def _kill_switch_stands(self) -> bool:
        """Asking whether an absent file has appeared costs far less than a stamp, which follows within `_GAP`."""
        for path, known in zip(self._kill_switches, self._stamps, strict=False):
            if os.access(path, os.F_OK) if known is None else stamp(path) != known:
                return False
        return True

    def _take_stamps(self) -> list[object]:
        return [stamp(path) for path in (*self._kill_switches, *self._files)]
