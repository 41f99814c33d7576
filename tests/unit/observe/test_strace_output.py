"""From strace's lines to what a server touched."""

from mcplock.observe.findings import findings
from mcplock.observe.observation import Claims, Launchers, Observation, Places, Touch
from mcplock.observe.strace import Trace


def hexed(text):
    return "".join(f"\\x{byte:02x}" for byte in text.encode())


def test_a_trace_with_interleaved_processes_and_an_outside_address():
    touches = []
    trace = Trace("/project", Launchers.named_in(["uvx", "x"]), touches.append)
    outside = f'{{sa_family=AF_INET, sin_port=htons(443), sin_addr=inet_addr("{hexed("192.0.2.1")}")}}'
    for line in (
        f'1 execve("{hexed("/bin/uvx")}", [...], 0x1 /* 1 vars */) = 0',
        "1 clone3({flags=CLONE_VM|CLONE_THREAD} <unfinished ...>",
        f'2 mkdir("{hexed("download")}", 0777) = 0',
        "1 <... clone3 resumed>, 88) = 2",
        f'2 execve("{hexed("/bin/server")}", [...], 0x1 /* 1 vars */ <pid changed to 1 ...>',
        "1 +++ superseded by execve in pid 2 +++",
        "1 <... execve resumed>) = 0",
        f"1 socket(AF_INET, SOCK_STREAM, IPPROTO_IP) = 3<{hexed('socket:[5]')}>",
        f"1 connect(3<{hexed('socket:[5]')}>, {outside}, 16",
    ):
        trace.feed(line)
    assert touches == [
        Touch("ran", "/bin/uvx", True),
        Touch("wrote", "/project/download", True),
        Touch("ran", "/bin/server"),
        Touch("contacted", "tcp 192.0.2.1:443"),
    ]
    observation = Observation("strace", "", 1, False, None, Places("/h"), Claims(1, 0, 1), tuple(touches))
    assert [(each.id, each.evidence) for each in findings(observation)] == [("connects-out", ["tcp 192.0.2.1:443"])]


def test_a_call_that_began_before_another_threads_chdir_does_not_undo_it():
    touches = []
    trace = Trace("/project", Launchers.named_in(["x"]), touches.append)
    for line in (
        "1 clone3({flags=CLONE_VM|CLONE_THREAD}, 88) = 2",
        "1 clone3({flags=CLONE_VM|CLONE_THREAD}, 88) = 3",
        f'3 openat(AT_FDCWD<{hexed("/project")}>, "{hexed("/a")}", O_RDONLY <unfinished ...>',
        f'2 chdir("{hexed("/home")}") = 0',
        f"3 <... openat resumed>) = 4<{hexed('/a')}>",
        f'1 mkdir("{hexed("d")}", 0777) = 0',
    ):
        trace.feed(line)
    assert touches == [Touch("read", "/a"), Touch("wrote", "/home/d")]
