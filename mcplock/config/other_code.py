"""Which variables bring code of their own into a locked release, or into the guard."""

import os
import re
import sys
from pathlib import Path

from mcplock.system.folders import POLICY_VARIABLE

_PRELOADS = ("LD_PRELOAD", "LD_AUDIT", "DYLD_INSERT_LIBRARIES")
_SEARCH_PATHS = {"npm": ("NODE_PATH",), "pypi": ("PYTHONPATH", "PYTHONHOME", "PYTHONPLATLIBDIR", "PYTHONPYCACHEPREFIX")}
_NODE_LOADS = r"(?<!\S)(?:-r|--(?:require|import|(?:experimental[-_])?loader|openssl[-_]config|snapshot[-_]blob))\b"
_LOADS_ELSEWHERE = (
    r"BASH_ENV|PYTHON(?:STARTUP|USERBASE)|PERL5(?:OPT|LIB)|RUBY(?:OPT|LIB)|(?:JAVA_TOOL|_JAVA|JDK_JAVA|BUN)_OPTIONS"
    r"|CLASSPATH|DOTNET_STARTUP_HOOKS|GIT_SSH_COMMAND|NPM_CONFIG_(?:NODE[-_]OPTIONS|SCRIPT[-_]SHELL|CALL|PACKAGE)"
)


def loads_other_code(name: str, value: str, ecosystem: str) -> bool:
    """Whether a variable makes a release of this ecosystem run code from elsewhere."""
    name = name.upper()  # Windows ignores the case of a name.
    if name in ("PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"):
        return (name == "PATH" or bool(value)) and _reaches_into_project(value)
    if name == "NODE_OPTIONS":
        return ecosystem == "npm" and re.search(_NODE_LOADS, re.sub(r'["\\]', "", value)) is not None
    return bool(value) and name in (*_PRELOADS, *_SEARCH_PATHS.get(ecosystem, ()))


def may_load_code(name: str, value: str) -> bool:
    """Whether a variable in a declaration could make any server, or its launcher, run other code."""
    in_any_runtime = any(loads_other_code(name, value, ecosystem) for ecosystem in _SEARCH_PATHS)
    # What a variable in it stands for is not known.
    is_open = name.upper() == "NODE_OPTIONS" and re.search(r"[${]", value) is not None
    return in_any_runtime or is_open or (bool(value) and re.fullmatch(_LOADS_ELSEWHERE, name.upper()) is not None)


def _reaches_into_project(path: str) -> bool:
    """Whether a search path has a folder that depends on the working folder, as one in a committed file must."""
    return any(not os.path.isabs(folder) or re.match(r"/+proc/", folder) for folder in path.split(os.pathsep))


def acts_on_guard(name: str, value: str) -> bool:
    if name.upper() == POLICY_VARIABLE:
        return value != os.environ.get(POLICY_VARIABLE)
    return loads_other_code(name, value, "pypi") or (bool(value) and name.upper() in ("PYTHONUSERBASE", "MCPLOCK_HOME"))


def takes_over_guard(name: str, value: str, workspace: Path) -> bool:
    """As `acts_on_guard`, but a `PYTHONPATH`, which many projects set, counts only if the guard would load from it."""
    if name.upper() != "PYTHONPATH":
        return acts_on_guard(name, value)
    return bool(value) and any(_shadows_a_module(workspace / folder) for folder in value.split(os.pathsep))


def _shadows_a_module(folder: Path) -> bool:
    """Whether it holds something under the name of a module that Python loads by itself, or that is installed."""
    from importlib.machinery import PathFinder

    if not os.path.isdir(folder):
        return os.path.lexists(folder)  # An archive.
    elsewhere = [each for each in sys.path if each and os.path.realpath(each) != os.path.realpath(folder)]
    try:
        names = {entry.partition(".")[0] for entry in os.listdir(folder)} - {"", "__pycache__"}
    except OSError:
        return True
    # A folder without `__init__` gives way to a module of its name.
    modules = [name for name in names if (spec := PathFinder.find_spec(name, [str(folder)])) and spec.origin]
    known = {*sys.stdlib_module_names, "sitecustomize", "usercustomize", "mcplock"}
    return any(name in known or PathFinder.find_spec(name, elsewhere) for name in modules)
