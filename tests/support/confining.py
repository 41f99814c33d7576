"""A project whose server `notes` tries what a test tells it, and the things that a test makes for it to try."""

import contextlib
import json
import shutil
import socket
import sys
import threading
from pathlib import Path

from support.client import Client
from support.world import BIN, on_machine

TRYING = str(Path(__file__).with_name("trying.py"))
# Those calls that Docker's default profile refuses a container without capabilities, and that a sandbox might want.
_NOT_IN_DOCKER = """
    unshare setns mount umount2 pivot_root chroot bpf keyctl add_key request_key userfaultfd perf_event_open pidfd_getfd
    kcmp process_madvise open_by_handle_at fanotify_init io_uring_setup open_tree fsopen
"""
DOCKER = {"refused": {"clone3": "ENOSYS", **dict.fromkeys(_NOT_IN_DOCKER.split(), "EPERM")}}


def entry(*at_start, **more):
    return {"command": sys.executable, "args": ["-S", TRYING, *at_start], **more}


def table(server="notes", **grants):
    lists = (f"{kind} = {json.dumps(list(map(str, entries)))}\n" for kind, entries in grants.items())
    return f"[servers.{server}.sandbox]\n{''.join(lists)}"


def as_user(user):
    """What starts a command as root, or as a user without any capability, whoever runs the tests."""
    return [shutil.which("unshare"), "--map-root-user" if user == "root" else "--map-user=1000"]


class Trying(Client):
    """A session with `notes` through its guard."""

    def __init__(self, world, *flags, before=(), names=None, machine=None, **options):
        own = world.entries["notes"]
        guard = [str(BIN / "mcplock"), "guard", "notes", "--config", ".mcp.json", *flags]
        machine = on_machine(**machine or {}, names=names or {})
        env = own.get("env", {}) | options.pop("env", {})
        super().__init__(world, [*before, *machine, *guard, "--", own["command"], *own["args"]], env=env, **options)

    def tries(self, code):
        reply = self.call("try", code=code)
        assert "result" in reply, (reply, self.stderr)
        return json.loads(reply["result"]["content"][0]["text"])


def confined(world, *, session=None, **grants):
    """Declare, pin and start the server with these grants."""
    if "notes" not in world.entries:
        world.configure("notes", entry())
    world.settings(table(**grants))
    world.pin("--allow-widening")
    return Trying(world, **session or {}).greet()


class Door:
    """Listens, keeps the first bytes of each connection, and answers with `reply`."""

    def __init__(self, address="127.0.0.1", reply=lambda connection, heard: connection.sendall(b"welcome")):
        is_path = isinstance(address, Path) or address.startswith("\0")
        family = socket.AF_UNIX if is_path else socket.AF_INET6 if ":" in address else socket.AF_INET
        self.socket = socket.create_server(str(address) if is_path else (address, 0), family=family, backlog=1024)
        self.port = None if is_path else self.socket.getsockname()[1]
        self.visits, self._reply = [], reply
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while connection := self.socket.accept()[0]:
                self.visits.append(heard := bytearray())
                threading.Thread(target=self._serve, args=(connection, heard), daemon=True).start()

    def _serve(self, connection, heard):
        with connection, contextlib.suppress(OSError):
            heard += connection.recv(65536)
            self._reply(connection, heard)

    def close(self):
        with self.socket, contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)


def visit(host, port):
    return f"s = socket.create_connection(({host!r}, {port})); s.send(b'hello'); result = s.recv(99).decode()"
