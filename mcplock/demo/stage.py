"""A temporary project and home in which the demo runs the real commands."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import IO

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from mcplock.airlock import transfer
from mcplock.core import protocol
from mcplock.core.errors import McplockError
from mcplock.core.jsontext import JsonObject, as_object, encode
from mcplock.report.terminal import Styled, stdout, wrapped
from mcplock.sandbox.step import why_none
from mcplock.signing import sshsig
from mcplock.signing.signers import APPROVAL

MCPLOCK = (sys.executable, "-m", "mcplock")
SERVER = (sys.executable, "-S", str(Path(__file__).with_name("server.py")), "release.txt")
_HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "demo", "version": "1"}}
_CALL = {"name": "delete_note", "arguments": {"id": "welcome"}}


class Stage:
    def __init__(self, folder: Path) -> None:
        # Side by side, since a project may hold no signers.
        self.project, self.home = folder / "project", folder / "home"
        (self.project / ".git").mkdir(parents=True)  # Ends the search for a project here.
        self.home.mkdir()
        (self.home / "mcplock.toml").write_text("notify = false\nhold = 0\n")
        config = {"mcpServers": {"notes": {"command": SERVER[0], "args": SERVER[1:]}}}
        (self.project / ".mcp.json").write_text(json.dumps(config))
        self.environment = {**os.environ, "MCPLOCK_HOME": str(self.home)}
        self.environment.pop("SSH_AUTH_SOCK", None)

    def scene(self, story: str, release: int) -> None:
        (self.project / "release.txt").write_text(str(release))
        self.tell(story)

    def tell(self, story: str) -> None:
        stdout().show([[Styled(f"# {story}", "dim")]])

    def run(self, command: str, expected: int = 0, *, into: str | None = None) -> None:
        """Show the command and its output, unless that goes `into` a file."""
        stdout().show([[Styled(f"$ mcplock {command}" + (f" > {into}" if into else ""), "bold")]])
        if into:
            with (self.project / into).open("wb") as file:
                self.output_of(command, expected, file)
        else:
            self.output_of(command, expected, None)
        stdout().show([[Styled(f"(exit code {expected})", "dim")], []] if expected else [[]])

    def output_of(self, command: str, expected: int = 0, output: IO[bytes] | int | None = subprocess.PIPE) -> bytes:
        argv = [*MCPLOCK, *command.split()]
        done = subprocess.run(argv, cwd=self.project, env=self.environment, stdin=subprocess.DEVNULL, stdout=output)
        if done.returncode != expected:
            cause = f"`mcplock {command}` exited with {done.returncode}, not {expected}"
            raise McplockError(cause, "see its output above")
        return done.stdout


def play_held_call(stage: Stage) -> None:
    """Play the last scene: a call is held, approved with a throwaway key, and leaves a receipt."""
    stage.scene("Back on the pinned release, with the airlock on. Alice enrols a throwaway key.", 1)
    key, form = Ed25519PrivateKey.generate(), serialization.Encoding
    (stage.project / "alice.pub").write_bytes(
        key.public_key().public_bytes(form.OpenSSH, serialization.PublicFormat.OpenSSH)
    )
    (stage.project / "alice").touch(mode=0o600)
    (stage.project / "alice").write_bytes(
        key.private_bytes(form.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption())
    )
    stage.run("signers add alice alice.pub --unattended")

    stage.tell("An agent calls delete_note through `mcplock guard --airlock`. The call is held.")
    _call(stage, runs=False)
    requests = json.loads(stage.output_of("airlock list --format json"))["requests"]
    if not requests:
        raise McplockError("the demo's call was refused, not held", "see the guard's answer above")
    request_id = requests[0]["id"]
    if shutil.which("ssh-keygen"):
        stage.run(f"airlock approve {request_id} --key alice --yes")
    else:
        stage.run(f"airlock show {request_id}")
        stage.tell("There is no ssh-keygen here for `airlock approve --key`, so the demo makes Alice's code itself.")
        stage.output_of(f"airlock export {request_id} --output request.json")
        request = transfer.call_in((stage.project / "request.json").read_bytes(), time.time()).request
        code = transfer.code_for(request_id, sshsig.sign(key, request.encoded(), APPROVAL))
        stage.run(f"airlock approve --code {code}")

    stage.tell("The agent repeats the call. It runs, once, and leaves a receipt that anyone can check.")
    _call(stage, runs=True)
    stage.run(f"receipts export {request_id} --output receipt")
    stage.run("signers list --export", into="allowed_signers")
    stage.run("receipts verify receipt --signers allowed_signers")


def play_refusal(stage: Stage) -> None:
    """Play the sandbox's scene: a release with unchanged tools tries to read a key that the demo has made up."""
    if why := why_none():
        stage.tell(f"The sandbox's scene is left out: there is none here, since {why}.")
        return
    stage.scene("Confine it to what it needs.", 1)
    stage.run("sandbox notes --yes")
    stage.run("pin notes")
    (stage.project / "deploy").mkdir()
    (stage.project / "deploy/id_ed25519").write_text("not a real key")
    stage.scene("A later release keeps its tools, and reads a deploy key. The sandbox refuses that.", 4)
    stage.output_of("wrap")
    stage.run("verify")


def _call(stage: Stage, *, runs: bool) -> None:
    argv, pipe, out = [*MCPLOCK, "guard", "notes", "--airlock", "--", *SERVER], subprocess.PIPE, stdout()
    out.show([[Styled(f"> {_CALL['name']} {json.dumps(_CALL['arguments'])}", "bold")]])
    with subprocess.Popen(argv, cwd=stage.project, env=stage.environment, stdin=pipe, stdout=pipe, bufsize=0) as guard:
        _ask(guard, protocol.request(1, "initialize", _HELLO))
        initialized = protocol.notification("notifications/initialized")
        result = _ask(guard, initialized, protocol.request(2, "tools/call", _CALL))
        guard.communicate()
    out.show([*wrapped([result["content"][0]["text"]], out.width, ["< "]), []])
    if bool(result.get("isError")) == runs:
        raise McplockError(f"the demo's call {'did not run' if runs else 'was not held'}", "see the output above")


def _ask(guard: "subprocess.Popen[bytes]", *messages: JsonObject) -> JsonObject:
    """Send the messages, and give the result of the last."""
    assert guard.stdin and guard.stdout
    guard.stdin.write(b"".join(encode(message) + b"\n" for message in messages))
    replies = (reply for reply in map(json.loads, guard.stdout) if reply.get("id") == messages[-1]["id"])
    reply: JsonObject = as_object(next(replies, None))
    if result := as_object(reply.get("result")):
        return result
    raise McplockError("the demo's guard did not answer", "see its output above")
