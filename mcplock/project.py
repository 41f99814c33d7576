"""Where a command works: the root, the lock, the settings and the client configs that belong together."""

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from mcplock.config.clients.client import client_of
from mcplock.config.clients.declarations import read_declarations
from mcplock.config.clients.dialects import DIALECT_BY_KEY
from mcplock.config.clients.discovery import (
    LOOK_ABOVE,
    OPENCODE_TEXT,
    ConfigFile,
    files_at,
    is_projects,
    matching,
    named_file,
    project_files,
    repository_of,
    shown_path,
    unread_places,
    up_to_top,
    user_files,
)
from mcplock.config.clients.tables import Effective, effective
from mcplock.config.resolve import guard_path
from mcplock.config.settings import (
    PYPROJECT_NAME,
    SETTINGS_NAME,
    administrator_files,
    administrator_settings,
    project_settings,
    user_settings,
    user_settings_files,
)
from mcplock.core.errors import ConfigError, McplockError, UsageError
from mcplock.core.launch import Declaration
from mcplock.core.lock import Lock
from mcplock.core.policy import Policy, Settings
from mcplock.core.result import UncheckedConfig
from mcplock.store.lockfile import LOCK_NAME, read_lock
from mcplock.system.files import is_present
from mcplock.system.folders import home, repository_top, settings_folder

if TYPE_CHECKING:
    from mcplock.config.drafts import Draft


# Where `add` declares a server in a project that has no config.
FIRST_CONFIG = ".mcp.json"


class Configs(NamedTuple):
    files: list[ConfigFile]
    declarations: list[Declaration]
    problems: list[ConfigError]

    @property
    def ids(self) -> set[str]:
        return {declaration.id for declaration in self.declarations}


class _Project(NamedTuple):
    root: Path
    lock_path: Path
    named_configs: tuple[Path, ...] = ()
    user: bool = False
    strict: bool = False
    # What a declaration's MCPLOCK_POLICY would add for its guard.
    declared_policy: Path | None = None
    # Edits that are yet to be written. It reads these in place of their files, by whichever link it comes to one.
    drafts: Mapping[str, "Draft"] = {}


class Project(_Project):
    """Keeps what it has read, so it equals only itself. A copy from `_replace` has read nothing yet."""

    __eq__, __ne__, __hash__ = object.__eq__, object.__ne__, object.__hash__

    @classmethod
    def find(
        cls, configs: Sequence[Path] = (), lock: Path | None = None, *, user: bool = False, strict: bool = False
    ) -> "Project":
        try:
            start = Path.cwd()
        except OSError:
            raise UsageError("the current folder no longer exists", "change to the project's folder") from None
        lock = lock and Path(os.path.normpath(start / lock))
        fallback = lock.parent if lock else start
        root = settings_folder() if user else find_root(start) or fallback
        named = tuple(dict.fromkeys(Path(os.path.normpath(start / config)) for config in configs))
        return cls(root, lock or root / LOCK_NAME, named, user, strict)

    def draft_of(self, path: Path, shown: str) -> "Draft":
        """Give a file's text as it stands after the edits so far."""
        from mcplock.config.drafts import unchanged_draft

        return self.drafts.get(os.path.realpath(path)) or unchanged_draft(path, shown)

    def edited(self, draft: "Draft", text: str) -> "Project":
        """Give the project as it would be with this text in a draft's file."""
        if text == draft.after:
            return self
        return self._replace(drafts={**self.drafts, os.path.realpath(draft.path): draft._replace(after=text)})

    def drafted(self, path: Path) -> str | None:
        draft = self.drafts.get(os.path.realpath(path)) if self.drafts else None
        return draft.after if draft else None

    @property
    def lock_name(self) -> str:
        return shown_path(self.lock_path, home() if self.user else self.root)

    @property
    def folder(self) -> Path | None:
        """What the audit log knows it by. The user's own configs are no project."""
        return None if self.user else self.root

    @property
    def settings_files(self) -> list[Path]:
        own = [folder / name for folder in self._settings_folders for name in (SETTINGS_NAME, PYPROJECT_NAME)]
        return [*own, *user_settings_files(), *administrator_files()]

    @property
    def _settings_folders(self) -> list[Path]:
        """Where its settings may be: beside the lock; else, so that `--lock` is no way round the policy, the root."""
        return [] if self.user else list(dict.fromkeys((self.lock_path.parent, self.root)))

    @cached_property
    def own_settings(self) -> tuple[Settings, Path]:
        """The project's settings, and the folder that holds them."""
        found = ((project_settings(folder, self.drafted), folder) for folder in self._settings_folders)
        return next(((settings, folder) for settings, folder in found if settings), (Settings(), self.root))

    def settings_draft(self) -> "Draft":
        """Give the file that has the project's settings, or is to get them."""
        settings, folder = self.own_settings
        path = folder / (settings.source or SETTINGS_NAME)
        return self.draft_of(path, shown_path(path, self.root))

    @cached_property
    def policy(self) -> Policy:
        user, others = user_settings()
        return Policy(self.own_settings[0], user, self.strict, others, administrator_settings(self.declared_policy))

    def is_guarding(self, declaration: Declaration) -> bool:
        """Whether the client starts it through a guard that enforces this lock, and these settings."""
        if "--user" in declaration.guard_options and not self.user and is_projects(declaration):
            return False
        return declaration.guarded and os.path.realpath(lock_of_guard(declaration)) == os.path.realpath(self.lock_path)

    def read_lock(self) -> Lock | None:
        return read_lock(self.lock_path, self.lock_name)

    @cached_property
    def lock(self) -> Lock | None:
        """The lock as it was when first asked for, so that one command judges everything against one lock."""
        return self.read_lock()

    @property
    def has_releases(self) -> bool:
        """Whether the lock holds a release, so that a new package gets one too."""
        return any(pin.release for pin in (self.lock or {}).values())

    @cached_property
    def configs(self) -> Configs:
        """The configs that this command is about."""
        if not self.named_configs:
            return self.usual_configs
        return read_configs([named_file(path, self.root) for path in self.named_configs], self.drafted)

    @cached_property
    def usual_configs(self) -> Configs:
        """The configs that it would be about without `--config`."""
        return read_configs(user_files() if self.user else self._config_files, self.drafted)

    def in_no_config(self, ids: Collection[str]) -> list[str]:
        """The ids that no config names. The usual configs are read only if those in use leave some over."""
        left = set(ids) - self.configs.ids if ids else set()
        return sorted(left - self.usual_configs.ids) if left else []

    @cached_property
    def chooses_configs(self) -> bool:
        """Whether `configs` takes the place of the usual files. Under an administrator's rules, it only adds."""
        return self.own_settings[0].configs is not None and not self.policy.limiting_admins

    @cached_property
    def _config_files(self) -> list[ConfigFile]:
        settings, folder = self.own_settings
        files = config_files(settings, folder)
        if self.drafted(first := self.root / FIRST_CONFIG) and not is_present(first):
            files.append(named_file(first, self.root)._replace(named_by_user=False))
        if settings.configs is None or self.chooses_configs:
            return files
        return list({file.path: file for file in (*files, *project_files(folder))}.values())

    @cached_property
    def rivals(self) -> Configs:
        """The user's configs that could outrank or add to those of this command. There are none in CI."""
        own, known = self.configs.declarations, {file.path for file in self.configs.files}
        clients = [DIALECT_BY_KEY[key] for key in dict.fromkeys(each.client for each in own if each.scope == "project")]
        files = [file for each in clients for file in files_at(client_of(each.key).user_layers(), each, home())]
        configs = read_configs([file for file in files if file.path not in known])
        if "opencode" in (each.key for each in clients) and (text := os.environ.get(OPENCODE_TEXT)):
            file = ConfigFile(self.root / OPENCODE_TEXT, OPENCODE_TEXT, self.root, DIALECT_BY_KEY["opencode"])
            try:
                configs.declarations.extend(read_declarations(file._replace(scope="overriding"), text) or ())
            except ConfigError as problem:
                configs.problems.append(problem)
        return configs

    @cached_property
    def effective(self) -> list[Effective]:
        """What this machine's clients make of this command's declarations, when they run at the root."""
        return effective([*self.configs.declarations, *self.rivals.declarations], self.root, repository_of(self.root))

    @property
    def unread_sources(self) -> list[str]:
        """A warning for each place with servers that no command reads here."""
        if self.named_configs or self.chooses_configs:
            return []
        return unread_places(None if self.user else self.root)

    @cached_property
    def other_files(self) -> list[str]:
        """The files below the root that git does not ignore. A home folder without a lock is no project."""
        if self.user or (home().is_relative_to(self.root) and not is_present(self.lock_path)):
            return []
        from mcplock.system.listing import unignored_files

        return unignored_files(str(self.root))

    @property
    def unchecked_configs(self) -> list[UncheckedConfig]:
        """Files that declare servers, and that neither this lock nor one in a folder below covers."""
        return self._other_configs[0]

    def below(self) -> list["Project"]:
        """A project for each config that is left to the lock of a folder below, and is not excluded there."""
        found = self._other_configs[1]
        return [each for each, name in found if each._not_excluded([name])]

    @cached_property
    def _other_configs(self) -> tuple[list[UncheckedConfig], list[tuple["Project", str]]]:
        from mcplock.config.clients.unchecked import candidates, unchecked_among

        names = self._not_excluded(candidates(self.other_files))
        locks = (name for name in self.other_files if name.endswith(f"/{LOCK_NAME}"))
        below = {
            name.removesuffix(LOCK_NAME): Project((self.root / name).parent, self.root / name)
            for name in locks
            if self.root / name != self.lock_path and os.path.isfile(self.root / name)
        }
        covered = []

        def covers(name: str, place: str, ids: set[str]) -> bool:
            for top, project in sorted(below.items(), reverse=True):
                if place.startswith(top) and project._accounts_for(name.removeprefix(top), ids):
                    covered.append((project._replace(named_configs=(self.root / name,)), name.removeprefix(top)))
                    return True
            return False

        # One that does not parse is reported as such.
        usual = [] if self.user else self._config_files
        read = [*self.named_configs, *(file.path for file in usual)]
        return unchecked_among(self.root, names, read, covers), covered

    def _not_excluded(self, names: list[str]) -> list[str]:
        from mcplock.system.listing import matcher

        settings, folder = self.own_settings
        if not settings.exclude or not names:
            return names
        lists = [each.exclude for each in (settings, *self.policy.limiting_admins)]
        matchers = [matcher([re.sub(r"^(!?)\./", r"\1/", pattern) for pattern in patterns]) for patterns in lists]
        below = f"{folder.relative_to(self.root).as_posix()}/" if folder.is_relative_to(self.root) else ""
        return [name for name in names if not all(excludes(name.removeprefix(below)) for excludes in matchers)]

    def _accounts_for(self, name: str, ids: set[str]) -> bool:
        """Whether this project pins the servers of one of its files, or excludes the file."""
        try:
            return ids <= (self.read_lock() or {}).keys() or not self._not_excluded([name])
        except McplockError:
            return False

    def above(self) -> list["Project"]:
        """A project for each config that a client also loads here, and that is left to the lock of a folder above."""
        own, found = {file.path for file in self.configs.files}, []
        chain = [] if self.user else up_to_top(self.root)
        for index, folder in enumerate(chain[1:], 1):
            top = next((each for each in chain[index:] if os.path.isfile(each / LOCK_NAME)), None)
            if top is None:
                break
            for file in _files_inside(folder):
                if file.path not in own and _counts_from_below(file):
                    found.append(Project(top, top / LOCK_NAME, (file.path,)))
        return found

    def unchecked_towards(self, start: Path) -> list[UncheckedConfig]:
        """The configs from below the root down to `start`, also those that git ignores or `exclude` names."""
        from mcplock.config.clients.unchecked import unchecked_among

        folders = [each for each in (start, *start.parents) if self.root in each.parents and not self.user]
        paths = [file.path for folder in folders for file in _files_inside(folder)]
        names = [path.relative_to(self.root).as_posix() for path in paths]
        return unchecked_among(self.root, names, [file.path for file in self.configs.files])


def lock_of_guard(declaration: Declaration) -> Path:
    """The lock that a declaration's guard is given, or else would find."""
    if named := guard_path(declaration, "--lock", os.environ):
        return named
    if "--user" in declaration.guard_options:
        return settings_folder() / LOCK_NAME
    config, workspace = guard_path(declaration, "--config", os.environ), declaration.workspace
    workspace = named_file(config, workspace).workspace if config else workspace
    return (find_root(workspace) or workspace) / LOCK_NAME


def config_files(settings: Settings, root: Path) -> list[ConfigFile]:
    if settings.configs is None:
        return project_files(root)
    paths = []
    for name in settings.configs:
        is_glob = "*" in name and "**" not in name and not os.path.isabs(name)
        matches = matching(root, name) if is_glob else []
        paths += matches or [root / os.path.expanduser(name)]
    return [named_file(Path(os.path.normpath(path)), root) for path in dict.fromkeys(paths)]


def read_configs(files: Sequence[ConfigFile], drafted: Callable[[Path], str | None] = lambda path: None) -> Configs:
    configs = Configs([], [], [])
    for file in files:
        try:
            declarations = read_declarations(file, drafted(file.path))
        except ConfigError as problem:
            configs.problems.append(problem)
            declarations = []
        if declarations is not None:
            configs.files.append(file)
            configs.declarations.extend(declarations)
    return configs


def has_own_configs(folder: Path, project: Project) -> bool:
    """Whether a client that is started in this folder loads configs there which the project does not check."""
    checked = {file.path for file in project.configs.files}
    files = [file for file in _files_inside(folder) if file.path not in checked]
    return folder != project.root and bool(read_configs(files).files)


def _files_inside(folder: Path) -> list[ConfigFile]:
    return [file for file in project_files(folder) if file.path.is_relative_to(folder)]


def _counts_from_below(file: ConfigFile) -> bool:
    """Whether its client loads the file when it runs in a folder below, and it may declare servers."""
    if not file.dialect or file.dialect.key not in LOOK_ABOVE or file.scope == "plugin":
        return False
    configs = read_configs([file])
    return bool(configs.declarations or configs.problems)


def find_root(start: Path) -> Path | None:
    """The nearest folder with a lock or settings, else with a client config, else the repository's top."""
    top, folders = repository_top(start), []
    for folder in (start, *start.parents):
        if folder == home() and folder != start:
            top = None  # What lies there is the user's, not a project's.
            break
        if is_present(folder / LOCK_NAME) or project_settings(folder):
            return folder
        folders.append(folder)
        if folder == top:
            break
    return next((folder for folder in folders if read_configs(_files_inside(folder)).files), top)
