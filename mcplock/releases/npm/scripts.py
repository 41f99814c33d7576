"""Runs the npm commands that run a package's own code. In a sandbox, npm has no settings file and no cache of yours."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from mcplock.audit.warnings import warn_once
from mcplock.core.launch import Target
from mcplock.releases import running
from mcplock.releases.manifest import files_in
from mcplock.releases.npm.command import Npm, NpmError, own_files, scratch
from mcplock.releases.npm.fence import fence_of
from mcplock.releases.npm.npmrc import text_of
from mcplock.releases.scripts import Script
from mcplock.system import folders

_FAILED = "an install script that was allowed failed", "see what it said"
# The gateway takes these for the script, and keeps their logins.
_PROXIES = {"proxy": "HTTP_PROXY", "https_proxy": "HTTPS_PROXY", "noproxy": "NO_PROXY"}
_PLACES = ("userconfig", "globalconfig", "cache", "devdir", "logs_dir", "prefix", "tmp")
_CERTIFICATE = r"(?s)-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----"
# Where node-gyp keeps the headers of each version of Node.js, on Linux and on macOS.
_HEADERS = (".cache/node-gyp", "Library/Caches/node-gyp")


def rebuild(npm: Npm, folder: Path, packages: Mapping[str, str]) -> None:
    """Runs the install scripts of packages, by location. To npm a name is an alias, which any package can take."""
    script = Script(f"the install script of {' or '.join(sorted(set(packages.values())))}", npm.root)
    words = ("--rebuild-bundle=false", "--foreground-scripts=false", *(str(folder / at) for at in packages))
    with own_files(), script.leaving_no_link(folder, Target(cwd=str(npm.cwd), env=npm.env)):
        lost = _run(npm, script, folder, ["rebuild", *words], {"dangerously_allow_all_scripts": "true"})
    if lost:
        warn_once((script.what, lost), f"{script.what} wrote ~/{lost} in a home of its own, which is not kept")


def run_in_checkout(npm: Npm, folder: Path, package: str, name: str) -> None:
    _run(npm, Script(f"the `{name}` script of {package}", npm.root), folder, ["run", name], {})


def _run(npm: Npm, script: Script, folder: Path, words: Sequence[str], variables: Mapping[str, str]) -> str | None:
    """Returns a file or folder that the script left in its home, if there is one."""
    words = [words[0], "--ignore-scripts=false", *words[1:]]
    try:
        if not script.is_confined:
            npm.without_logins().run_in(
                folder, *words, start=lambda target: script.run(target, [folder]), variables=variables
            )
            return None
        with scratch() as place:
            _run_confined(npm, script, folder, place, words, variables)
            with own_files():
                written = (name for name, entry in files_in(place / "home") if not entry.is_symlink())
                return min(("/".join(name.split("/")[:2]) for name in written if not _is_headers(name)), default=None)
    except NpmError as error:
        # npm names its log, which has gone with the scratch folder.
        said = [line for line in error.quoted if not (script.is_confined and "/_logs/" in line)]
        raise script.failure(*_FAILED, said) from None


def _run_confined(
    npm: Npm, script: Script, folder: Path, place: Path, words: Sequence[str], variables: Mapping[str, str]
) -> None:
    settings = {name: value for name, value in npm.plain_settings().items() if name not in _PLACES}
    proxies = {variable: settings.pop(name) for name, variable in _PROXIES.items() if name in settings}
    if "HTTP_PROXY" in proxies:  # For npm, `proxy` serves both.
        proxies.setdefault("HTTPS_PROXY", proxies["HTTP_PROXY"])
    with own_files():
        (own := place / "npm").mkdir()
        # A project's .npmrc could name any file here, so the script gets only the certificates in it.
        if cafile := settings.pop("cafile", None):
            found = re.findall(_CERTIFICATE, text_of(npm.cwd / os.path.expanduser(cafile)))
            (own / "cafile").write_text("\n".join(found), "utf-8")
            settings["cafile"] = str(own / "cafile")
    settings |= {name: str(own / name) for name in ("userconfig", "globalconfig", "cache")}
    env = {
        name: value for name, value in npm.without_logins().env.items() if not name.lower().startswith("npm_config_")
    }
    env |= proxies | {f"npm_config_{name}": value for name, value in settings.items()}
    headers = Path(os.path.realpath(npm.cwd / os.path.expanduser(settings.get("nodedir", "/usr")) / "include/node"))
    read = [fence_of(folder)] if words[0] == "rebuild" else []
    read += [headers] if os.path.isfile(headers / "node_api.h") else []
    home = folders.home()
    cached = [str(each.relative_to(home)) for name in _HEADERS for each in (home / name).glob("[0-9]*")]

    def start(target: Target) -> running.Finished:
        kept = [name for name in target.env if name.startswith(("npm_config_", "NODE_USE_"))]
        return script.run(target, [folder, own], read=read, variables=kept, home=place / "home", in_home=cached)

    npm.run_alone(folder, env, *words, start=start, variables=variables)


def _is_headers(name: str) -> bool:
    return name.startswith(_HEADERS)
