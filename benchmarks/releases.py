"""Locked releases of real npm servers against npx. Run as a script, with a network, it fills their caches."""

import json
import os
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from bare import Session
from harness import BIN, HERE, MCPLOCK, TOOLS, Project, in_turn, report

from mcplock.core.launch import Target
from mcplock.releases.installs import Install
from mcplock.releases.locked import locked_tree
from mcplock.releases.managers import manager_for
from mcplock.store.lockfile import LOCK_NAME, read_lock

PREPARED = TOOLS / "releases"
SERVERS = {
    "filesystem": ["@modelcontextprotocol/server-filesystem@2026.8.31", "."],
    "memory": ["@modelcontextprotocol/server-memory@2026.8.31"],
    "everything": ["@modelcontextprotocol/server-everything@2026.8.31"],
    "playwright": ["@playwright/mcp@0.0.86"],
    "context7": ["@upstash/context7-mcp@4.7.1"],
    "notion": ["@notionhq/notion-mcp-server@2.5.2"],
}
ENTRIES = {name: {"command": "npx", "args": ["-y", *words]} for name, words in SERVERS.items()}
NPM = {"npm_config_cache": str(PREPARED / "npm"), "npm_config_update_notifier": "false"}
PYTHON_ENTRIES = {name: {"command": "uvx", "args": [f"mcp-server-{name}@2026.10.19"]} for name in ("time", "git")}
PYTHON = {
    "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
    "UV_CACHE_DIR": str(PREPARED / "uv"),
    "MCPLOCK_HOME": str(PREPARED / "mcplock"),
}


def first_list(argv, **options):
    began = time.perf_counter()
    session = Session(argv, **options)
    tools = session.ask("tools/list", {})["tools"]
    seconds = time.perf_counter() - began
    assert len(tools) > 1  # A guard that has blocked its server lists one tool of its own.
    session.process.communicate()
    return seconds


def prepare():
    """With the user's own registry settings."""
    shutil.rmtree(PREPARED, ignore_errors=True)
    root = PREPARED / "project"
    (root / ".git").mkdir(parents=True)
    (root / "package.json").write_text("{}")  # Else npm would take a folder above for the project.
    (root / ".mcp.json").write_text(json.dumps({"mcpServers": ENTRIES}))
    options = {"cwd": root, "env": os.environ | NPM | {"MCPLOCK_HOME": str(PREPARED / "mcplock"), "DO_NOT_TRACK": "1"}}
    subprocess.run([MCPLOCK, "pin", "--release"], check=True, stdin=subprocess.DEVNULL, **options)
    for entry in ENTRIES.values():
        first_list(["npx", "--ignore-scripts", *entry["args"]], **options)
    _prepare_python()
    (PREPARED / "registry").write_bytes(subprocess.check_output(["npm", "config", "get", "registry"], **options))


def _prepare_python():
    """An install is used where it is made, since uv installs a release from its index and no cache."""
    root = PREPARED / "python"
    (root / ".git").mkdir(parents=True)
    (root / ".mcp.json").write_text(json.dumps({"mcpServers": PYTHON_ENTRIES}))
    options = {"cwd": root, "env": os.environ | PYTHON, "stdin": subprocess.DEVNULL, "check": True}
    for command in (["sandbox", "--yes"], ["pin", "--release"], ["wrap"]):
        subprocess.run([MCPLOCK, *command], **options)
    for entry in PYTHON_ENTRIES.values():
        subprocess.run(["uvx", *entry["args"], "--help"], stdout=subprocess.DEVNULL, **options)


def projects(scratch):
    """One as it was written, and one that is locked, wrapped and installed."""
    plain, locked = Project(scratch), Project(scratch)
    # Offline, npx waits for no registry. Its cache is keyed by the registry's address.
    npm = NPM | {"npm_config_offline": "true", "npm_config_registry": (PREPARED / "registry").read_text().strip()}
    plain.env |= npm
    locked.env |= npm
    plain.configure(ENTRIES)
    shutil.copytree(PREPARED / "project", locked.root, dirs_exist_ok=True)
    locked.run(MCPLOCK, "wrap")
    locked.run(MCPLOCK, "install")
    return plain, locked


def locked_start(scratch):
    plain, locked = projects(scratch)
    for name, wrapped in json.loads((locked.root / ".mcp.json").read_text())["mcpServers"].items():
        npx, ours = in_turn(
            9,
            npx=partial(first_list, ["npx", *ENTRIES[name]["args"]], cwd=plain.root, env=plain.env),
            ours=partial(first_list, [MCPLOCK, *wrapped["args"]], cwd=locked.root, env=locked.env),
        ).values()
        figures = f"{ours:.2f} s against {npx:.2f} s; ratio {ours / npx:.2f}"
        work = f"the first tool list of {name}, guarded and locked"
        report(work, figures, "at most 0.7 of a warm, unguarded npx", met=ours <= 0.7 * npx)


def locked_verify(scratch):
    plain, locked = projects(scratch)
    ours, npx = in_turn(
        7,
        ours=partial(locked.run, MCPLOCK, "verify", "--strict"),
        npx=partial(plain.run, sys.executable, HERE / "bare.py"),
    ).values()
    ratio = ours.seconds / npx.seconds
    figures = f"mcplock {ours.seconds:.2f} s, bare script through npx {npx.seconds:.2f} s; ratio {ratio:.2f}"
    report("verify, 6 locked npm servers", figures, "at most 0.6 of the bare script", met=ratio <= 0.6)


def install_presence(scratch):
    """The same tree twice, so that only the number of files differs."""
    _, project = projects(scratch)
    lock = project.root / LOCK_NAME
    tree = locked_tree(lock, LOCK_NAME, "playwright", read_lock(lock, LOCK_NAME)["playwright"].release)
    target = Target(argv=("npx", *ENTRIES["playwright"]["args"]), cwd=str(project.root), env=project.env)
    small, large = (Install(manager_for(target, project.root), tree, top=Path(scratch, name)) for name in "sl")
    small.ensure()
    large.ensure()
    modules = large.installed_folder() / "node_modules"
    for number in range(100_000):
        if number % 50 == 0:
            (folder := modules / f"package{number}").mkdir()
        (folder / f"file{number}.js").touch()

    def look(install):
        began = time.perf_counter()
        assert install.target(install.installed_folder())
        return (time.perf_counter() - began) * 1000

    less, more = in_turn(501, less=partial(look, small), more=partial(look, large)).values()
    files = sum(len(names) for _, _, names in os.walk(small.home))
    figures = f"{more:.3f} ms against {less:.3f} ms for its own {files:,}; ratio {more / less:.2f}"
    report("finding an install with 100,000 more files", figures, "no slower, within 10%", met=more <= 1.1 * less)


if __name__ == "__main__":
    prepare()
