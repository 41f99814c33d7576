"""A bare MCP client on a process's pipes, which keeps all that it was sent."""

import itertools
import json
import subprocess
import threading

from support.world import BIN, eventually

MODERN = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {"roots": {}},
    "io.modelcontextprotocol/clientInfo": {"name": "bare", "version": "1"},
}
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {"roots": {}}, "clientInfo": {"name": "bare", "version": "1"}}
GATE_SHUT, NOT_LISTED, NO_REPLY = -31001, -31002, -31003


class Client:
    def __init__(self, world, argv, era="legacy", identity=None, **options):
        """`identity` is the name and the capabilities to give in place of our own."""
        self.era = era
        name, capabilities = identity or ("bare", {"roots": {}})
        self._hello = HELLO | {"capabilities": capabilities, "clientInfo": {"name": name, "version": "1"}}
        self._meta = dict(zip(MODERN, ("2026-07-28", capabilities, self._hello["clientInfo"]), strict=True))
        self.lines, self.messages = [], []
        self._ids = itertools.count(1)
        self._stderr = world.folder / f"stderr-{len(world.processes)}.txt"
        with self._stderr.open("wb") as stderr:
            self.process = world.spawn(argv, stdin=subprocess.PIPE, stderr=stderr, **options)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        world.readers.append(self._reader)

    @classmethod
    def guarding(cls, world, server, *flags, era="legacy", name="notes", **options):
        target = ["--url", server.url] if server.url else ["--", server.entry["command"], *server.entry["args"]]
        return cls(world, [str(BIN / "mcplock"), "guard", name, *map(str, flags), *target], era, **options)

    def _read(self):
        for line in self.process.stdout:
            self.lines.append(line)
            self.messages.append(json.loads(line))

    @property
    def stderr(self):
        return self._stderr.read_text()

    @property
    def everything(self):
        return b"".join(self.lines).decode()

    def send(self, message):
        self.process.stdin.write((message if isinstance(message, bytes) else json.dumps(message).encode()) + b"\n")
        self.process.stdin.flush()

    def request(self, method, **params):
        params |= {"_meta": {**self._meta, **params.get("_meta", {})}} if self.era == "modern" else {}
        return {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}

    def begin(self, method, **params):
        self.send(request := self.request(method, **params))
        return request["id"]

    def replies(self, request_id):
        return [m for m in self.messages if isinstance(m, dict) and "method" not in m and m.get("id") == request_id]

    def reply(self, request_id, seconds=20):
        return eventually(lambda: self.replies(request_id), seconds)[0]

    def ask(self, method, **params):
        return self.reply(self.begin(method, **params))

    def notify(self, method, **params):
        self.send({"jsonrpc": "2.0", "method": method, "params": params})

    def heard(self, method):
        return [m for m in self.messages if isinstance(m, dict) and m.get("method") == method]

    def greet(self):
        if self.era == "modern":
            self.greeting = self.ask("server/discover")
        else:
            self.greeting = self.ask("initialize", **self._hello)
            self.notify("notifications/initialized")
        return self

    def listen(self):
        if self.era == "modern":
            self.begin("subscriptions/listen", notifications={"toolsListChanged": True})
            eventually(lambda: self.heard("notifications/subscriptions/acknowledged"))
        return self

    def tools(self):
        return self.ask("tools/list")["result"]["tools"]

    def call(self, name="read_note", **arguments):
        return self.ask("tools/call", name=name, arguments=arguments)

    def close(self):
        self.process.stdin.close()
        status = self.process.wait(30)
        self._reader.join(10)
        return status


def code_of(reply):
    return reply.get("error", {}).get("code")
