"""Threads that never keep an interrupted command alive, and that fit under a cap on memory.

An executor's threads do neither, and `concurrent.futures` takes 6 ms to load, which every `verify` would pay.
"""

import threading
from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Generic, TypeVar

from mcplock.core.errors import McplockError
from mcplock.system import native

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")
# Given the names of the jobs under way, how many are done and how many there are. No names means the end.
Progress = Callable[[Sequence[str], int, int], None]

_SMALL_STACK = 512 * 1024
_BEAT = 0.1

_stack_size_lock = threading.Lock()


def start_thread(work: Callable[[], object], *, shallow: bool = False) -> threading.Thread:
    """Start a thread. One that never recurses is `shallow`: full stacks would use up a capped address space."""
    native.prepare_for_threads()
    thread = threading.Thread(target=work, daemon=True)
    with _stack_size_lock:
        usual = threading.stack_size(_SMALL_STACK) if shallow else None
        try:
            thread.start()
        except RuntimeError:  # No room for its stack.
            raise MemoryError from None
        finally:
            if usual is not None:
                threading.stack_size(usual)
    return thread


def in_background(work: Callable[[], T]) -> Callable[[], T]:
    """Start the work. What is returned waits for it, and gives its result or raises its fault."""
    pool = _Pool([("", work)], 1)
    return lambda: pool.results(None)[0]


def run_all(jobs: Sequence[tuple[str, Callable[[], T]]], at_once: int, progress: Progress | None = None) -> list[T]:
    """Run named jobs, `at_once` at a time, and give their results in order. The first fault is raised at once."""
    try:
        return _Pool(jobs, at_once).results(progress)
    finally:
        if progress:
            progress([], len(jobs), len(jobs))


class _Pool(Generic[T]):
    def __init__(self, jobs: Sequence[tuple[str, Callable[[], T]]], at_once: int) -> None:
        self._waiting, self._total = deque(enumerate(jobs)), len(jobs)
        self._running: dict[int, str] = {}
        self._done: dict[int, T] = {}
        self._faults: list[BaseException] = []
        self._changed = threading.Condition()
        for _ in range(min(at_once, len(jobs))):
            start_thread(self._work)

    def results(self, progress: Progress | None) -> list[T]:
        with self._changed:
            while not self._changed.wait_for(lambda: self._faults or len(self._done) == self._total, _BEAT):
                if progress and self._running:
                    progress(list(self._running.values()), len(self._done), self._total)
        if self._faults:
            raise self._faults[0]
        return [self._done[index] for index in range(self._total)]

    def _work(self) -> None:
        while True:
            with self._changed:
                if not self._waiting:
                    return
                index, (name, job) = self._waiting.popleft()
                self._running[index] = name
            try:
                self._done[index] = job()
            except BaseException as fault:
                self._faults.append(fault)
            with self._changed:
                del self._running[index]
                self._changed.notify()


def outcomes_of(
    work: Mapping[K, tuple[str, Callable[[], T]]], jobs: int, progress: Progress | None = None
) -> dict[K, T | McplockError]:
    """Run the jobs together, and give each one's result or error. Each has a name to show."""

    def attempt(job: Callable[[], T]) -> T | McplockError:
        try:
            return job()
        except McplockError as fault:
            return fault.with_traceback(None)

    outcomes = run_all([(name, partial(attempt, job)) for name, job in work.values()], jobs, progress)
    return dict(zip(work, outcomes, strict=True))
