"""The test suite itself."""

import subprocess
import sys

from support.world import REPOSITORY


def test_signal_tests_pass_when_the_suite_inherits_ignored_signals(world):
    pytest = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", f"--basetemp={world.folder / 'inner'}"]
    chosen = "tests/e2e/connect/test_processes.py::test_a_signal_leaves_nothing_running"
    argv = ["sh", "-c", 'trap "" HUP INT QUIT; exec "$@"', "sh", *pytest, chosen]
    process = world.spawn(argv, cwd=REPOSITORY, stderr=subprocess.STDOUT)
    output = process.communicate(timeout=200)[0].decode()
    assert process.returncode == 0, output
