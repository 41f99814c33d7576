"""One confined start on macOS: a profile for the system's `sandbox-exec`, and a port for the guard's proxy."""

import contextlib
import json
import os
import re
import socket
import sys
from collections.abc import Iterable, Sequence
from functools import partial

from mcplock.core.credentials import CREDENTIAL, NO_CREDENTIAL
from mcplock.core.grants import Host
from mcplock.sandbox.access import CLIENT_CONFIG, HIDDEN_IN_HOME, OBEYED, Access, is_within
from mcplock.sandbox.gateway import Gateway
from mcplock.sandbox.proxy import serve_proxy
from mcplock.sandbox.refusals import Refusals
from mcplock.sandbox.runtime import around
from mcplock.system.threads import start_thread

PROGRAM = "/usr/bin/sandbox-exec"
# No service that opens a URL, starts an app or holds the keychain, and no `kern.procargs`, which has others' variables.
_BASE = """\
(version 1)
(deny default)
(allow process-exec process-fork file-read-metadata ipc-posix-sem)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read (sysctl-name-regex #"^(hw|vm|machdep|net\\.routetable|sysctl)\\.")
  (sysctl-name-regex #"^kern\\.(os|argmax|hostname|max|ngroups|secure_kernel|usrstack|version|boottime|tcsm)"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow system-socket (socket-domain AF_UNIX))
(allow file-read* (literal "/") (subpath "/private/etc/ssl")
  (regex #"^/private/etc/(hosts|services|protocols|passwd|group)$"))
"""


def profile(access: Access, cwd: str, proxy_port: int) -> str:
    """Write the profile. Of two rules that match, the later one holds."""
    bounds, folders = access.bounds, (*access.screened, *access.writable)
    credentials = f"(require-all {_regex(CREDENTIAL)} (require-not {_regex(NO_CREDENTIAL)}))"
    # The project itself may lie in a client's folder.
    obeyed = f"^{re.escape(bounds.root)}(/.*)?({OBEYED})" if re.search(OBEYED, bounds.root) else OBEYED
    repository = f"(require-all {_regex('/HEAD$')} (require-not {_regex('/[.]git/')}))"
    screened = [credentials, *_subpaths(bounds.hidden), *([_regex(CLIENT_CONFIG)] if access.is_trial else [])]
    holding_home = [each for each in folders if is_within(bounds.home, [each])]
    others = [each for each in folders if each not in holding_home]
    above = {folder for path in bounds.protected for folder in _folders_above(path)}
    sockets = [*_subpaths(access.own), *_subpaths(access.sockets)]
    rules = [
        ("allow file-read-data", [f"(literal {_quoted(cwd)})"]),  # `getcwd` needs it.
        ("allow file-read*", _subpaths(holding_home)),
        ("allow file-write*", _subpaths(each for each in holding_home if each in access.writable)),
        ("deny file-read* file-write*", [_regex(f"^{re.escape(bounds.home)}{HIDDEN_IN_HOME}")]),
        ("allow file-read*", _subpaths(others)),
        ("allow file-write*", _subpaths(each for each in others if each in access.writable)),
        ("deny file-read* file-write*", screened),
        ("allow file-read* file-map-executable", _subpaths((*access.whole, *access.files))),
        ("allow file-write*", _subpaths(each for each in access.writable if each in (*access.whole, *access.files))),
        ("deny file-write*", [_regex(obeyed), repository, *_subpaths(bounds.protected)]),
        ("deny file-write-unlink file-write-create", [f"(literal {_quoted(each)})" for each in sorted(above)]),
        # Nothing here can look into a folder that is moved, so none may leave.
        *(("deny file-write-unlink", [f"(require-all {each} (vnode-type DIRECTORY))"]) for each in _subpaths(folders)),
        ("allow file-read* file-write* file-ioctl file-map-executable", _subpaths(access.own)),
        *(("allow network-bind", [f"(local unix-socket {each})"]) for each in _subpaths(access.own)),
        *(("allow network-outbound", [f"(remote unix-socket {each})"]) for each in sockets),
        ("allow network-outbound", [f'(remote ip "localhost:{proxy_port}")']),
    ]
    # A rule without a filter would hold for everything.
    return _BASE + "".join(f"({action} {' '.join(filters)})\n" for action, filters in rules if filters)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _subpaths(paths: Iterable[str]) -> list[str]:
    return [f"(subpath {_quoted(path)})" for path in paths]


def _regex(pattern: str) -> str:
    return f"(regex {_quoted(pattern)})"


def _folders_above(path: str) -> Iterable[str]:
    while (path := os.path.dirname(path)) != "/":
        yield path


class Engine:
    readable = os.devnull
    descriptors: tuple[int, ...] = ()

    def __init__(self, access: Access, refusals: Refusals, gateway: Gateway, cwd: str, code: Sequence[str]) -> None:
        """The system does not tell what it refused, so only the proxy's refusals are noted."""
        self._door = socket.create_server(("127.0.0.1", 0))
        self._refusals, self._gateway = refusals, gateway
        self.used: set[str] = set()
        self.proxy = Host(*self._door.getsockname())
        # Our own Python makes the probe, inside the profile.
        ours = around((sys.base_prefix, sys.prefix, os.path.dirname(__file__)), access.bounds)
        self.command = (PROGRAM, "-p", profile(access._replace(whole=(*access.whole, *ours)), cwd, self.proxy.port))

    def orders(self) -> tuple[()]:
        return ()

    def attend(self, link: socket.socket) -> bytes:
        self._refusals.is_on = True
        start_thread(self._accept)
        return b""

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while inner := self._door.accept()[0]:
                with contextlib.suppress(OSError):
                    self._gateway.serve(inner, partial(serve_proxy, self._gateway))

    def close(self) -> None:
        self._door.close()
