"""The files below a folder that git does not ignore, whether or not git or a repository is there."""

import contextlib
import os
import re
import subprocess
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from mcplock.core.errors import ConfigError
from mcplock.system import native
from mcplock.system.files import read_tool_file

# A git hook sets these for its own repository and folder.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_COMMON_DIR")
_LS_FILES = ("ls-files", "-z", "--others", "--exclude-standard")
_CHECK_IGNORE = ("check-ignore", "-z", "--verbose", "--stdin")
_INSTALLED = ("node_modules", "site-packages")

# True if the patterns cover a path, False if they take it back with `!`, None if they do not speak of it.
Matcher = Callable[[str], bool | None]


def unignored_files(folder: str) -> list[str]:
    """List them as relative paths, with `/`. Nested repositories are included, and installed packages are not."""
    names = []
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        names = _ls_files(folder, "--cached")
    if not names:
        return list(_walk(folder))
    nested = {name for name in names if name[-1] == "/"} | {f"{name}/" for name in _submodules(folder, names)}
    for prefix in nested:
        names += [prefix + name for name in unignored_files(os.path.join(folder, prefix))]
    modules, packages = (f"/{name}/" for name in _INSTALLED)
    return [name for name in names if modules not in f"/{name}" and packages not in f"/{name}"]


def is_ignored(top: str, name: str) -> bool:
    """Whether git ignores one file, and does not track it. `name` is relative to `top`, with `/`."""
    if os.path.exists(os.path.join(top, ".git")):
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            return bool(_ls_files(top, "--ignored", "--", f":(literal){name}"))
    folders = ["", *(name[: slash.end()] for slash in re.finditer("/", name))]
    rules = [(each, matcher(_text(top, each, ".gitignore").splitlines())) for each in reversed(folders)]
    return _is_ignored(name, rules)


def ignoring_patterns(folder: str, names: Sequence[str]) -> dict[str, str]:
    """Ask git which pattern hides each of these untracked files, which need not exist. Without git, none does."""
    try:
        fields = _git(folder, *_CHECK_IGNORE, given=os.fsencode("".join(f"{name}\0" for name in names)))
    except (OSError, subprocess.CalledProcessError):  # It also exits with 1 if none is ignored.
        return {}
    return {name: pattern for pattern, name in zip(fields[2::4], fields[3::4], strict=True) if pattern[:1] != "!"}


def matcher(patterns: Sequence[str]) -> Matcher:
    """Compile patterns as in `.gitignore`. Like git, it passes over one that is not valid."""
    import pathspec

    valid = []
    for pattern in patterns:
        with contextlib.suppress(ValueError, re.error):
            pathspec.GitIgnoreSpec.from_lines([pattern])
            valid.append(pattern)
    spec = pathspec.GitIgnoreSpec.from_lines(valid)
    return lambda name: spec.check_file(name).include


def _ls_files(folder: str, *arguments: str) -> list[str]:
    return _git(folder, *_LS_FILES, *arguments)


def _git(folder: str, *arguments: str, given: bytes = b"") -> list[str]:
    environment = {name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES}
    # A repository's own config could name any program as its monitor.
    command = [native.own_program("git"), "-c", "core.fsmonitor=false", *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, input=given, capture_output=True, check=True)
    return os.fsdecode(done.stdout).split("\0")[:-1]


def _submodules(folder: str, names: Sequence[str]) -> list[str]:
    if ".gitmodules" not in names:
        return []
    lines = _text(folder, ".gitmodules")
    paths = re.findall(r'(?mi)^\s*path\s*=\s*"?(.+?)"?\s*$', lines)
    return [
        path
        for path in set(paths).intersection(names)
        if os.path.exists(os.path.join(folder, path, ".git")) and not os.path.islink(os.path.join(folder, path))
    ]


def _text(*path: str) -> str:
    try:
        return read_tool_file(Path(*path), ConfigError, errors="surrogateescape")
    except OSError:
        return ""


def _walk(top: str) -> Iterator[str]:
    waiting: list[tuple[str, list[tuple[str, Matcher]]]] = [("", [])]
    while waiting:
        prefix, rules = waiting.pop()
        try:
            with os.scandir(os.path.join(top, prefix)) as found:
                entries = {entry.name: entry.is_dir(follow_symlinks=False) for entry in found}
        except OSError:
            continue
        if ".gitignore" in entries:
            rules = [(prefix, matcher(_text(top, prefix, ".gitignore").splitlines())), *rules]
        for name, is_folder in entries.items():
            path = f"{prefix}{name}/" if is_folder else prefix + name
            if rules and _is_ignored(path, rules):
                continue
            if not is_folder:
                yield path
            elif name != ".git" and name not in _INSTALLED:
                waiting.append((path, rules))


def _is_ignored(path: str, rules: Sequence[tuple[str, Matcher]]) -> bool:
    """The nearest `.gitignore` that speaks of it decides."""
    answers = (matches(path[len(prefix) :]) for prefix, matches in rules)
    return next((answer for answer in answers if answer is not None), False)
