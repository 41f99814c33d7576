"""Puts the guard into client configs and takes it out. An edit is kept only if it reads back as the same launch."""

import contextlib
import os
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from mcplock.commands.wrap.edits import EDIT_BY_HAND, DeclarationEditor
from mcplock.commands.wrap.obstacles import OtherEntry, merged_with, refuse_merge_obstacle, refuse_own_obstacle
from mcplock.config import guard_command
from mcplock.config.clients import launch_keys
from mcplock.config.clients.declarations import Config, RawDeclaration, declaration_of, read_config
from mcplock.config.clients.discovery import ConfigFile
from mcplock.config.clients.launch_keys import COPILOT, DeclarationFault, obeyed_part
from mcplock.config.clients.wrapped import MisplacedKeyFault, shown_url, without_guard
from mcplock.config.guard_command import OptionValues
from mcplock.config.resolve import env_file_of
from mcplock.config.syntax.document import read_document
from mcplock.config.syntax.editing import Splice, spliced
from mcplock.core.errors import ConfigError, UsageError, cause_of
from mcplock.core.jsontext import as_object
from mcplock.core.launch import Declaration, UnsupportedError
from mcplock.project import Project
from mcplock.system.files import TextFile, exclusive, make_private_folder, replace_without_copy
from mcplock.system.folders import home, state_folder


class Rewrite(NamedTuple):
    file: ConfigFile
    before: TextFile
    after: str
    changed: list[Declaration]
    # Declarations that stay as they are, and why.
    left: list[tuple[Declaration, ConfigError]]


class Guarding(NamedTuple):
    """How the guards are to run."""

    options: OptionValues
    # The words that start mcplock, if not the usual ones.
    program: Sequence[str] = ()


def plan_rewrite(project: Project, file: ConfigFile, ids: Collection[str], guarding: Guarding | None) -> Rewrite:
    """Work out a config's text with the guards put in, or taken out if `guarding` is None."""
    source = read_document(file.path, file.shown)
    config = read_config(file, source.text)
    if config is None:
        return Rewrite(file, source, source.text, [], [])
    declarations = [declaration_of(config, server) for server in config.servers]
    merged = merged_with(config) if guarding else {}
    edits, left = {}, {}  # By the position of the server.
    for position, (server, declaration) in enumerate(zip(config.servers, declarations, strict=True)):
        if ids and declaration.id not in ids:
            continue
        own = config.for_server(server)
        try:
            if guarding:
                splices = _wrapping(project, own, server, declaration, guarding, merged.get(server.id, ()))
            else:
                splices = _unwrapping(own, server, declaration)
            if splices:
                edits[position] = splices
        except DeclarationFault as fault:
            left[position] = ConfigError(f"{declaration.place}: the entry {fault.cause}", fault.hint)
        except ConfigError as problem:
            left[position] = problem

    def edited(positions: list[int]) -> str:
        return spliced(source.text, [splice for position in positions for splice in edits[position]])

    kept = _sound(list(edits), lambda tried: _reads_back(config, edited(tried), declarations, tried, bool(guarding)))
    for position in edits.keys() - kept:
        cause = f"{declarations[position].place}: the entry would not read back the same after the edit"
        left[position] = ConfigError(cause, EDIT_BY_HAND)
    unchanged = [(declarations[position], left[position]) for position in sorted(left)]
    return Rewrite(file, source, edited(kept), [declarations[position] for position in kept], unchanged)


def write_rewrite(rewrite: Rewrite) -> None:
    """Write the new text, unless the file has changed since it was read."""
    file = rewrite.file
    try:
        with exclusive(file.path):
            if read_document(file.path, file.shown) != rewrite.before:
                raise ConfigError(f"{file.shown} changed while it was being edited, and was left alone", "run it again")
            replace_without_copy(file.path, rewrite.before.encoded(rewrite.after), _scratch_folders(file))
    except OSError as fault:
        cause = f"cannot write {file.shown}: {cause_of(fault)}"
        raise ConfigError(cause, "it is as it was; check its folder") from None


def _scratch_folders(file: ConfigFile) -> list[Path]:
    """Where a copy of a config, secrets included, cannot be committed."""
    repositories = (folder / ".git" for folder in file.path.parents if os.path.isdir(folder / ".git"))
    own = []
    with contextlib.suppress(UsageError, OSError):
        make_private_folder(state_folder())
        own.append(state_folder())
    return [*own, *islice(repositories, 1)]


def _has_misplaced_key(config: Config, server: RawDeclaration) -> bool:
    """Whether it is wrapped, and its fault is one that goes with the guard."""
    if config.added_to_stand_in(server):
        return True
    try:
        table = obeyed_part(as_object(server.table), config.dialect)[0]
        without_guard(server.id, table, config.dialect, config.document.syntax)
    except DeclarationFault as fault:
        return isinstance(fault, MisplacedKeyFault)
    return False


def _refuse_obstacles(
    config: Config, server: RawDeclaration, declaration: Declaration, merged: Iterable[OtherEntry]
) -> None:
    assert declaration.launch
    if reason := _not_ours_to_edit(config, server):
        raise UnsupportedError(f"{declaration.place}: {reason}")
    table, dialect, remote = server.table, config.dialect, declaration.launch.remote
    refuse_own_obstacle(table, dialect, remote=remote, in_project=declaration.scope == "project")
    refuse_merge_obstacle(table, dialect, merged, remote=remote)
    if dialect.key != COPILOT and COPILOT in config.client.readers(config.file):
        launch_keys.refuse_other_folder(declaration, table)  # A remote server's would count once it has a guard.
    with contextlib.suppress(ConfigError):  # A file that only teammates have cannot be looked into.
        may_set_path = dialect.path_from_env_file and declaration.scope == "project"
        if may_set_path and "PATH" in env_file_of(declaration, os.environ):
            cause = "has an `envFile` that sets PATH, where the client would then look for mcplock"
            raise DeclarationFault("envFile", cause, "move PATH to the entry's `env`")


def _not_ours_to_edit(config: Config, server: RawDeclaration) -> str | None:
    file = config.file
    if server.path == config.client.command_line_path and isinstance(server.table, str):
        return "it is a `serverCommand`; declare it under `mcpServers`"
    if file.scope == "plugin":
        return "it belongs to a plugin or an extension"
    defaults = config.client.user_layers()[:1] if config.client.has_system_defaults else []
    if file.scope == "system" or any(each.folder / each.pattern == file.path for each in defaults):
        return "it is in an administrator's file"
    is_above = file.dialect and file.dialect.looks_above and not file.path.is_relative_to(file.workspace)
    if is_above and not file.named_by_user and file.workspace != home():
        return "it is declared above the project; pin and wrap it from there"
    return None


def _unwrapping(config: Config, server: RawDeclaration, declaration: Declaration) -> list[Splice]:
    """The edits that take a declaration's guard out, if it has one."""
    problem = declaration.problem
    if problem and not _has_misplaced_key(config, server):
        if declaration.off or isinstance(problem, UnsupportedError):
            return []
        raise problem
    if not (declaration.launch or problem) or not isinstance(server.table, dict):
        return []
    editor = DeclarationEditor(config, server)
    return editor.unwrap(editor.guard) if editor.guard else []


def _wrapping(
    project: Project,
    config: Config,
    server: RawDeclaration,
    declaration: Declaration,
    guarding: Guarding,
    merged: Iterable[OtherEntry],
) -> list[Splice]:
    """The edits that put the guard in, if it is not there yet. Raises if the declaration must stay as it is."""
    if declaration.problem and not declaration.off:
        raise declaration.problem
    if declaration.launch is None:
        return []
    launch_keys.refuse_other_readings(declaration, as_object(server.table), config.client.readers(config.file))
    if not declaration.guard_program:
        _refuse_obstacles(config, server, declaration, merged)
    if not isinstance(server.table, dict):  # A `serverCommand`, which is never wrapped.
        return []
    editor = DeclarationEditor(config, server)
    if editor.guard:
        _refuse_other_guard(editor.guard, declaration, guarding)
        return []
    if declaration.id.startswith("-"):
        raise DeclarationFault("", "has an id that starts with a dash", "rename it")
    program, paths = _program_and_paths(project, config, declaration)
    url = shown_url(declaration.launch.url) if declaration.launch.remote else None
    options = {**paths, "--user": project.user, **guarding.options, "--url": url}
    return editor.wrap(declaration.launch, guard_command.build(guarding.program or program, declaration.id, options))


def _refuse_other_guard(guard: guard_command.GuardCommand, declaration: Declaration, guarding: Guarding) -> None:
    again = "run `mcplock unwrap`, then wrap it again"
    if not declaration.guarded:
        raise DeclarationFault("", "is guarded under another id", again)
    if lacking := guard.lacking(guarding.options):
        raise DeclarationFault("", f"is already wrapped, without {lacking[0]}", again)
    if guarding.program and tuple(guarding.program) != guard.program:
        raise DeclarationFault("", "is already wrapped, with another command for mcplock", again)


def _program_and_paths(project: Project, config: Config, declaration: Declaration) -> tuple[list[str], OptionValues]:
    """A project's config is shared, so its paths are relative. A user's are absolute: its client may lack PATH."""
    paths = {"--config": config.file.path, "--lock": project.lock_path}
    if project.user or config.file.workspace == home():
        script = Path(sys.argv[0]).absolute()
        return [str(script)] if script.stem == "mcplock" else [sys.executable, "-m", "mcplock"], paths
    variable = config.dialect.workspace_variable
    relative = {flag: Path(os.path.relpath(path, declaration.workspace)).as_posix() for flag, path in paths.items()}
    return ["mcplock"], {flag: f"{variable}/{path}" if variable else path for flag, path in relative.items()}


def _sound(edits: list[int], works: Callable[[list[int]], bool], kept: Sequence[int] = ()) -> list[int]:
    """`kept` and those `edits` that work with them. A try reads the whole file, so try all, then halves."""
    if not edits or works([*kept, *edits]):
        return [*kept, *edits]
    if len(edits) == 1:
        return list(kept)
    half = len(edits) // 2
    return _sound(edits[half:], works, _sound(edits[:half], works, kept))


def _reads_back(config: Config, text: str, before: list[Declaration], edits: list[int], wrapped: bool) -> bool:
    def launches(declarations: Sequence[Declaration]) -> list[tuple[str, str | None]]:
        return [(each.id, each.launch.digest if each.launch else None) for each in declarations]

    try:
        edited = read_config(config.file, text)
    except ConfigError:
        return False
    # Stand-ins come and go with the edits. They are listed last, so no position depends on them.
    before = before[: len(_real_servers(config))]
    after = [declaration_of(edited, server) for server in _real_servers(edited)] if edited else []
    if len(after) != len(before):
        return False
    expected = list(before)
    for position in edits:
        old = before[position]
        if after[position].launch is None or after[position].guarded != wrapped:
            return False
        # Added variables are part of a remote server's launch only while a guard gets them.
        has_added = old.guard_program and old.launch and old.launch.remote and old.launch.forwarded
        if old.problem or has_added:  # Its launch is meant to change.
            expected[position] = after[position]
    return launches(after) == launches(expected)


def _real_servers(config: Config) -> list[RawDeclaration]:
    return [server for server in config.servers if not config.is_stand_in(server)]
