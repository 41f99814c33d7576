"""The two seccomp filters. One lists the calls that exist for a confined process; the other refuses or asks about some.

They close what Landlock leaves open at any version, so the sandbox is the same on every kernel that it runs on.
"""

import errno
import functools
import sys
from collections.abc import Collection

assert sys.platform == "linux"

from mcplock.sandbox.linux.kernel import ALLOW, ASK, Rule, compiled, failing

# They act on the process itself or on what it has open, or Landlock judges them. A call that is not listed fails as on
# a kernel that lacks it, so a new one is closed too. Among those: ptrace, io_uring, System V IPC, keyrings, namespaces,
# `openat2` and `clone3` (whose flags are in memory), and the calls that signal through a descriptor.
_PLAIN = """
    accept accept4 alarm arch_prctl brk capget capset chdir clock_getres clock_gettime clock_nanosleep clone close
    close_range copy_file_range dup dup2 dup3 epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait
    eventfd eventfd2 exit exit_group fadvise64 fallocate fchdir fcntl fdatasync flock fork fstat fstatfs fsync ftruncate
    futex futex_waitv get_mempolicy getcpu getcwd getdents getdents64 getegid geteuid getgid getgroups getitimer
    getpeername getpgid getpgrp getpid getppid getpriority getrandom getresgid getresuid getrlimit getrusage getsid
    getsockname getsockopt gettid gettimeofday getuid inotify_add_watch inotify_init inotify_init1 inotify_rm_watch
    io_cancel io_destroy io_getevents io_setup io_submit ioprio_get landlock_add_rule landlock_create_ruleset
    landlock_restrict_self lseek lstat madvise mbind membarrier memfd_create mincore mknod mknodat mlock mlock2 mlockall
    mmap mprotect mremap msync munlock munlockall munmap nanosleep newfstatat pause personality pipe pipe2 pkey_alloc
    pkey_free pkey_mprotect poll ppoll prctl pread64 preadv preadv2 pselect6 pwrite64 pwritev pwritev2 read readahead
    readlink readlinkat readv recvfrom recvmmsg recvmsg restart_syscall rseq rt_sigaction rt_sigpending rt_sigprocmask
    rt_sigreturn rt_sigsuspend rt_sigtimedwait sched_get_priority_max sched_get_priority_min sched_getaffinity
    sched_getattr sched_getparam sched_getscheduler sched_rr_get_interval sched_yield seccomp select sendfile sendmmsg
    sendmsg sendto set_mempolicy set_robust_list set_tid_address setfsgid setfsuid setgid setgroups setitimer setpgid
    setregid setresgid setresuid setreuid setrlimit setsid setsockopt setuid shutdown sigaltstack signalfd signalfd4
    splice stat statfs statx sync sync_file_range syncfs sysinfo tee tgkill time timer_create timer_delete
    timer_getoverrun timer_gettime timer_settime timerfd_create timerfd_gettime timerfd_settime times tkill umask uname
    vfork wait4 waitid write writev
"""
# Programs carry on after this error, as they do on a file system without attributes. Landlock does not judge them.
_ATTRIBUTES = [f"{form}{verb}xattr" for form in ("", "f", "l") for verb in ("get", "list", "set", "remove")]
_INT = 0xFFFFFFFF
_FAST_OPEN, _NEW_USERS, _NEW_LISTENER = 0x20000000, 0x10000000, 8
# The requests of `ioctl` that exist, each a mask and a value: those for terminals and pipes, those for sockets, a
# file's flags and extents, and cloning into a file that is open to write. File systems have many that Landlock misses.
_IOCTLS = (
    *((0xFF00, kind) for kind in (0x5400, 0x8900)),
    *((_INT, request) for request in (0x80086601, 0xC020660B, 0x40049409, 0x4020940D)),
)
_CONDITIONS = (
    # TIOCSTI and TIOCLINUX type into a terminal. FIOSETOWN and SIOCSPGRP have the kernel send signals.
    *(("ioctl", (1, _INT, request)) for request in (0x5412, 0x541C, 0x8901, 0x8902)),
    # So do F_SETOWN, F_SETSIG and F_SETOWN_EX. With F_SETLEASE, it could keep the guard from opening the lock.
    *(("fcntl", (1, _INT, command)) for command in (8, 10, 15, 1024)),
    # TCP Fast Open connects without `connect`.
    *((name, (index, _FAST_OPEN, _FAST_OPEN)) for name, index in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3))),
    ("clone", (0, _NEW_USERS, _NEW_USERS)),
    # Once the guard has died, a listener of the server's own could allow what the guard would be asked about.
    ("seccomp", (1, _NEW_LISTENER, _NEW_LISTENER)),
)


@functools.cache
def filters(asked: Collection[str]) -> tuple[bytes, bytes]:
    """Build the filter that asks the supervisor about these calls, and the one that lists what exists."""
    asking = [
        *(Rule(name, ASK) for name in asked),
        *(Rule(name, failing(errno.EOPNOTSUPP)) for name in _ATTRIBUTES),
        *(Rule(name, failing(errno.EPERM), condition) for name, condition in _CONDITIONS),
    ]
    existing = [Rule(name, ALLOW) for name in dict.fromkeys([*_PLAIN.split(), *asked, *_ATTRIBUTES])]
    existing += [Rule("ioctl", ALLOW, (1, mask, value)) for mask, value in _IOCTLS]
    return compiled(ALLOW, asking), compiled(failing(errno.ENOSYS), existing)
