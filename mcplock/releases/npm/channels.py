"""Which versions may stand in for the one that a tag points at."""

import re
from collections.abc import Collection, Mapping, Sequence

# Of one request to npm.
MOST_STAND_INS = 100


def in_channel_of(head: str, versions: Sequence[str], tags: Mapping[str, str]) -> list[str]:
    """Lists `head`, and the versions before it that are in its channel or are releases."""
    if head not in versions:
        return []
    releases = [each for each in versions[: versions.index(head)] if _label(each) is None]
    return list(dict.fromkeys([*releases, *stand_ins(head, versions, tags, set(versions)), head]))


def stand_ins(head: str, versions: Sequence[str], tags: Mapping[str, str], usable: Collection[str]) -> list[str]:
    """Those of the `usable` versions that are in the channel of `head`. `versions` are in npm's order, lowest first.

    npm keeps no history of a tag. Left to itself, it falls back from `latest` to a higher version that is under `next`,
    and from `next` to `latest`, past the prerelease before.
    """
    earlier = [each for each in versions[: versions.index(head)] if each in usable]
    found = [each for each in earlier if _label(each) is None]
    if (own := _label(head)) is not None:
        foreign = set(map(_label, tags.values())) - {own}
        since_release = earlier[earlier.index(found[-1]) + 1 :] if found else earlier
        found = [each for each in since_release if _label(each) not in foreign] or found
    # npm would prefer `latest` to a higher one.
    return [each for each in found if each != tags.get("latest") or each == found[-1]]


def _label(version: str) -> str | None:
    """Such as `beta`. None for a version that is no prerelease."""
    found = re.match(r"[^-+]*-([A-Za-z]*)", version)
    return found[1] if found else None
