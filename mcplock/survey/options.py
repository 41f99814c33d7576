"""What a command asks of a survey."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from mcplock.config.clients.variables import Ask
from mcplock.connect.reader import ClientOptions
from mcplock.connect.start import Step
from mcplock.core.launch import Target
from mcplock.core.result import Result
from mcplock.project import Project
from mcplock.releases.options import ReleaseOptions
from mcplock.system.threads import Progress

if TYPE_CHECKING:
    from mcplock.admission.unapproved import Question

DEFAULT_JOBS = 16


class Purpose(Enum):
    """Why a survey is made."""

    # Only to learn what admission says.
    ADMIT = auto()
    # Starts nothing that cannot pass, whatever it offers. A review must start it.
    VERIFY = auto()
    # Also asks before a command that the lock lists, and that has not been started on this machine.
    TRUST = auto()
    DIFF = auto()
    PIN = auto()
    # To see what a launch does or offers, with no approval to follow: `observe` and `diff --run-base`.
    OBSERVE = auto()
    # To draft its grants. Approved or not, it is tried in the sandbox, or not read.
    DRAFT = auto()

    @property
    def follows_renames(self) -> bool:
        return self in (Purpose.TRUST, Purpose.DIFF, Purpose.PIN)

    @property
    def is_review(self) -> bool:
        """Whether to leave out what is about the clients, and not about what is to be approved."""
        return self in (Purpose.DIFF, Purpose.PIN, Purpose.OBSERVE, Purpose.DRAFT)


class Consent(NamedTuple):
    """What a person allows for reading a server that nobody has approved."""

    # It gets the real secrets and rights: under `pin`, or with `--unconfined`.
    unconfined: bool = False
    yes: bool = False
    # Puts one question about several servers, each with what is to be said of it. None where nobody can answer.
    ask: Callable[["Question", Sequence[tuple[Result, str]]], bool] | None = None
    # `pin --dry-run`: a local server is started as `pin` would, but approves nothing and so gets no secret.
    rehearses: bool = False

    @property
    def is_possible(self) -> bool:
        return self.unconfined or self.rehearses or self.yes or self.ask is not None


class SurveyOptions(NamedTuple):
    purpose: Purpose = Purpose.ADMIT
    ids: Sequence[str] = ()
    skip: Collection[str] = ()
    offline: bool = False
    client: ClientOptions = ClientOptions()
    timeout: float | None = None
    jobs: int = DEFAULT_JOBS
    keep_texts: bool = False
    ask: Ask | None = None
    consent: Consent = Consent()
    # A token. Nothing unapproved is installed or started unless it is what the token's review showed.
    expect: str | None = None
    # Whether a reading with a placeholder for a secret that is not set may become a pin, although no token covers it.
    takes_placeholders: bool = False
    # Whether `pin` may start a server with grants that the lock lacks.
    may_widen: bool = False
    progress: Progress | None = None
    # Further steps for the start of a target in a workspace. The context is left once that server has ended.
    steps: Callable[[Target, Path], AbstractContextManager[Sequence[Step]]] = lambda *_: nullcontext(())
    # Whether those steps watch what it does.
    watches: bool = False
    stay: float = 0
    releases: ReleaseOptions = ReleaseOptions()
    # Has the lock, if that is not the project's own.
    lock_of: Project | None = None
