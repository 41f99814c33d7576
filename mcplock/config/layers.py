"""The settings that hold in every project: an administrator's, and the user's own."""

import os
from pathlib import Path

from mcplock.config.clients.discovery import shown_path
from mcplock.config.files import read_file
from mcplock.config.settings import SETTINGS_NAME, parse_settings, read_settings
from mcplock.core.errors import ConfigError
from mcplock.core.policy import Settings
from mcplock.system.files import is_present
from mcplock.system.folders import (
    POLICY_VARIABLE,
    declared_policy,
    home,
    named_policies,
    settings_folders,
    system_folder,
)


def administrator_files() -> list[Path]:
    return list(dict.fromkeys([system_folder() / SETTINGS_NAME, *named_policies(), *declared_policy()]))


def administrator_settings(declared: Path | None = None) -> tuple[Settings, ...]:
    """Read each administrator's file, the system's first. One that is named or present must be readable."""
    found, (system, *named) = [], administrator_files()
    for path in dict.fromkeys((system, *named, declared or system)):
        if path != system and not is_present(path):
            raise ConfigError(f"{POLICY_VARIABLE} names {path}, which does not exist", "correct that variable")
        if settings := read_administrator_file(path):
            # A project can write a declaration, so a file that only one of those names enrols nobody.
            enrols = path == system or path in named_policies()
            signers = os.path.normpath(path.parent / settings.signers) if settings.signers and enrols else None
            found.append(settings._replace(signers=signers))
    return tuple(found)


def read_administrator_file(path: Path) -> Settings | None:
    """Reads one, if it is there. An empty one is an error, since a download or a crash leaves such a file."""
    if not is_present(path):
        return None
    text = read_file(path, str(path)).text
    if not text.replace("\0", "").replace("\ufeff", "").strip():
        raise ConfigError(
            f"{path} is empty, so your administrator's rules are not known",
            "if it is being written, try again; otherwise have it restored, or given a comment that it has no rules",
        )
    return parse_settings(text, str(path), "administrator")


def user_settings_files() -> list[Path]:
    return [folder / SETTINGS_NAME for folder in settings_folders()]


def user_settings() -> tuple[Settings, tuple[Settings, ...]]:
    """The user's own, and those in other folders that may be this user's."""
    user, *others = (read_settings(path, shown_path(path, home()), "user") for path in user_settings_files())
    return user or Settings(layer="user"), tuple(filter(None, others))
