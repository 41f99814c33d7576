"""Variables that a declaration sets for its server, and that would also act on the guard in front of it.

They reach the guard under another name, and the guard gives them to the server under their own.
"""

import re
from collections.abc import Mapping
from typing import TypeVar

from mcplock.system.folders import FOLDER_VARIABLES

PREFIX = "MCPLOCK_SERVER_"

T = TypeVar("T")

_ACTS_ON_GUARD = (
    r"PYTHON(?!(?:UNBUFFERED|IOENCODING|UTF8|DONTWRITEBYTECODE|HASHSEED)$)\w+|(?:LD|DYLD)_(?:\w+_PATH|PRELOAD|AUDIT"
    r"|INSERT_LIBRARIES)|MCPLOCK_(?:CACHE_MIB|DEBUG)|CLAUDE_PROJECT_DIR|PATH"
)
# These act on a launcher that starts the guard.
_ACTS_ON_LAUNCHER = r"(?:UV|PIP|PIPX|GIT)_\w+"

# How a remote server is reached. Some clients hand a local program none of these unless they are asked to.
NETWORK_VARIABLES = (
    *(name for kind in ("HTTPS", "HTTP", "ALL", "NO") for name in (f"{kind}_PROXY", f"{kind.lower()}_proxy")),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE"),
)


def carried_name(name: str, *, launcher: bool = False) -> str:
    """The name under which a variable passes the guard. Windows ignores the case of a name."""
    acts = name.upper() in FOLDER_VARIABLES or re.fullmatch(_ACTS_ON_GUARD, name.upper())
    return PREFIX + name if acts or (launcher and re.fullmatch(_ACTS_ON_LAUNCHER, name.upper())) else name


def own_name(name: str) -> str:
    rest = name.removeprefix(PREFIX)
    return rest if rest != name and carried_name(rest, launcher=True) == name else name


def carried(env: Mapping[str, T]) -> dict[str, T]:
    """Rename the variables that would act on the guard. A null, which unsets a variable, cannot be carried."""
    return {name if value is None else carried_name(name): value for name, value in env.items()}


def restored(env: Mapping[str, T]) -> dict[str, T]:
    """Give variables their own names back. A carried value wins over one under the variable's own name."""
    own = {own_name(name): value for name, value in env.items()}
    return own | {own_name(name): value for name, value in env.items() if own_name(name) != name}
