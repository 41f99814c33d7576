"""Temporary projects, and timing that takes turns so that every contender meets the same machine."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
BIN = Path(sys.executable).parent
TOOLS = HERE.parent / ".tools"
MCPLOCK = str(BIN / "mcplock")


class Cost(NamedTuple):
    seconds: float
    megabytes: float


class Project:
    def __init__(self, scratch):
        self.folder = Path(tempfile.mkdtemp(dir=scratch))
        self.root = self.folder / "project"
        (self.root / ".git").mkdir(parents=True)
        (self.folder / "home").mkdir()
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.folder / "home"), "DO_NOT_TRACK": "1"}

    def server(self, name, tools, parameters=1, delay=0, edition="first"):
        """A tool with 40 parameters takes about 5.8 kB. No two tools share a text."""
        listing = self.folder / f"{name}.json"
        with listing.open("w") as file:
            for number in range(tools):
                about = f"record {number} of {name}"
                text = f"Field {{}} of {about}, in the form that the service stores and gives back to those who ask."
                schema = {f"field_{n}": {"type": "string", "description": text.format(n)} for n in range(parameters)}
                tool = {
                    "name": f"{name}_tool_{number}",
                    "description": f"Returns the {edition} edition of {about}.",
                    "inputSchema": {"type": "object", "properties": schema, "required": list(schema)[:2]},
                }
                file.write(("," if number else "[") + json.dumps(tool))
            file.write("]")
        return {"command": sys.executable, "args": ["-S", str(HERE / "server.py"), str(listing), str(delay)]}

    def configure(self, servers):
        (self.root / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))

    def run(self, *argv):
        """A run that fails proves nothing, so it ends the benchmark."""
        with tempfile.TemporaryFile() as output:
            began = time.perf_counter()
            process = subprocess.Popen(
                argv, cwd=self.root, env=self.env, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
            _, status, usage = os.wait4(process.pid, 0)
            seconds, process.returncode = time.perf_counter() - began, status
            if status:
                output.seek(0)
                sys.exit(f"{argv} failed:\n{output.read(4000).decode()}")
        return Cost(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)


def in_turn(rounds, **contenders):
    """The median of each contender's results, after one round that warms the caches."""
    results = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, contender in contenders.items():
            results[name].append(contender())
    return {name: _median(values[1:]) for name, values in results.items()}


def _median(values):
    if isinstance(values[0], Cost):
        return Cost(*map(statistics.median, zip(*values, strict=True)))
    return statistics.median(values)


def report(work, figures, target, *, met):
    print(f"{work}\n  {figures}\n  {'met' if met else 'MISSED'}: {target}", flush=True)
