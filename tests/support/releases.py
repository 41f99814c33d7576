"""A project whose server `notes` is the npm package `srv`, which depends on `dep`."""

import json
import shutil

from support.client import Client
from support.npm_registry import STARTS_FILE


class NpmProject:
    def __init__(self, world, registry):
        self.world, self.registry = world, registry
        self._starts = world.folder / "starts.jsonl"
        self.folder = world.root / "mcp-tools.d/notes"
        self.installs = world.state / "state/installs"
        registry.publish("dep", "1.0.0")
        self.publish("1.0.0")
        self.configure("srv")

    def publish(self, version, **more):
        self.registry.publish_server("srv", version, **{"dependencies": {"dep": "^1.0.0"}, **more})

    def entry(self, spec, *args):
        return {"command": "npx", "args": ["-y", spec, *args], "env": {STARTS_FILE: str(self._starts)}}

    def configure(self, spec, *args, name="notes"):
        self.world.configure(name, self.entry(spec, *args))

    @property
    def release(self):
        return self.world.pinned["notes"].get("release")

    @property
    def committed(self):
        paths = [self.world.lock, *(self.world.root / "mcp-tools.d").rglob("*")]
        return {str(path.relative_to(self.world.root)): path.read_bytes() for path in paths if path.is_file()}

    @property
    def starts(self):
        return [json.loads(line) for line in self._starts.read_text().splitlines()] if self._starts.exists() else []

    def forget_starts(self):
        self._starts.unlink(missing_ok=True)

    def on_fresh_machine(self):
        shutil.rmtree(self.world.state, ignore_errors=True)
        self.registry.clear_cache()
        self.registry.requests.clear()
        self.forget_starts()

    def client(self, *flags, **options):
        """Starts the entry as it is in the config, with further flags for its guard."""
        entry = json.loads((self.world.root / ".mcp.json").read_text())["mcpServers"]["notes"]
        args = [*entry["args"][:2], *flags, *entry["args"][2:]]
        return Client(self.world, [entry["command"], *args], env=entry["env"], **options)


def connect(world, root=None, name="notes", **env):
    """As a client starts the server, wrapped or not."""
    root = root or world.root
    entry = json.loads((root / ".mcp.json").read_text())["mcpServers"][name]
    return Client(world, [entry["command"], *entry["args"]], env=entry.get("env", {}) | env, cwd=root)


def session(world, root=None, env=None, name="notes", **arguments):
    """One call, in a session of its own."""
    client = connect(world, root, name, **env or {}).greet()
    facts = whoami(client, **arguments)
    assert client.close() == 0, client.stderr
    return facts


def whoami(client, **arguments):
    return json.loads(client.ask("tools/call", name="whoami", arguments=arguments)["result"]["content"][0]["text"])


def versions(facts):
    return facts["version"], facts["dependencies"]["dep"]
