"""The least that an MCP server can be: `server.py LISTING [SECONDS_TO_START]`. LISTING holds a JSON array of tools."""

import json
import sys
import time

time.sleep(float(sys.argv[2]) if sys.argv[2:] else 0)
with open(sys.argv[1], "rb") as file:
    listing = b'{"tools":' + file.read() + b"}"
out = sys.stdout.buffer

for line in sys.stdin.buffer:
    request = json.loads(line)
    method = request.get("method")
    if "id" not in request:
        continue
    if method == "initialize":
        greeting = {"capabilities": {"tools": {}}, "serverInfo": {"name": "bench", "version": "1"}}
        body = b'"result":' + json.dumps({**greeting, "protocolVersion": request["params"]["protocolVersion"]}).encode()
    elif method == "tools/list":
        body = b'"result":' + listing
    elif method == "tools/call":
        body = b'"result":{"content":[]}'
    else:
        body = b'"error":{"code":-32601,"message":"Method not found"}'
    out.write(b'{"jsonrpc":"2.0","id":%s,%s}\n' % (json.dumps(request["id"]).encode(), body))
    out.flush()
