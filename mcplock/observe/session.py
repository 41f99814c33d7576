"""`guard --observe`: keeps the record of a live session up to date, so that a killed guard loses little."""

import threading
from collections.abc import Callable
from pathlib import Path

from mcplock.connect.stdio.processes import end_everything
from mcplock.core.errors import StoreError
from mcplock.observe import store
from mcplock.observe.findings import findings
from mcplock.observe.observation import Observation
from mcplock.observe.observer import Observer
from mcplock.system.threads import start_thread

_SAVE_EVERY = 1.0


class SessionRecord:
    def __init__(
        self,
        observer: Observer,
        lock_path: Path,
        server: str,
        observation: Callable[[], Observation],
        say: Callable[[str], None],
    ) -> None:
        self._observer, self._lock_path, self._server = observer, lock_path, server
        self._observation, self._say = observation, say
        self._over = threading.Event()

    def __enter__(self) -> None:
        self._thread = start_thread(self._keep_saving)

    def __exit__(self, *fault: object) -> None:
        self._over.set()
        end_everything()
        self._observer.finish()
        self._thread.join()
        self._save()

    def _keep_saving(self) -> None:
        saved = 0
        while not self._over.wait(_SAVE_EVERY):
            if saved != self._observer.changes:
                saved = self._observer.changes
                self._save()

    def _save(self) -> None:
        if not self._observer.started:
            return
        observation = self._observation()
        for finding in findings(observation):
            self._say(f"{finding.message}; see `mcplock observe --seen`")
        try:
            store.save(self._lock_path, self._server, [observation])
        except StoreError as error:
            self._say(error.message)
