"""Where the user's own files live. `MCPLOCK_HOME` moves all of them."""

import os
from pathlib import Path


def _relocated() -> Path | None:
    home = os.environ.get("MCPLOCK_HOME")
    return Path(os.path.abspath(os.path.expanduser(home))) if home else None


def _platform_folder(kind: str) -> Path:
    import platformdirs

    return Path(getattr(platformdirs, f"user_{kind}_dir")("mcplock", appauthor=False))


def settings_folder() -> Path:
    return _relocated() or _platform_folder("config")


def state_folder() -> Path:
    return home / "state" if (home := _relocated()) else _platform_folder("state")


def cache_folder() -> Path:
    return home / "cache" if (home := _relocated()) else _platform_folder("cache")


def revocations_file() -> Path:
    """Not under an XDG folder: many clients hide those variables from a guard, which must never miss this file."""
    return (home / "state" if (home := _relocated()) else Path.home() / ".mcplock") / "revoked.json"
