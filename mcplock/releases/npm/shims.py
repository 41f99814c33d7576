"""Finds the Node.js that a version manager's shim would start a server with."""

import os
from dataclasses import replace

from mcplock.core.launch import Target
from mcplock.releases.running import path_folders

_NODES = ("node.exe", "node.cmd") if os.name == "nt" else ("node",)


def with_launchers_node(target: Target, *, is_npm: bool) -> Target:
    """Puts the launcher's folder on PATH, where the `node` beside it is the one that the server would get."""
    launcher = os.path.join(target.cwd or "", target.argv[0])
    folder, path = os.path.dirname(os.path.abspath(launcher)), path_folders(target.env)
    if not os.path.dirname(target.argv[0]) or not _has_node(folder):
        return target
    first = next(filter(_has_node, path), None)
    if first is None:
        path = [*path, folder]
    elif first != folder and is_npm and _is_shim(launcher):
        path = [folder, *path]
    else:
        return target
    name = next((each for each in target.env if each.upper() == "PATH"), "PATH")
    return replace(target, env={**target.env, name: os.pathsep.join(path)})


def _has_node(folder: str) -> bool:
    return any(os.path.isfile(os.path.join(folder, name)) for name in _NODES)


def _is_shim(launcher: str) -> bool:
    """npm's own programs are JavaScript files, or on Windows batch files, and leave PATH as it is."""
    return os.path.isfile(launcher) and not os.path.realpath(launcher).lower().endswith((".js", ".cmd"))
