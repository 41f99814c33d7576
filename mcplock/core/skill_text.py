"""Holds the `allowed-tools` at the top of a SKILL.md to those of its entry, which are the ones that are pinned.

The extension has a client compare the two. One that does not would allow what nobody was asked about.
"""

import re
from collections.abc import Iterator

from mcplock.core.parts import PartPin, gained_kinds, is_like
from mcplock.core.skills import ALLOWED_TOOLS_KEY, allowed_tools

_FRONT_MATTER = r"(?s)[\s\ufeff]*+---[^\n\r]*+(.*?)(?:[\n\r]---[ \t]*+[\n\r]|\Z)"
# An escape could spell the key.
_MAY_ALLOW = r"(?i)allowed[-_]*tools|\\[xu\r\n]"
_LONGEST = 65_536


def allows_more(skill_file: bytes, pin: PartPin) -> bool:
    """Whether a client could take the file to allow a tool that the entry does not."""
    head = re.match(_FRONT_MATTER, skill_file.decode(errors="replace"))
    if not (head and re.search(_MAY_ALLOW, head[1])):
        return False
    if len(head[1]) > _LONGEST:
        return True
    return bool(gained_kinds(pin.allows, frozenset(allowed_tools(list(_rules_in(head[1]))))))


def _rules_in(head: str) -> Iterator[str]:
    """Give what each copy of the key holds. Clients accept much that is not YAML, so that is read key by key."""
    import yaml

    try:
        root = yaml.compose(head, Loader=yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError):
        members = re.split(r"(?<=[\n\r])(?=[^\s#-])", head.strip())
        if len(members) > 1:
            yield from (rule for member in members for rule in _rules_in(member))
        elif is_like(head.partition(":")[0].strip("\"' \t\r\n"), ALLOWED_TOOLS_KEY):
            yield head.partition(":")[2]
        return
    for key, value in root.value if isinstance(root, yaml.MappingNode) else ():
        if key.value == "<<":
            yield "<<"  # What is merged in could be anything, and no entry allows this.
        elif isinstance(key.value, str) and is_like(key.value, ALLOWED_TOOLS_KEY):
            items = value.value if isinstance(value, yaml.SequenceNode) else [value]
            yield from {item.value for item in items if isinstance(item.value, str) and not item.tag.endswith(":null")}
