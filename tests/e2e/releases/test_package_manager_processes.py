"""The end of one package manager sweeps up what it left, and nothing else of ours."""

import subprocess
import sys

import pytest

ASKS_WHILE_ANOTHER_ENDS = """
import os, time
from mcplock.core.launch import Target
from mcplock.releases import running
from mcplock.system.threads import in_background

waits = ["sh", "-c", "touch began; until test -e ended; do sleep 0.02; done; echo answer"]
answer = in_background(lambda: running.ask(waits, Target(env=dict(os.environ))))
while not os.path.exists("began"):
    time.sleep(0.01)
running.run(["true"], None, dict(os.environ))
open("ended", "w").close()
print(answer(), end="")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux adopts orphans")
def test_a_question_to_node_or_an_engine_is_not_cut_short(tmp_path):
    done = subprocess.run([sys.executable, "-c", ASKS_WHILE_ANOTHER_ENDS], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "answer\n", done.stderr
