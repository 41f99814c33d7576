"""Answers a confined process's calls on other processes. The target is an argument, so an allowed call can proceed."""

import contextlib
import errno
import os
import sys
from collections.abc import Iterator

assert sys.platform == "linux"

from mcplock.core.grants import Refusal
from mcplock.sandbox.linux.kernel import Call, facts_of
from mcplock.sandbox.refusals import Refusals

# Landlock keeps these inside the sandbox from its sixth version on.
THREAD_SIGNALS = ("tgkill", "tkill")
_SIGNALS = ("kill", "rt_sigqueueinfo", "rt_tgsigqueueinfo", *THREAD_SIGNALS)
_SETTINGS = ("prlimit64", "sched_setaffinity", "sched_setattr", "sched_setparam", "sched_setscheduler")
# Their first argument says whether the second is a process, a group or a user. This is the value for a process.
_OF_A_PROCESS = {"setpriority": 0, "ioprio_set": 1}
_DEEPEST = 256


class ProcessCalls:
    names = (*_SIGNALS, *_SETTINGS, *_OF_A_PROCESS)

    def __init__(self, refusals: Refusals, *, is_scoped: bool) -> None:
        self._refusals, self._is_scoped = refusals, is_scoped
        # The server's own process.
        self.first = 0

    def answer(self, call: Call) -> None:
        target = call.integer(0)
        if call.name in _OF_A_PROCESS:
            target = call.integer(1) if target == _OF_A_PROCESS[call.name] else -1
        # Below zero is a group, which has its leader's number. -1 is everyone.
        if target == 0 or (target != -1 and self.is_confined(call, abs(target))):
            return call.proceed()
        if target != -1 and not os.path.exists(f"/proc/{abs(target)}"):
            if call.name in _SIGNALS and self._is_scoped:  # A group may outlive its leader.
                return call.proceed()
            raise ProcessLookupError(errno.ESRCH, "no such process")
        # Landlock tells the sandbox's orphans, which the guard has adopted, from other processes.
        is_left_to_landlock = call.name in _SIGNALS and self._is_scoped and target != -1
        may_be_orphan = is_left_to_landlock and os.getpid() in list(_lineage(abs(target)))[1:]
        only_asks_if_alive = call.name == "kill" and call.integer(1) == 0
        if not (may_be_orphan or only_asks_if_alive):
            self._refusals.add(Refusal("process", "another process"))
        if is_left_to_landlock:
            return call.proceed()
        raise PermissionError(errno.EPERM, "outside the sandbox")

    def is_confined(self, call: Call, process: int) -> bool:
        """Whether a process or thread is the caller or the server, or descends from either."""
        return not {self.first, int(call.facts()["Tgid"])}.isdisjoint(_lineage(process))


def _lineage(process: int) -> Iterator[int]:
    """Yield the process that a thread belongs to, and then its ancestors."""
    with contextlib.suppress(OSError):
        for _ in range(_DEEPEST):
            facts = facts_of(process)
            yield int(facts["Tgid"])
            process = int(facts["PPid"])
