"""Keeps what a confined server was refused, without what any runtime tries and does without."""

import os
import re
import threading
from collections.abc import Callable, Collection
from typing import Literal

from mcplock.core.credentials import is_credential
from mcplock.core.grants import Refusal
from mcplock.sandbox.access import Access, is_within

MOST_REFUSALS = 200
_LONGEST_TARGET = 300
_ORDINARY = (
    r"^/(proc|sys)(/|$)(?!\d+/(environ|mem|cmdline)$)|^/dev(/(tty|shm|dri|bus|snd|input|log|nvidia|video)|$)"
    r"|^/run/(udev|dbus|nscd|systemd|avahi-daemon|mount|user/\d+/(bus|dconf))|^/var/cache/fontconfig|/\.uuid$"
    r"|/(__pycache__|\.?fonts|\.?fontconfig|\.pki|mesa_shader_cache\w*|dconf|gtk-[\d.]+|glib-2\.0|vulkan|pulse)(/|$)"
    r"|/(openssl\.cnf|mcplock-[0-9a-f]{10})$"
    r"|/(package\.json|pyvenv\.cfg|user-dirs\.dirs|mimeapps\.list|\.drirc|\.local/share/(mime|applications|pki)(/.*)?)$"
)
# Chromium asks these by itself, whatever page it shows.
_BROWSERS_OWN = r"(update|optimizationguide-pa|content-autofill|safebrowsing)\.googleapis\.com|clients2\.google\.com"
# Any program makes these in its home, and finds the user's there too.
_IN_EVERY_HOME = r"(/\.cache|/\.config|/\.local(/share|/state)?|/\.npm(/.*)?)?"


class Refusals:
    def __init__(self, access: Access, home: str, searched: Collection[str], report: Callable[[Refusal], None]) -> None:
        """`report` hears of each refusal once, and of no more than `MOST_REFUSALS`.

        `home` is the server's own. `searched` are the folders that a runtime lists in search of modules.
        """
        self._access, self._home, self._searched, self._report = access, home, searched, report
        self._seen: set[Refusal] = set()
        self._lock = threading.Lock()
        # What is refused before the server's own code runs is the probe.
        self.is_on = False

    def add(self, refusal: Refusal) -> None:
        refusal = refusal._replace(target=os.fsencode(refusal.target).decode(errors="replace")[:_LONGEST_TARGET])
        if refusal.kind == "hosts" and re.fullmatch(_BROWSERS_OWN, refusal.target):
            return
        # A flood must not push out what matters most.
        most = MOST_REFUSALS if is_credential(f"/{refusal.target}") else MOST_REFUSALS // 2
        with self._lock:
            if not self.is_on or refusal in self._seen or len(self._seen) >= most:
                return
            self._seen.add(refusal)
        self._report(refusal)

    def add_path(self, kind: Literal["read", "write", "sockets", "listen"], path: str) -> None:
        bounds = self._access.bounds
        if re.search(_ORDINARY, path) or (kind == "read" and path in self._searched):
            return
        why = ""
        if is_within(path, bounds.hidden):
            why = "which no grant reaches"
        elif kind == "write" and bounds.is_protected(path):
            why = "which no grant lets it write"
        self.add(Refusal(kind, re.sub(r"^/proc/\d+/", "/proc/PID/", bounds.shown(path)), why))

    def add_absent(self, kind: Literal["read", "write"], path: str) -> None:
        """Note a file that its own home lacks, if it would have found one in the user's or it is a credential."""
        below = path[len(self._home) :]
        if is_within(path, [self._home]) and not re.fullmatch(_IN_EVERY_HOME, below):
            users = self._access.bounds.home.rstrip("/") + below
            is_sought = self._access.is_trial and kind == "read" and "/.ssh/" in users
            if is_sought or os.path.lexists(users):
                self.add_path(kind, users)
