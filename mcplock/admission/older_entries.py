"""Opens an entry whose launch digests cover only the names of variables and headers."""

from mcplock.config.other_code import may_load_code
from mcplock.core.launch import Launch
from mcplock.core.lock import ServerPin
from mcplock.project import Project


def with_current_digests(entry: ServerPin, project: Project, server: str, launch: Launch | None) -> ServerPin:
    """The entry, with today's digest of each launch that it lists under the older one.

    It cannot say which value was approved for a variable that loads code, so such a launch stays new to it.
    """
    if launch and launch.digest in entry.launches and len(entry.launches) == 1:
        return entry
    declared = [each.launch for each in project.configs.declarations if each.id == server]
    renamed: dict[str, frozenset[str]] = {}
    for each in filter(None, (launch, *declared)):
        older = each.names_only_digest
        if older in entry.launches and not any(may_load_code(name, value or "") for name, value in each.env.items()):
            renamed[older] = renamed.get(older, frozenset()) | {each.digest}
    return entry.with_digests(renamed)
