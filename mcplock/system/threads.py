"""Threads that never keep an interrupted command alive, as an executor's would."""

import threading
from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import TypeVar

from mcplock.core.errors import McplockError
from mcplock.system import native

_SMALL_STACK = 512 * 1024

_stack_size_lock = threading.Lock()


def start_thread(work: Callable[[], object], *, shallow: bool = False) -> threading.Thread:
    """Work that never recurses is `shallow`: full stacks for every server would use up a capped address space."""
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


K = TypeVar("K", bound=Hashable)
T = TypeVar("T")
# Given the names of the jobs under way, how many are done and how many there are. No names means the end.
Progress = Callable[[Sequence[str], int, int], None]

_BEAT = 0.1


def in_background(work: Callable[[], T]) -> Callable[[], T]:
    """Start the work. What is returned waits for it, and gives its result or raises its fault."""
    done: list[T] = []
    faults: list[BaseException] = []

    def run() -> None:
        try:
            done.append(work())
        except BaseException as fault:
            faults.append(fault)

    def result() -> T:
        while thread.is_alive():
            thread.join(_BEAT)
        if faults:
            raise faults[0]
        return done[0]

    thread = start_thread(run)
    return result


def run_all(jobs: Sequence[tuple[str, Callable[[], T]]], at_once: int, progress: Progress | None = None) -> list[T]:
    waiting = deque(enumerate(jobs))
    running: dict[int, str] = {}
    done: dict[int, T] = {}
    faults: list[BaseException] = []
    changed = threading.Condition()

    def work() -> None:
        while True:
            with changed:
                if not waiting:
                    return
                index, (running[index], job) = waiting.popleft()
            try:
                done[index] = job()
            except BaseException as fault:
                faults.append(fault)
            with changed:
                del running[index]
                changed.notify()

    for _ in range(min(at_once, len(jobs))):
        start_thread(work)
    try:
        with changed:
            while not changed.wait_for(lambda: faults or len(done) == len(jobs), _BEAT):
                if progress and running:
                    progress(list(running.values()), len(done), len(jobs))
    finally:
        if progress:
            progress([], len(done), len(jobs))
    if faults:
        raise faults[0]
    return [done[index] for index in range(len(jobs))]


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
