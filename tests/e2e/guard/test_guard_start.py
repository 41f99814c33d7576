"""What the guard loads is most of what it adds to a server's start. `make bench BENCH=guard_start` has the time."""

import json
import sys

from support.client import Client
from support.world import eventually, is_running

# The real command, which notes its modules as it starts a process, and as it first writes to the audit log.
NOTING_MODULES = """
import json, sys
folder, noted = sys.argv.pop(1), set()
def hook(event, arguments):
    is_record = event == "open" and str(arguments[0]).endswith("audit.jsonl")
    if (is_record or event == "subprocess.Popen") and event not in noted:
        noted.add(event)
        with open(f"{folder}/{'verdict' if is_record else 'start'}.json", "w") as file:
            json.dump(list(sys.modules), file)
sys.addaudithook(hook)
from mcplock.cli.main import main
main()
"""
# The real command, which finds no more of its installed modules once a file exists, as after an upgrade.
UNINSTALLABLE = """
import os, sys
gone = sys.argv.pop(1)
class Uninstalled:
    def find_spec(name, *rest):
        if os.path.exists(gone) and name.partition(".")[0] not in sys.stdlib_module_names:
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Uninstalled)
from mcplock.cli.main import main
main()
"""
# A record on this path is a `NamedTuple` or a plain class, since `dataclasses` brings `inspect`.
HEAVY = {"dataclasses", "inspect", "shutil", "tempfile", "logging", "socket", "ssl", "decimal", "asyncio", "concurrent"}
LIBRARIES = {"typer", "rich", "mcp", "pydantic", "httpx2", "cryptography", "yaml", "tomlkit", "packaging", "dotenv"}
OTHER_SUBJECTS = {f"mcplock.{name}" for name in ("releases", "signing", "survey", "observe", "api")}
ONLY_ON_DEMAND = {"mcplock.report", "mcplock.core.pinning", "mcplock.connect.http"}
AFTER_THE_START = {"mcplock.guard.gate", "mcplock.guard.relay", "mcplock.audit.log"}
# For the launch's keys, which are made after the first verdict, or at the first tick if that comes sooner.
FOR_THE_KEYS = {"mcplock.admission.same_launch"} | {
    f"mcplock.core.{name}" for name in ("launchers", "launcher_flags", "deny_rules", "packages")
}
MOST_BEFORE_THE_START, MOST_IN_ALL = 102, 122


def test_only_admission_is_loaded_before_the_server_starts(world):
    server = world.server()
    world.pin()
    guard = ["guard", "notes", "--config", ".mcp.json", "--lock", "mcp-tools.lock"]
    command = [server.entry["command"], *server.entry["args"]]
    client = Client(world, [sys.executable, "-c", NOTING_MODULES, str(world.folder), *guard, "--", *command]).greet()
    assert "result" in client.call()
    at_start, at_verdict = (
        set(json.loads((world.folder / f"{each}.json").read_text())) for each in ("start", "verdict")
    )
    assert "mcplock.admission.decision" in at_start
    assert not at_start & (AFTER_THE_START | FOR_THE_KEYS)
    assert not at_verdict & (HEAVY | LIBRARIES | OTHER_SUBJECTS | ONLY_ON_DEMAND)
    assert sum(name.startswith("mcplock") for name in at_start) <= MOST_BEFORE_THE_START
    assert sum(name.startswith("mcplock") for name in at_verdict - FOR_THE_KEYS) <= MOST_IN_ALL


def test_a_running_guard_needs_no_further_code_to_stop_a_revoked_server(world):
    server = world.server()
    server.set(start={"child": "detached"})
    world.pin()
    world.settings("receipts = true")  # A call then waits until the first verdict has been written down whole.
    gone, command = world.folder / "gone", [server.entry["command"], *server.entry["args"]]
    client = Client(world, [sys.executable, "-c", UNINSTALLABLE, str(gone), "guard", "notes", "--", *command]).greet()
    assert "result" in client.call()
    eventually(lambda: list(world.state.glob("state/launches/*/*.json")))
    gone.touch()
    world.run("revoke", "notes", expect=0)
    eventually(lambda: "revoked" in client.stderr or client.process.poll() is not None)
    assert "Traceback" not in client.stderr
    assert "revoked" in client.call()["error"]["message"]
    eventually(lambda: not any(map(is_running, server.pids)))
