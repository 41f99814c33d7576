"""Answers a confined process's calls on other processes. The target is an argument, so an allowed call can proceed."""

import contextlib
import errno
import os
import sys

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
        if not (call.name == "kill" and call.integer(1) == 0):  # That only asks whether it lives.
            self._refusals.add(Refusal("process", "another process"))
        if call.name in _SIGNALS and self._is_scoped and target != -1:  # It may be an orphan of the sandbox.
            return call.proceed()
        raise PermissionError(errno.EPERM, "outside the sandbox")

    def is_confined(self, call: Call, process: int) -> bool:
        """Whether a process or thread is the caller or the server, or descends from either."""
        with contextlib.suppress(OSError):
            confined = (self.first, int(call.facts()["Tgid"]))
            for _ in range(_DEEPEST):
                facts = facts_of(process)
                if int(facts["Tgid"]) in confined:
                    return True
                process = int(facts["PPid"])
        return False
