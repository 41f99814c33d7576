"""The settings that `init` writes, so that a server which is added later must be wrapped and locked too."""

import json
from collections.abc import Sequence
from importlib import metadata

from mcplock.commands.everyday.adoption import Obstacle, exemption
from mcplock.config.guard_command import has_credentials
from mcplock.config.settings_edits import SettingsText
from mcplock.project import Project

_DISTRIBUTION = "mcp-tools-lock"


def with_first_settings(project: Project, obstacles: Sequence[Obstacle]) -> Project:
    """Draft them. A user's own settings hold for every project, so `--user` gets none."""
    if project.user:
        return project
    draft = project.settings_draft()
    text = SettingsText(draft.path, draft.shown, draft.after)
    missing = [each for each in ("guard", "release") if each not in project.policy.project.require]
    if not missing:
        return project
    text.set_default(["release"], True)
    text.extend(["require"], missing)
    for server in sorted({each.server for each in obstacles}):
        for key, value in exemption([each for each in obstacles if each.server == server]).items():
            if isinstance(value, list):
                # What the project required before stays required.
                text.extend(["servers", server, key], [each for each in value if each in missing])
            else:
                text.set_default(["servers", server, key], value)
    text.open_with(_how_to_install())
    return project.edited(draft, text.text)


def _how_to_install() -> list[str]:
    source = _own_repository()
    return [
        "This repository's MCP servers start through mcplock, so install that first:",
        f"    uv tool install git+{source or 'URL'}",
        *([] if source else ["URL is that of your team's copy of mcplock's repository."]),
        "pipx works too. The name `mcplock` on PyPI is another project's.",
    ]


def _own_repository() -> str | None:
    """The address and commit that this mcplock was installed from, if a teammate could use them."""
    try:
        origin = json.loads(metadata.distribution(_DISTRIBUTION).read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        return None
    url, commit = origin.get("url", ""), origin.get("vcs_info", {}).get("commit_id")
    is_shared = url.startswith(("https://", "ssh://")) and not has_credentials(url)
    return f"{url}@{commit}" if commit and is_shared else None
