"""pre-commit puts the environment that it made for a hook first on `PATH`. A server must not run in that."""

import os
from collections.abc import Mapping


def without_hook_environment(environ: Mapping[str, str]) -> Mapping[str, str]:
    """Take a hook's virtual environment out. The user's own, which a `system` hook runs in, stays."""
    own = environ.get("VIRTUAL_ENV")
    if not (environ.get("PRE_COMMIT") and own and _is_made_for_a_hook(own)):
        return environ
    folders = [folder for folder in environ.get("PATH", "").split(os.pathsep) if os.path.dirname(folder) != own]
    restored = {name: value for name, value in environ.items() if name != "VIRTUAL_ENV"}
    # pre-commit has overwritten the variable, but an activated environment is still on `PATH`.
    for above in filter(os.path.isabs, map(os.path.dirname, folders)):
        if os.path.isfile(os.path.join(above, "pyvenv.cfg")):
            restored.setdefault("VIRTUAL_ENV", above)
    return restored | {"PATH": os.pathsep.join(folders)}


def _is_made_for_a_hook(folder: str) -> bool:
    marks = (".install_state_v1", ".install_state_v2")
    return os.path.basename(folder).startswith("py_env-") or any(
        os.path.exists(os.path.join(folder, mark)) for mark in marks
    )
