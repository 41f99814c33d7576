"""Runs docs/guides/walkthrough.md in one shell. `UPDATE_WALKTHROUGH=1` writes the real output into the page."""

import os
import re
import subprocess

import pytest
from support.world import REPOSITORY, need_sandbox

PAGE = REPOSITORY / "docs/guides/walkthrough.md"
# A `sh` block prints nothing. A `console` block holds commands, each after "$ ", and what they print.
BLOCK = re.compile(r"^```(sh|console)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# The dependencies float, and each token with them.
VARYING = {r"sha256:[0-9a-f]{64}": "sha256:…", r"dependencies: \d+ added": "dependencies: … added"}


@pytest.mark.registry
@pytest.mark.usefixtures("own_npm_registry")
def test_the_walkthrough_shows_what_its_commands_print(world):
    need_sandbox()
    page = PAGE.read_text()
    steps = [step for block in BLOCK.finditer(page) for step in steps_of(block)]
    log = world.folder / "log"
    last_token = f"$(grep -ao 'sha256:[0-9a-f]*' '{log}' | tail -n 1)"
    # The separator keeps the exit code for a following `echo $?`.
    script = "separate() { local code=$?; printf '\\0'; return $code; }\n" + "\nseparate\n".join(steps)
    with log.open("w") as output:
        argv = ["bash", "-c", script.replace("sha256:…", last_token)]
        world.spawn(argv, cwd=world.folder, stdout=output, stderr=subprocess.STDOUT).wait(230)
    printed = log.read_text()
    for pattern, shown in VARYING.items():
        printed = re.sub(pattern, shown, printed)
    outputs = printed.split("\0")
    assert len(outputs) == len(steps) > 10

    def with_real_output(block):
        kind = block[1]
        body = "".join((f"$ {step}\n" if kind == "console" else step) + outputs.pop(0) for step in steps_of(block))
        return f"```{kind}\n{body}```"

    real = BLOCK.sub(with_real_output, page)
    if os.environ.get("UPDATE_WALKTHROUGH"):
        PAGE.write_text(real)
    assert real == page


def steps_of(block):
    return re.findall(r"^\$ (.*)", block[2], re.MULTILINE) if block[1] == "console" else [block[2]]
