"""Runs a change that may ask for a signature half-way, across two requests from the page."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from typing import NamedTuple

from mcplock.airlock.control import Sign
from mcplock.core.errors import AirlockError
from mcplock.signing.sshsig import Signature

_PATIENCE = 600


class Question(NamedTuple):
    ticket: str
    statement: bytes
    namespace: str


class _Waiting(NamedTuple):
    answers: SimpleQueue[Signature | None]
    ended: Future[None]


class Changes:
    """One change waits at a time, on a thread of its own. Its statement can be answered once."""

    def __init__(self) -> None:
        self._waiting: tuple[Question, _Waiting] | None = None
        self._lock = threading.Lock()

    def begin(self, change: Callable[[Sign], object]) -> Question | None:
        """Starts a change, and returns what must be signed. None if the change was made without a signature."""
        waiting = _Waiting(SimpleQueue(), Future())
        questions: SimpleQueue[Question | None] = SimpleQueue()

        def sign(statement: bytes, namespace: str) -> Signature:
            questions.put(Question(os.urandom(16).hex(), statement, namespace))
            try:
                signature = waiting.answers.get(timeout=_PATIENCE)
            except Empty:
                signature = None
            if signature is None:
                raise _too_late()
            return signature

        def work() -> None:
            try:
                change(sign)
                waiting.ended.set_result(None)
            except Exception as fault:
                waiting.ended.set_exception(fault)
            questions.put(None)

        threading.Thread(target=work, daemon=True).start()
        if (question := questions.get()) is None:
            return waiting.ended.result()
        with self._lock:
            if self._waiting:
                self._waiting[1].answers.put(None)
            self._waiting = question, waiting
        return question

    def finish(self, ticket: str, sign: Sign) -> None:
        """Completes a change with its signature. If `sign` raises, the change goes on waiting."""
        with self._lock:
            if self._waiting is None or self._waiting[0].ticket != ticket:
                raise _too_late()
            question, waiting = self._waiting
            waiting.answers.put(sign(question.statement, question.namespace))
            self._waiting = None
        waiting.ended.result()


def _too_late() -> AirlockError:
    return AirlockError("that change no longer waits for a signature", "start it again")
