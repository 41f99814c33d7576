"""Runs a command as on another machine: `on_machine.py SETTINGS COMMAND...`, where SETTINGS is JSON.

refused  system calls that fail, each with its error's name, or none if it only does nothing. This is a real
         seccomp filter, which children inherit
abi      mcplock asks only for the rights of this Landlock version
names    what mcplock's look-ups find. No other name is found, and none is asked for outside

With `abi` or `names`, the command must be mcplock.
"""

import ctypes
import errno
import json
import os
import socket
import sys

from mcplock.sandbox.linux import kernel

settings, command = json.loads(sys.argv[1]), sys.argv[2:]
if refused := settings.get("refused"):
    rules = [kernel.Rule(name, kernel.failing(getattr(errno, error, 0))) for name, error in refused.items()]
    code = ctypes.create_string_buffer(kernel.compiled(kernel.ALLOW, rules))
    header, long, libc = (ctypes.c_uint64 * 2)(len(code) // 8, ctypes.addressof(code)), ctypes.c_long, ctypes.CDLL(None)
    assert libc.prctl(38, long(1), long(0), long(0), long(0)) == libc.prctl(22, long(2), header) == 0
if not settings.keys() & {"abi", "names"}:
    os.execvp(command[0], command)

if abi := settings.get("abi"):
    newest = kernel.landlock_abi()
    kernel.landlock_abi = lambda: min(abi, newest)
look_up = socket.getaddrinfo


def from_table(name, port, *more, **options):
    options["flags"] = socket.AI_NUMERICHOST
    addresses = settings.get("names", {}).get(name, [name])
    return [found for address in addresses for found in look_up(address, port, *more[:3], **options)]


socket.getaddrinfo = from_table
sys.argv = command
__import__("mcplock.cli.main").cli.main.main()
