"""What a command asks of a survey."""

import contextlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mcplock.config.clients.variables import Ask
from mcplock.connect.reader import ClientOptions
from mcplock.core.launch import Declaration, Target
from mcplock.launch.start import Step
from mcplock.releases.options import ReleaseOptions
from mcplock.system.threads import Progress

DEFAULT_JOBS = 16


@dataclass(frozen=True)
class SurveyOptions:
    ids: Sequence[str] = ()
    skip: Collection[str] = ()
    offline: bool = False
    client: ClientOptions = field(default_factory=ClientOptions)
    timeout: float | None = None
    jobs: int = DEFAULT_JOBS
    keep_texts: bool = False
    follow_renames: bool = False
    ask: Ask | None = None
    may_start: Callable[[Declaration], bool] | None = None
    progress: Progress | None = None
    # Further steps for the start of a target in a workspace. The context is left once that server has ended.
    steps: Callable[[Target, Path], contextlib.AbstractContextManager[Sequence[Step]]] | None = None
    stay: float = 0
    # Accept a pin that holds what the client's capabilities got in 0.1.0. Not for a review, which must show the rest.
    earlier_locks: bool = False
    # Also say where this machine's clients would take another declaration of the same id, or start an unlisted guard.
    shadows: bool = False
    # Start nothing that cannot pass, whatever it offers. A review must start it.
    enforces: bool = False
    releases: ReleaseOptions = field(default_factory=ReleaseOptions)
