"""Puts drafted grants into the settings."""

import os
from collections.abc import Iterator, Mapping, Sequence

from mcplock.admission.candidate import target_to_inspect
from mcplock.admission.gaps import starts_image
from mcplock.commands.sandbox import drafting
from mcplock.commands.sandbox.drafting import Need
from mcplock.config.settings import SETTINGS_NAME
from mcplock.config.settings_edits import SettingsText
from mcplock.core.grants import Grants
from mcplock.core.launch import Declaration
from mcplock.project import Project
from mcplock.sandbox.access import Bounds
from mcplock.sandbox.reach import project_bounds


def with_grants(project: Project, grants: Mapping[str, Sequence[Need]]) -> Project:
    """Draft the settings in which each of these servers has a table, with these grants added."""
    if not grants:
        return project
    users = project.root / SETTINGS_NAME
    draft = project.draft_of(users, str(users)) if project.user else project.settings_draft()
    text = SettingsText(draft.path, draft.shown, draft.after)
    for server, needs in grants.items():
        table, lists = ("servers", server, "sandbox"), dict[str, list[str]]()
        for kind, entry, _ in needs:
            lists.setdefault(kind, []).append(entry)
        text.set_default(table, lists)
        for kind, entries in lists.items():
            text.extend([*table, kind], entries)
    return project.edited(draft, text.text if draft.before else f"{text.text.rstrip()}\n")


def needs_of_launch(project: Project, declaration: Declaration, bounds: Bounds, *, writes: bool) -> Iterator[Need]:
    assert declaration.launch
    target = target_to_inspect(declaration, project.policy).target
    values = (target.env.get(name, "") for name in declaration.launch.env if name != "PATH")
    return drafting.of_launch(target, (each for each in values if os.sep in each), bounds, writes=writes)


def with_required_tables(project: Project, ids: Sequence[str]) -> Project:
    """Draft a table, from its launch alone, for each of these servers, or of all, that must have one and has none."""
    needs: dict[str, list[Need]] = {}
    policy, bounds = project.policy, project_bounds(project, writes=True)
    for each in project.configs.declarations:
        launch, pin = each.launch, (project.lock or {}).get(each.id)
        if not launch or launch.remote or each.off or (ids and each.id not in ids) or starts_image(launch.words):
            continue
        has_one = any(settings.sandbox_of(each.id) for settings in policy.layers) or (pin and pin.sandbox is not None)
        if policy.required_by("sandbox", each.id) and not has_one:
            needs.setdefault(each.id, []).extend(needs_of_launch(project, each, bounds, writes=True))
    drafts = {server: drafting.drafted(found, Grants(), bounds).grants for server, found in needs.items()}
    return with_grants(project, drafts)
