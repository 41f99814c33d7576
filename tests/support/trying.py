"""A server that tries things: `trying.py [STATEMENTS...]`. Standard library only.

Its tool `try` runs the statements in the argument `code`, and answers with "done", with the variable `result` if they
set it, or with the name of the error. The statements on its command line, or in a JSON file there, are tried as it
starts, and their outcomes are the tool's description.
"""

import ctypes
import errno
import json
import os
import sys
from pathlib import Path

MODULES = ("fcntl", "resource", "signal", "socket", "subprocess", "threading", "time", "urllib.request")


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "failed")
    return result


names = {"os": os, "sys": sys, "ctypes": ctypes, "checked": checked, "libc": ctypes.CDLL(None, use_errno=True)}


def outcome(code):
    names.update({each.partition(".")[0]: __import__(each) for each in MODULES if each in code}, result="done")
    try:
        exec(code, names)
    except Exception as fault:
        fault = getattr(fault, "reason", fault)
        return errno.errorcode.get(getattr(fault, "errno", None), type(fault).__name__)
    return names["result"]


at_start = [
    code for word in sys.argv[1:] for code in (json.loads(Path(word).read_text()) if word.endswith(".json") else [word])
]
tool = {"name": "try", "description": json.dumps(list(map(outcome, at_start))), "inputSchema": {"type": "object"}}
answers = {
    "initialize": lambda params: {
        "protocolVersion": params["protocolVersion"],
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "trying", "version": "1"},
    },
    "tools/list": lambda params: {"tools": [tool]},
    "tools/call": lambda params: {
        "content": [{"type": "text", "text": json.dumps(outcome(params["arguments"]["code"]))}]
    },
}
for message in map(json.loads, sys.stdin):
    if "id" in message and "method" in message:
        answer = answers.get(message["method"])
        reply = {"result": answer(message.get("params"))} if answer else {"error": {"code": -32601, "message": "No"}}
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
