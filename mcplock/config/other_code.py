"""Which variables bring code of their own into a locked release, or into the guard."""

import os
import re

from mcplock.system.folders import POLICY_VARIABLE

_PRELOADS = ("LD_PRELOAD", "LD_AUDIT", "DYLD_INSERT_LIBRARIES")
_SEARCH_PATHS = {"npm": ("NODE_PATH",), "pypi": ("PYTHONPATH", "PYTHONHOME", "PYTHONPLATLIBDIR", "PYTHONPYCACHEPREFIX")}
_NODE_LOADS = r"(?<!\S)(?:-r|--(?:require|import|(?:experimental[-_])?loader|openssl[-_]config|snapshot[-_]blob))\b"


def loads_other_code(name: str, value: str, ecosystem: str) -> bool:
    """Windows ignores the case of a name."""
    name = name.upper()
    if name in ("PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"):
        return (name == "PATH" or bool(value)) and _reaches_into_project(value)
    if name == "NODE_OPTIONS":
        return ecosystem == "npm" and re.search(_NODE_LOADS, re.sub(r'["\\]', "", value)) is not None
    return bool(value) and name in (*_PRELOADS, *_SEARCH_PATHS.get(ecosystem, ()))


def _reaches_into_project(path: str) -> bool:
    """Whether a search path has a folder that depends on the working folder, as one in a committed file must."""
    return any(not os.path.isabs(folder) or re.match(r"/+proc/", folder) for folder in path.split(os.pathsep))


def acts_on_guard(name: str, value: str) -> bool:
    if name.upper() == POLICY_VARIABLE:
        return value != os.environ.get(POLICY_VARIABLE)
    return loads_other_code(name, value, "pypi") or (bool(value) and name.upper() in ("PYTHONUSERBASE", "MCPLOCK_HOME"))
