"""The floor for `verify`: start the servers in .mcp.json together, list their tools, and check nothing."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "bare", "version": "1"},
}


class Session:
    def __init__(self, argv, **options):
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, **options)
        self.ask("initialize", HELLO)
        self.send(b'{"jsonrpc":"2.0","method":"notifications/initialized"}\n')

    def send(self, line):
        self.process.stdin.write(line)
        self.process.stdin.flush()

    def ask(self, method, params):
        self.send(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode() + b"\n")
        while "method" in (reply := json.loads(self.process.stdout.readline())):
            pass
        return reply["result"]


def tools_of(entry):
    session = Session([entry["command"], *entry.get("args", ())])
    tools = session.ask("tools/list", {})["tools"]
    session.process.kill()
    session.process.wait()
    return tools


if __name__ == "__main__":
    with open(".mcp.json") as file:
        entries = json.load(file)["mcpServers"].values()
    with ThreadPoolExecutor(len(entries)) as pool:
        assert all(pool.map(tools_of, entries))
