"""What a command asks of a survey."""

import contextlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from mcplock.config.clients.variables import Ask
from mcplock.connect.reader import ClientOptions
from mcplock.connect.start import Step
from mcplock.core.launch import Target
from mcplock.core.result import Result
from mcplock.releases.options import ReleaseOptions
from mcplock.system.threads import Progress

if TYPE_CHECKING:
    from mcplock.admission.unapproved import Question

DEFAULT_JOBS = 16


class Consent(NamedTuple):
    """What a person allows for reading a server that nobody has approved."""

    # It gets the real secrets and rights: under `pin`, or with `--unconfined`.
    unconfined: bool = False
    yes: bool = False
    # Puts one question about several servers, each with what is to be said of it. None where nobody can answer.
    ask: Callable[["Question", Sequence[tuple[Result, str]]], bool] | None = None
    # `pin --dry-run`: a local server is started as `pin` would, but approves nothing and so gets no secret.
    rehearses: bool = False
    # Also ask before a command that the lock lists, and that has not been started on this machine.
    asks_about_listed: bool = False

    @property
    def is_possible(self) -> bool:
        return self.unconfined or self.rehearses or self.yes or self.ask is not None


def _no_steps(target: Target, workspace: Path) -> contextlib.AbstractContextManager[Sequence[Step]]:
    return contextlib.nullcontext(())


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
    consent: Consent = field(default_factory=Consent)
    # A token. Nothing unapproved is installed or started unless it is what the token's review showed.
    expect: str | None = None
    progress: Progress | None = None
    # Further steps for the start of a target in a workspace. The context is left once that server has ended.
    steps: Callable[[Target, Path], contextlib.AbstractContextManager[Sequence[Step]]] = _no_steps
    stay: float = 0
    # Leave out what is about the clients, and not about what is to be approved.
    for_review: bool = False
    # Start nothing that cannot pass, whatever it offers. A review must start it.
    enforces: bool = False
    releases: ReleaseOptions = field(default_factory=ReleaseOptions)
