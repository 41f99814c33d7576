"""Asks npm who published some versions, and whether with provenance."""

import json
from collections.abc import Collection, Mapping, Sequence
from functools import partial

from mcplock.core.jsontext import object_in
from mcplock.core.release_changes import Origin
from mcplock.releases.npm.command import Npm, scratch, write
from mcplock.system.threads import run_all

_FIRST = 8
_AT_ONCE = 25
_PROCESSES = 4


def origins(npm: Npm, versions: Mapping[str, Collection[str]]) -> dict[tuple[str, str], Origin]:
    """Gives the origin of each name and version for which the registry has one. Raises `ReleaseError`."""
    names = list(versions)
    found = _ask(npm, names[:_FIRST], versions)
    if found:  # Many mirrors say it of no package.
        batches = [names[at : at + _AT_ONCE] for at in range(_FIRST, len(names), _AT_ONCE)]
        for more in run_all([("npm", partial(_ask, npm, batch, versions)) for batch in batches], _PROCESSES):
            found |= more
    return found


def _ask(npm: Npm, names: Sequence[str], versions: Mapping[str, Collection[str]]) -> dict[tuple[str, str], Origin]:
    """`npm view` takes one package, or every workspace of a project. So each package gets a workspace of its name."""
    wanted = "||".join(sorted({version for name in names for version in versions[name]}))
    with scratch() as folder:
        write(folder, {"package.json": json.dumps({"workspaces": [str(number) for number in range(len(names))]})})
        for number, name in enumerate(names):
            write(folder / str(number), {"package.json": json.dumps({"name": name})})
        fields = ("name", "version", "_npmUser", "dist.attestations")
        answers = object_in(npm.run_in(folder, "view", "--workspaces", f".@{wanted}", *fields).out)
    found = {}
    for answer in answers.values():
        for each in answer if isinstance(answer, list) else [answer]:
            if isinstance(each, dict) and (each.get("_npmUser") or each.get("dist.attestations")):
                origin = Origin(_account(each.get("_npmUser")), bool(each.get("dist.attestations")))
                found[str(each.get("name")), str(each.get("version"))] = origin
    return found


def _account(user: object) -> str | None:
    """npm prints a person as `name <address>`, and a trusted publisher as an object."""
    name = user.get("name") if isinstance(user, dict) else user
    return name.partition(" <")[0] if isinstance(name, str) else None
