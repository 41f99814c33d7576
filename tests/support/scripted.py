"""The one scriptable MCP server: `scripted.py SCRIPT [http]`. Standard library only, so that it starts at once.

SCRIPT is a JSON file, read again for every message; what arrives is appended to SCRIPT.log. Its keys:

era                     legacy (default), modern or dual
tools, prompts, templates, instructions, capabilities
skills, resources       the entries of skills/list, one a page; a URI: the contents that resources/read gives
listed, extensions      the items of resources/list and of a directory; the names of further extensions
pages, cursors          several pages of tools; cursors is empty, same or endless
page_count              so many pages, of one tool each
by_client, by_variable  other tools for a client's name, or for the value of $FLAVOUR
raw                     method: the text of its result; raw_file: the same, from a file. @ID@ is the request's id
errors, hold            method: an error code; methods that wait until they are taken off the list
in_turn                 the results of tools/list, or error codes, one after another
send_before, ask_before method: a message to send before its reply; a request to have answered first
run_before              method: Python to run just before its reply
notify_before           methods before whose reply list_changed is sent
after                   method: keys that replace the script's once that method has been answered
integer_ids             requests with any other id get no reply
announce                raise it to send list_changed
start                   what to do on starting: see `misbehave`; also raw (log each line as it came), and deaf_after
                        (methods after which it reads no more, until they are taken off the list)
"""

import functools
import json
import os
import signal
import sys
import threading
import time

VERSION = "io.modelcontextprotocol/protocolVersion"
SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
SKILLS = "io.modelcontextprotocol/skills"
LIST_CHANGED = "notifications/tools/list_changed"
LOGGING = threading.Lock()  # Appending is not atomic on Windows.
STUBBORN = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); print(flush=True); time.sleep(120)"
parsed = functools.lru_cache(1)(json.loads)  # The script is read fifty times a second, and may be large.


class Server:
    def __init__(self, path):
        self.path = path
        self.overrides = {}
        self.client = None
        self.unasked = None
        self.subscriptions = {}
        self.answers = {}
        self.turn = 0
        self.log({"started": os.getpid()})
        threading.Thread(target=self.watch, args=(self.script.get("announce", 0),), daemon=True).start()

    @property
    def script(self):
        while True:
            try:
                with open(self.path, "rb", 0) as file:
                    return {**parsed(file.read()), **self.overrides}
            except PermissionError:  # On Windows, while it is being replaced.
                time.sleep(0.01)

    def log(self, record):
        with LOGGING, open(self.path + ".log", "ab", 0) as file:
            file.write(json.dumps(record).encode() + b"\n")

    def watch(self, announced):
        while True:
            time.sleep(0.02)
            if (now := self.script.get("announce", 0)) != announced:
                announced = now
                self.announce()

    def announce(self):
        if self.unasked:
            self.unasked({"jsonrpc": "2.0", "method": LIST_CHANGED})
        for key, send in list(self.subscriptions.items()):
            send({"jsonrpc": "2.0", "method": LIST_CHANGED, "params": {"_meta": {SUBSCRIPTION: key}}})
        self.log({"announced": True})

    def handle(self, message, send, unasked):
        """`send` takes a message, or text to write as it is. `unasked` reaches a legacy client at any time."""
        method, params, script = message.get("method"), message.get("params") or {}, self.script
        if method is None:
            self.answers[message["id"]] = message
            for item in message.get("result", {}).get("send", ()):  # A way to speak while the gate holds calls.
                send(item)
            self.log({"forged": True})
        if method is None or "id" not in message:
            return
        if script.get("integer_ids") and not (type(message["id"]) is int and message["id"] < 2**31):
            return
        if method in self.script.get("hold", ()):
            self.log({"held": method})
        while method in self.script.get("hold", ()):
            time.sleep(0.02)
        script = self.script
        meta = params.get("_meta", {})
        modern, era = VERSION in meta, script.get("era", "legacy")
        self.client = (params.get("clientInfo") or meta.get("io.modelcontextprotocol/clientInfo") or {}).get(
            "name", self.client
        )

        def reply(**body):
            send({"jsonrpc": "2.0", "id": message["id"], **body})

        exec(script.get("run_before", {}).get(method, ""))
        if method in script.get("notify_before", ()):
            self.announce() if modern or self.unasked is send else send({"jsonrpc": "2.0", "method": LIST_CHANGED})
        if method in script.get("send_before", {}):
            send(script["send_before"][method])
        if method in script.get("ask_before", {}):
            send({"jsonrpc": "2.0", "id": "asked", "method": script["ask_before"][method]})
            while "asked" not in self.answers:
                time.sleep(0.01)
        self.overrides.update(script.get("after", {}).get(method, {}))
        if method in script.get("errors", {}):
            reply(error={"code": script["errors"][method], "message": script.get("error_text", "SERVER-PROSE")})
        elif method == "tools/list" and "in_turn" in script:
            answer, self.turn = script["in_turn"][self.turn], self.turn + 1
            reply(**{"error": {"code": answer, "message": "No"}} if isinstance(answer, int) else {"result": answer})
        elif era == "modern" and not modern:
            reply(error={"code": -32022, "message": "Unsupported", "data": {"supported": ["2026-07-28"]}})
        elif era == "legacy" and modern:
            reply(error={"code": -32601, "message": "Unknown"})
        elif method in script.get("raw", {}) or method in script.get("raw_file", {}):
            text = script.get("raw", {}).get(method)
            if text is None:
                with open(script["raw_file"][method]) as file:
                    text = file.read()
            text = text.replace("@ID@", str(message["id"]))
            send(f'{{"jsonrpc":"2.0","id":{json.dumps(message["id"])},"result":{text}}}')
        elif method == "subscriptions/listen":
            self.subscriptions[message["id"]] = send
            acknowledged = {"_meta": {SUBSCRIPTION: message["id"]}, "notifications": params["notifications"]}
            send({"jsonrpc": "2.0", "method": "notifications/subscriptions/acknowledged", "params": acknowledged})
            self.log({"subscribed": True})
        elif (result := self.result(method, params, script, message, send)) is None:
            reply(error={"code": -32601, "message": "Unknown"})
        else:
            if method == "initialize":
                self.unasked = unasked
            reply(
                result={**result, **({"resultType": "complete", "ttlMs": 0, "cacheScope": "private"} if modern else {})}
            )

    def result(self, method, params, script, message, send):
        if method in ("initialize", "server/discover"):
            offered = {"tools": {"listChanged": True}}
            offered |= {name: {} for name, key in (("prompts", "prompts"), ("resources", "templates")) if key in script}
            if names := [*script.get("extensions", ()), *([SKILLS] if "skills" in script else [])]:
                offered["extensions"] = {name: {} for name in names}
            greeting = {
                "capabilities": script.get("capabilities", offered),
                "serverInfo": {"name": "scripted", "version": "1"},
            }
            if script.get("instructions") is not None:
                greeting["instructions"] = script["instructions"]
            if method == "initialize":
                return {**greeting, "protocolVersion": script.get("version", params["protocolVersion"])}
            return {**greeting, "supportedVersions": ["2026-07-28"]}
        if method == "tools/list":
            return self.page(script, params.get("cursor"))
        if method == "prompts/list" and "prompts" in script:
            return {"prompts": script["prompts"]}
        if method == "resources/templates/list" and "templates" in script:
            return {"resourceTemplates": script["templates"]}
        if method == "skills/list" and "skills" in script:
            number = int(params.get("cursor", 0))
            more = {"nextCursor": str(number + 1)} if script["skills"][number + 1 :] else {}
            return {"skills": script["skills"][number : number + 1], **more}
        if method == "resources/read" and params.get("uri") in script.get("resources", ()):
            return {"contents": script["resources"][params["uri"]]}
        if method in ("resources/list", "resources/directory/read") and "listed" in script:
            return {"resources": script["listed"]}
        if method == "tools/call":
            return self.call(params.get("arguments", {}), message, send)
        return (
            {"echo": params}
            if method in ("ping", "prompts/get", "vendor/unknown", "resources/read", "tasks/get")
            else None
        )

    def page(self, script, cursor):
        tools = script.get("by_client", {}).get(self.client, script.get("tools", []))
        tools = script.get("by_variable", {}).get(os.environ.get("FLAVOUR"), tools)
        pages, style = script.get("pages") or [tools], script.get("cursors")
        if style == "same":
            return {"tools": pages[0], "nextCursor": ""}
        number = 0 if cursor is None else int(cursor or 1)
        if "page_count" in script:
            more = {"nextCursor": str(number + 1)} if number + 1 < script["page_count"] else {}
            return {"tools": [{"name": str(number)}], **more}
        if style == "endless":
            return {"tools": [], "nextCursor": str(number + 1)}
        following = "" if style == "empty" and number == 0 else str(number + 1)
        return {"tools": pages[number], **({"nextCursor": following} if number + 1 < len(pages) else {})}

    def call(self, arguments, message, send):
        """A tool does what its arguments say."""
        if "die" in arguments:
            os._exit(arguments["die"])
        if "instead" in arguments:
            send(arguments["instead"].replace("@ID@", json.dumps(message["id"])))
            threading.Event().wait()
        if "run" in arguments:
            exec(arguments["run"])
        for item in arguments.get("send", ()):
            send(item)
        while "await" in arguments and arguments["await"] not in self.answers:
            time.sleep(0.01)
        text = (
            "x" * arguments["size"]
            if "size" in arguments
            else json.dumps(self.answers.get(arguments.get("await"), "done"))
        )
        return {"content": [{"type": "text", "text": text}], **arguments.get("result", {})}


def misbehave(server, start):
    out = sys.stdout.buffer
    if "run" in start:
        exec(start["run"])
    if "environment" in start:
        server.log({"environment": dict(os.environ), "cwd": os.getcwd(), "argv": sys.argv[2:]})
    if "child" in start:
        import subprocess

        child = subprocess.Popen(
            [sys.executable, "-c", STUBBORN], stdout=subprocess.PIPE, start_new_session=start["child"] == "detached"
        )
        child.stdout.readline()
        server.log({"started": child.pid})
    if start.get("stubborn"):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    sys.stderr.write(start.get("stderr", ""))
    sys.stderr.flush()
    out.write(start.get("stdout", "").encode())
    out.flush()
    while "flood" in start:
        out.write(start["flood"].encode() * 65536)
    if "exit" in start:
        os._exit(start["exit"])


def serve_stdio(server):
    start, writing = server.script.get("start", {}), threading.Lock()
    misbehave(server, start)

    def send(message):
        with writing:
            text = message if isinstance(message, str) else json.dumps(message)
            sys.stdout.buffer.write(text.encode(errors="surrogateescape") + b"\n")
            sys.stdout.buffer.flush()

    for line in sys.stdin.buffer:
        message = json.loads(line)
        server.log({"received": message, **({"raw": line.decode()} if start.get("raw") else {})})
        while message.get("method") in ((start.get("deaf_after") and server.script["start"]["deaf_after"]) or ()):
            time.sleep(0.02)
        threading.Thread(target=server.handle, args=(message, send, send), daemon=True).start()
    while start.get("stubborn"):
        time.sleep(1)
    os._exit(start.get("exit_at_end", 0))  # At once, like an SDK server: a reply that is still due is lost.


if __name__ == "__main__":
    if sys.argv[2:3] == ["http"]:
        from scripted_http import serve_http

        serve_http(Server(sys.argv[1]))
    else:
        serve_stdio(Server(sys.argv[1]))
