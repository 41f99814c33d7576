"""Who may talk to the station. This keeps web pages and other users out; it is not what approves a call."""

import hashlib
import secrets
import threading
from collections import deque
from collections.abc import Callable

_MOST_TABS = 100


class Access:
    """A link works once, and buys one tab a token. A fresh link is then announced, as the way back in."""

    def __init__(self, port: int, announce: Callable[[str], None]) -> None:
        # Passkeys refuse an IP address. Browsers leave the default port out.
        self.host = "localhost" if port == 80 else f"localhost:{port}"
        self.origin = f"http://{self.host}"
        self._announce = announce
        self._code = secrets.token_urlsafe(24)
        self._tokens: deque[bytes] = deque(maxlen=_MOST_TABS)
        self._lock = threading.Lock()

    @property
    def link(self) -> str:
        """Builds the page's link. A fragment is never sent to a server, or logged by one."""
        return f"{self.origin}/#{self._code}"

    def trade(self, code: str) -> str | None:
        with self._lock:
            if _digest(code) != _digest(self._code):
                return None
            self._code, token = secrets.token_urlsafe(24), secrets.token_urlsafe(32)
            self._tokens.append(_digest(token))
            self._announce(self.link)
        return token

    def admits(self, token: str) -> bool:
        return _digest(token) in self._tokens


def _digest(secret: str) -> bytes:
    """Digests are compared, so that the time taken tells nothing about the secret."""
    return hashlib.sha256(secret.encode(errors="replace")).digest()
