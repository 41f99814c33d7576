"""A temporary project and home, scripted servers, and the real command."""

import json
import os
import select
import shutil
import subprocess
import sys
import sysconfig
import time
import tomllib
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest

from mcplock.system import native

REPOSITORY = Path(__file__).parents[2]
WINDOWS = sys.platform == "win32"
BIN = Path(sysconfig.get_path("scripts")) if WINDOWS else Path(sys.executable).parent
SCRIPTED = str(Path(__file__).with_name("scripted.py"))
PROSE = "SERVER-PROSE"


def tool(name="read_note", description=f"Reads a note. {PROSE}", **more):
    schema = {"type": "object", "properties": {"id": {"type": "string", "description": PROSE}}}
    return {"name": name, "description": description, "inputSchema": schema, **more}


def read_only(name="read_note", **more):
    return tool(name, annotations={"readOnlyHint": True, "title": PROSE}, **more)


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def bound_by_permissions():
    """Root too, once it has given up the right to override them."""
    if os.geteuid() == 0:
        import ctypes

        drop_from_bounding_set, dac_override = 24, 1
        assert ctypes.CDLL(None).prctl(drop_from_bounding_set, dac_override, 0, 0, 0) == 0


def need(present, what):
    """Skip for want of a program, except in CI."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
    return present


def on_machine(**settings):
    """What starts a command as on_machine.py says."""
    return [sys.executable, str(Path(__file__).with_name("on_machine.py")), json.dumps(settings)]


def need_sandbox():
    from mcplock.sandbox.step import why_none

    need(sys.platform == "linux" and why_none() is None, "Linux with Landlock and libseccomp")


def npm_server(alias):
    path = REPOSITORY / ".tools/node/node_modules" / alias / "dist/index.js"
    need(shutil.which("node") and path.exists(), "Node.js, and the servers that `make test` installs with npm")
    return {"command": "node", "args": [str(path)]}


def sdk1(program="python"):
    path = REPOSITORY / ".tools/sdk1/bin" / program
    need(path.exists(), "the 1.x SDK that `make test` installs")
    return str(path)


class Run(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def server(self):
        (only,) = self.json["servers"]
        return only

    @property
    def outcomes(self):
        return {row["server"]: row["outcome"] for row in self.json["servers"]}


class Scripted:
    def __init__(self, path, script):
        self.path = path
        self.script = {}
        self.set(**script)
        self.url = None
        self.entry = {"command": sys.executable, "args": ["-S", SCRIPTED, str(path)]}

    def set(self, **script):
        self.script |= script
        self.path.with_suffix(".new").write_text(json.dumps(self.script))
        native.replace(self.path.with_suffix(".new"), self.path)

    def announce(self, **script):
        before = len(self.logged("announced"))
        self.set(**script, announce=self.script.get("announce", 0) + 1)
        eventually(lambda: len(self.logged("announced")) > before)

    def logged(self, key):
        log = Path(f"{self.path}.log")
        lines = log.read_text().split("\n")[:-1] if log.exists() else []
        return [record for record in map(json.loads, lines) if key in record]

    def received(self, method):
        return [record["received"] for record in self.logged("received") if record["received"].get("method") == method]

    @property
    def pids(self):
        return [record["started"] for record in self.logged("started")]

    def forget(self):
        Path(f"{self.path}.log").write_text("")


class World:
    def __init__(self, folder):
        self.folder = folder
        self.root, self.home = folder / "project", folder / "home"
        (self.root / ".git").mkdir(parents=True)
        self.home.mkdir()
        self.state = self.home / "mcplock"
        self.lock = self.root / "mcp-tools.lock"
        self.entries = {}
        self._before = []
        self.processes, self.readers = [], []
        # A stand-in, so that no test shows a notification on the desktop of whoever runs it.
        (programs := folder / "programs").mkdir()
        self._notifications = folder / "notifications.txt"
        for name in ("notify-send", "osascript"):
            (programs / name).write_text(f'#!/bin/sh\necho "$@" >> "{self._notifications}"\n')
            (programs / name).chmod(0o755)
        self.env = {
            "PATH": os.pathsep.join([str(BIN), str(programs), os.environ["PATH"]]),
            "HOME": str(self.home),
            "MCPLOCK_HOME": str(self.state),
            "MCPLOCK_SYSTEM_CONFIGS": str(folder / "etc"),
            "LANG": "C.UTF-8",
            "DO_NOT_TRACK": "1",
            "NO_UPDATE_NOTIFIER": "1",
            **{
                f"GIT_{who}_{what}": value
                for who in ("AUTHOR", "COMMITTER")
                for what, value in (("NAME", "Test"), ("EMAIL", "test@example.com"))
            },
        }
        if WINDOWS:
            kept = ("SYSTEMROOT", "COMSPEC", "PATHEXT", "TEMP", "TMP", "PYTHONPATH", "WINEDEBUG")
            self.env |= {name: os.environ[name] for name in kept if name in os.environ}
            self.env |= {
                "USERPROFILE": str(self.home),
                "APPDATA": str(self.home / "AppData/Roaming"),
                "LOCALAPPDATA": str(self.home / "AppData/Local"),
            }
            # Found first, and no program, so no notification is shown.
            (programs / "powershell.exe").write_bytes(b"")

    def server(self, name="notes", transport="stdio", configured=True, **script):
        server = Scripted(
            self.folder / f"script-{len(list(self.folder.glob('script-*.json')))}.json", {"tools": [tool()], **script}
        )
        if transport != "stdio":
            port = int(self.spawn([sys.executable, "-S", SCRIPTED, str(server.path), "http"]).stdout.readline())
            server.origin = f"{'https' if 'tls' in script else 'http'}://127.0.0.1:{port}"
            server.url = f"{server.origin}/{'sse' if transport == 'sse' else 'mcp'}"
            server.entry = {"type": transport, "url": server.url}
        if configured:
            self.configure(name, server.entry)
        return server

    def sdk_server(self, python, transport):
        process = self.spawn(
            [python, str(REPOSITORY / "tests/third_party/sdk_server.py"), transport], stderr=subprocess.DEVNULL
        )
        return {
            "type": transport,
            "url": f"http://127.0.0.1:{int(process.stdout.readline())}/{'sse' if transport == 'sse' else 'mcp'}",
        }

    def configure(self, name, entry):
        self.entries[name] = entry
        self.write(".mcp.json", {"mcpServers": {key: value for key, value in self.entries.items() if value}})

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = content if isinstance(content, str | bytes) else json.dumps(content, indent=2)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def settings(self, text, *, user=False):
        self.write(self.state / "mcplock.toml" if user else "mcplock.toml", text)

    def administer(self, text):
        """An administrator's settings, outside the project and the home folder."""
        self.env["MCPLOCK_POLICY"] = str(self.write(self.folder / "admin/mcplock.toml", text))

    def without_sandbox(self):
        """From now on, every command meets a kernel that has no Landlock."""
        from mcplock.sandbox.step import why_none

        if why_none() is None:
            self._before = on_machine(refused={"landlock_create_ruleset": "ENOSYS"})

    def spawn(self, argv, env=None, **options):
        options = {"cwd": self.root, "stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, **options}
        if WINDOWS:  # It would search our PATH, not the one that the child gets.
            argv = [shutil.which(argv[0], path=self.env["PATH"]) or argv[0], *argv[1:]]
        process = subprocess.Popen([*self._before, *argv], env=self.env | (env or {}), **options)
        self.processes.append(process)
        return process

    def start(self, *arguments, **options):
        return self.spawn([str(BIN / "mcplock"), *map(str, arguments)], **{"stderr": subprocess.PIPE, **options})

    def run(self, *arguments, expect=None, **options):
        process = self.start(*arguments, **options)
        out, err = process.communicate(timeout=200)
        result = Run(process.returncode, (out or b"").decode(), err.decode())
        assert "internal error" not in result.text, result.text
        assert not any(line.startswith("Traceback") for line in result.text.splitlines()), result.text
        assert expect in (None, result.code), result
        return result

    def report(self, *arguments, **options):
        result = self.run(*arguments, "--format", "json", **options)
        assert result.json["exitCode"] == result.code
        return result

    def pin(self, *arguments, **options):
        return self.run("pin", *arguments, expect=0, **options)

    def at_terminal(self, *arguments, answers=(), env=None):
        """Run on a pseudo-terminal, typing each answer once its question has appeared."""
        import pty  # Not on Windows.

        ours, theirs = pty.openpty()
        env = {"TERM": "xterm", **(env or {})}
        process = self.start(*arguments, stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True, env=env)
        os.close(theirs)
        screen, answers = b"", list(answers)
        while select.select([ours], [], [], 60)[0]:
            try:
                screen += os.read(ours, 65536)
            except OSError:
                break
            if answers and answers[0][0].encode() in screen:
                os.write(ours, answers.pop(0)[1].encode() + b"\n")
        os.close(ours)
        assert not answers, screen
        return Run(process.wait(10), screen.decode().replace("\r\n", "\n"), "")

    def browser(self):
        """The environment for a stand-in browser that follows redirects, as a person who consents would."""
        program = self.write(
            self.folder / "browser", f"#!{sys.executable}\nimport sys, urllib.request as r\nr.urlopen(sys.argv[1])"
        )
        program.chmod(0o755)
        return {"BROWSER": str(program)}

    def git(self, *arguments, cwd=None):
        return subprocess.run(
            ["git", *map(str, arguments)],
            cwd=cwd or self.root,
            env=self.env,
            check=True,
            capture_output=True,
            text=True,
        ).stdout

    def commit(self, branch):
        self.git("init", "--quiet")
        self.git("checkout", "--quiet", "-B", branch)
        self.git("add", "--all")
        self.git("commit", "--quiet", "--message", branch)

    @property
    def notifications(self):
        return self._notifications.read_text().splitlines() if self._notifications.exists() else []

    @property
    def pinned(self):
        return tomllib.loads(self.lock.read_text()).get("servers", {})

    @property
    def audit_log(self):
        return self.state / "state/audit.jsonl"

    def events(self, kind="mcp_tool_surface"):
        lines = self.audit_log.read_text().split("\n")[:-1] if self.audit_log.exists() else []
        return [record for record in map(json.loads, lines) if record["event"] == kind]

    def close(self):
        for process in self.processes:
            process.terminate()
        for reader in self.readers:  # Before their pipes are closed under them.
            reader.join(5)
        for process in self.processes:
            with process:
                pass
