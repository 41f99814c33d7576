"""Puts the guard into client configs and takes it out. An edit is kept only if it reads back as the same launch."""

import contextlib
import os
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from mcplock.commands.wrap.edits import EDIT_BY_HAND, DeclarationEditor
from mcplock.commands.wrap.obstacles import OtherEntry, merged_with, refuse_merge_obstacle, refuse_own_obstacle
from mcplock.config import guard_command
from mcplock.config.clients import launch_keys
from mcplock.config.clients.client import client_of
from mcplock.config.clients.declarations import Config, RawDeclaration, declaration_of, read_config
from mcplock.config.clients.discovery import ConfigFile
from mcplock.config.clients.launch_keys import COPILOT, DeclarationFault, flattened, obeyed_part
from mcplock.config.clients.wrapped import MisplacedKeyFault, command_words, shown_url, without_guard
from mcplock.config.drafts import Draft, write_draft
from mcplock.config.guard_command import GuardCommand, OptionValues
from mcplock.config.resolve import env_file_of
from mcplock.config.syntax.editing import Splice, spliced
from mcplock.core.errors import ConfigError
from mcplock.core.jsontext import as_object
from mcplock.core.launch import Declaration, UnsupportedError
from mcplock.project import Project
from mcplock.system.folders import home

# The guard's options that say how it runs. The others say where things are, and are worked out anew.
_KEPT_OPTIONS = ("--strict", "--observe", "--airlock", "--audit-log", "--timeout")


class Rewrite(NamedTuple):
    file: ConfigFile
    # The file before this edit.
    draft: Draft
    after: str
    changed: list[Declaration]
    # Declarations that stay as they are, and why.
    left: list[tuple[Declaration, ConfigError]]


class Guarding(NamedTuple):
    """How the guards are to run."""

    options: OptionValues
    # The words that start mcplock, if not the usual ones.
    program: Sequence[str] = ()

    def is_met_by(self, guard: GuardCommand) -> bool:
        return not guard.lacking(self.options) and tuple(self.program) in ((), guard.program)

    def over(self, guard: GuardCommand) -> "Guarding":
        """Add what a guard has now, so that an update takes nothing away."""
        kept = {flag: value for flag, value in guard.options.items() if flag in _KEPT_OPTIONS}
        asked = {flag: value for flag, value in self.options.items() if value}
        return Guarding(kept | asked, self.program or guard.program)


class _Pass(NamedTuple):
    """One round of edits to a config. A server is known by its position, which no edit changes."""

    text: str
    changed: list[int]
    left: dict[int, ConfigError]


def plan_rewrite(project: Project, file: ConfigFile, ids: Collection[str], guarding: Guarding | None) -> Rewrite:
    """Work out a config's text with the guards put in or brought up to date, or taken out if `guarding` is None."""
    draft = project.draft_of(file.path, file.shown)
    config = read_config(file, draft.after)
    if config is None:
        return Rewrite(file, draft, draft.after, [], [])
    declarations = [declaration_of(config, server) for server in _real_servers(config)]
    chosen = [position for position, each in enumerate(declarations) if not ids or each.id in ids]
    if guarding:
        text, changed, left = _wrapped(project, config, declarations, chosen, guarding)
    else:
        text, changed, left = _edited(project, config, dict.fromkeys(chosen))
    unchanged = [(declarations[position], left[position]) for position in sorted(left)]
    return Rewrite(file, draft, text, [declarations[position] for position in changed], unchanged)


def write_rewrite(rewrite: Rewrite) -> None:
    write_draft(rewrite.draft._replace(after=rewrite.after))


def _wrapped(
    project: Project, config: Config, declarations: Sequence[Declaration], chosen: Sequence[int], guarding: Guarding
) -> _Pass:
    """Take out the guards that are not as asked, then put one in wherever there is none."""
    renewed = {}
    for position in chosen:
        if guard := _outdated_guard(project, config, config.servers[position], declarations[position], guarding):
            renewed[position] = guarding.over(guard)
    stuck: dict[int, ConfigError] = {}
    while True:
        bare = _edited(project, config, dict.fromkeys(renewed))
        unwrapped = read_config(config.file, bare.text) if bare.changed else config
        assert unwrapped
        wanted = {position: renewed.get(position, guarding) for position in chosen if position not in stuck}
        wrapped = _edited(project, unwrapped, wanted)
        # A guard that cannot be put back must not be taken out.
        faults = wrapped.left | bare.left
        failed = [position for position in renewed if position not in wrapped.changed]
        if not failed:
            return wrapped._replace(left=wrapped.left | stuck)
        for position in failed:
            del renewed[position]
            stuck[position] = faults.get(position) or _would_not_read_back(declarations[position])


def _edited(project: Project, config: Config, wanted: Mapping[int, Guarding | None]) -> _Pass:
    """Wrap each server as it says, or unwrap it where that is None."""
    if not wanted:
        return _Pass(config.document.text, [], {})
    declarations = [declaration_of(config, server) for server in config.servers]
    wraps = any(wanted.values())
    merged = merged_with(config) if wraps else {}
    edits, left = {}, {}
    for position, guarding in wanted.items():
        server, declaration = config.servers[position], declarations[position]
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

    def text_with(positions: list[int]) -> str:
        return spliced(config.document.text, [splice for position in positions for splice in edits[position]])

    kept = _sound(list(edits), lambda tried: _reads_back(config, text_with(tried), declarations, tried, wraps))
    left |= {position: _would_not_read_back(declarations[position]) for position in edits.keys() - kept}
    return _Pass(text_with(kept), kept, left)


def _would_not_read_back(declaration: Declaration) -> ConfigError:
    return ConfigError(f"{declaration.place}: the entry would not read back the same after the edit", EDIT_BY_HAND)


def _outdated_guard(
    project: Project, config: Config, server: RawDeclaration, declaration: Declaration, guarding: Guarding
) -> GuardCommand | None:
    """Return a declaration's guard if it lacks what is asked, or has another id or lock than this project's."""
    own = config.for_server(server)
    if declaration.problem and not _has_misplaced_key(own, server):
        return None
    if not (declaration.problem or declaration.guard_program) or _is_other_locks(project, declaration):
        return None
    guard = _guard_of(own, server)
    is_current = guard and project.is_guarding(declaration) and guarding.is_met_by(guard) and not declaration.problem
    return None if is_current else guard


def _guard_of(config: Config, server: RawDeclaration) -> GuardCommand | None:
    return guard_command.parse(command_words(flattened(as_object(server.table)), config.dialect))


def _is_other_locks(project: Project, declaration: Declaration) -> bool:
    """Whether its guard enforces another lock, and this one has no pin to put in the place of that."""
    if not declaration.guard_program or project.is_guarding(declaration._replace(guarded=True)):
        return False
    return {declaration.id, declaration.guard_id}.isdisjoint(project.lock or ())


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
    if server.path == config.client.command_line_path and isinstance(server.table, str):
        raise UnsupportedError(f"{declaration.place}: it is a `serverCommand`; declare it under `mcpServers`")
    if reason := _whose_else(config.file):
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


def is_ours_to_edit(file: ConfigFile) -> bool:
    return _whose_else(file) is None


def _whose_else(file: ConfigFile) -> str | None:
    """Say why a config is not for mcplock to edit, if it is not."""
    if file.scope == "plugin":
        return "it belongs to a plugin or an extension"
    client = file.dialect and client_of(file.dialect.key)
    defaults = client.user_layers()[:1] if client and client.has_system_defaults else []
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
        if declaration.guarded and guarding.is_met_by(editor.guard):
            return []
        raise DeclarationFault("", "has a guard that is given another lock", "name that lock with --lock")
    if declaration.id.startswith("-"):
        raise DeclarationFault("", "has an id that starts with a dash", "rename it")
    program, paths = _program_and_paths(project, config, declaration)
    url = shown_url(declaration.launch.url) if declaration.launch.remote else None
    options = {**paths, "--user": project.user, **guarding.options, "--url": url}
    return editor.wrap(declaration.launch, guard_command.build(guarding.program or program, declaration.id, options))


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
