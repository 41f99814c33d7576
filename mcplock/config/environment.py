"""What a server inherits when we start it: what launchers need, not every secret in CI."""

import contextlib
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from mcplock.core.allowances import PINNED_ZONE
from mcplock.core.errors import McplockError
from mcplock.core.launch import Launch
from mcplock.core.masking import is_secret_name
from mcplock.system import native

_NEEDED = r"""(?ix)
    PATH | HOME | USER | LOGNAME | SHELL | TERM | LANG | LANGUAGE | LC_\w+ | TMPDIR | TEMP | TMP | XDG_\w+
    | (HTTPS?|ALL|NO|FTP)_PROXY
    | (NIX_)?SSL_CERT_(FILE|DIR) | (REQUESTS|CURL|AWS)_CA_BUNDLE | NODE_EXTRA_CA_CERTS | NODE_USE_\w+ | GIT_SSL_CAINFO
    | (PIP|PIPX|UV|NPM_CONFIG|PNPM|YARN|BUN|DENO|COREPACK|NVM|VOLTA|FNM|PYENV|ASDF|MISE|CONDA|DOTNET|NUGET)_\w+
    | VIRTUAL_ENV | (JAVA|CARGO|RUSTUP|GEM)_HOME | GO(PATH|ROOT|PROXY|MODCACHE|CACHE|FLAGS)
    | DOCKER_(HOST|CONTEXT|CONFIG|CERT_PATH|TLS|TLS_VERIFY|API_VERSION|DEFAULT_PLATFORM) | CONTAINER_HOST
    | DO_NOT_TRACK | NO_UPDATE_NOTIFIER
    | (LOCAL)?APPDATA | COMSPEC | HOME(DRIVE|PATH) | PATHEXT | PROCESSOR_ARCHITECTURE | PROGRAM(DATA|FILES.*)
    | SYSTEM(DRIVE|ROOT) | USER(NAME|PROFILE) | WINDIR
    """
# The same on every machine, so that a lock written on a laptop verifies in CI.
_SEED = "PYTHONHASHSEED"
_FIXED = {"TZ": PINNED_ZONE, _SEED: "0"}


def child_environment(
    environ: Mapping[str, str], passed: Iterable[str], own: Mapping[str, str | None]
) -> dict[str, str]:
    """Build a server's environment: what launchers need, the `passed` variables, and its `own`, where None unsets."""
    needed = {
        name: value for name, value in environ.items() if re.fullmatch(_NEEDED, name) and not is_secret_name(name)
    }
    handed_on = [(name, environ[name]) for name in passed if name in environ]
    merged = native.variables([*needed.items(), *_FIXED.items(), *handed_on, *own.items()])
    return {name: value for name, value in merged.items() if value is not None}


def guarded_environment(
    environ: Mapping[str, str], launches: Sequence[Launch], passed: Callable[[], Collection[str]]
) -> dict[str, str]:
    """The client's, with the hash seed that `pin` gave: the order of a Python set can show in a schema."""
    chosen = any(_SEED in launch.env for launch in launches)
    if _SEED in environ and not chosen:
        with contextlib.suppress(McplockError):  # The guard reports settings that it cannot read.
            chosen = not launches or any(_may_pass_seed(launch) for launch in launches) or _SEED in passed()
    return dict(environ) if chosen else {**environ, _SEED: _FIXED[_SEED]}


def _may_pass_seed(launch: Launch) -> bool:
    return launch.env_file is not None or _SEED in launch.forwarded
