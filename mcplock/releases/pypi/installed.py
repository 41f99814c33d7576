"""What a launcher starts in place of a package from its index: a tool that is installed, or a project's own."""

import os
import tomllib
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from mcplock.core.errors import SERVER_ID
from mcplock.core.masking import without_login
from mcplock.core.release import NotLockableError, ReleaseError
from mcplock.releases.pypi import settings
from mcplock.releases.pypi.closure import distributions_in, is_from_index, pins_of, surplus
from mcplock.releases.pypi.lock import Pin, is_met
from mcplock.releases.pypi.tools import Tools


def installed_pins(tools: Tools) -> tuple[Pin, ...]:
    """Lists the packages of the tool that the launcher would start. Raises if the index's may be a stranger's."""
    launch = tools.launch
    if launch.repository:
        return ()
    if not launch.is_run_by_uvx(tools.backend):
        if any(Path(tools.target.cwd or "").glob(f"__pypackages__/*/lib/bin/{launch.executable}")):
            raise NotLockableError("pipx takes it from the project's `__pypackages__`, not from a registry")
        return ()
    if launch.skips_installed:
        return ()
    requests = launch.asked.requests
    name = requests[0].name
    folder = Path(tools.target.cwd or "", tools.tool_folder or tools.uv("tool dir").strip(), name)
    distributions = distributions_in(folder)
    pins = pins_of(distributions)
    if not all(is_met(request, pins) for request in requests):
        return ()
    theirs = _indexes_of_tool(folder, tools)
    own = _spelled(settings.uv_indexes(launch, tools.settings, tools.env).all, tools)
    escape = f"write `{name}@latest` in the config"
    if theirs - own:
        # uv passes over such a tool without a word.
        raise ReleaseError(
            f"`{name}` is installed as a uv tool with an index that this launch does not use, "
            "so the launch may get a stranger's package of that name",
            f"give the launch that index, or {escape} if you mean the other; then run `mcplock pin {SERVER_ID}`",
        )
    if not all(map(is_from_index, distributions)):
        raise NotLockableError(f"uv starts the installed tool `{name}`, which came from a path, a URL or git")
    more = surplus(map(str, requests), distributions)
    if own != theirs or launch.asked.options or more is None:
        return ()
    if more:
        raise NotLockableError(f"uv starts the installed tool `{name}`, with packages that the launch does not name")
    return pins


def _indexes_of_tool(folder: Path, tools: Tools) -> set[str]:
    try:
        options = tomllib.loads((folder / "uv-receipt.toml").read_text("utf-8"))["tool"].get("options", {})
    except (OSError, ValueError, KeyError, AttributeError):
        return set()
    return _spelled(settings.uv_indexes(tools.launch._replace(flags={}), options, {}).all, tools)


def _spelled(places: Iterable[str], tools: Tools) -> set[str]:
    """One spelling for each index or folder."""
    found = set()
    for place in places:
        if place.startswith("file:"):
            place = url2pathname(urlsplit(place).path)
        if "://" not in place:
            found.add(os.path.realpath(os.path.join(tools.target.cwd or "", place)))
        else:
            found.add(without_login(place).rstrip("/").lower())
    return found
