"""What a path is: a credential, scratch space, or one of the runtime's own files."""

import re
from collections.abc import Iterable

from mcplock.observe.observation import Places

_CREDENTIAL = re.compile(
    r"""
    /(\.ssh | \.aws | \.azure | \.gnupg | \.kube | \.password-store | \.config/(gcloud|gh|op) | Library/Keychains
      | \.local/share/keyrings | run/secrets | mcplock(/state)?/logins)/
    | /(\.netrc | \.npmrc | \.pypirc | \.pgpass | \.my\.cnf | \.git-credentials | \.vault-token | \.docker/config\.json
      | \.cargo/credentials(\.toml)? | \.terraform\.d/credentials\.tfrc\.json | \.claude/\.credentials\.json
      | \.codex/auth\.json | \.gemini/oauth_creds\.json | Login\ Data | logins\.json | id_(rsa|ecdsa|ed25519)
      | \.env(\.(?!example$|sample$|template$)[\w.-]+)?)$
    | ^/etc/shadow$
    """,
    re.X,
)
_LAUNCHER_CREDENTIAL = re.compile(r"/(\.npmrc|\.netrc|\.docker/config\.json)$")
_SYSTEM = re.compile(
    r"""
    /(usr | bin | sbin | lib\w* | sys | nix/store | snap | opt/homebrew | System | Library/(Frameworks|Developer))/
    | /proc/(?!.*/(environ|mem)$)
    | /(private/)?etc/(ld\.so | ssl/(?!private) | pki/ | ca-cert | locale | python | java | gcrypt/ | alternatives/
      | (localtime|timezone|passwd|group|hosts|services|protocols|os-release|mime\.types|gitconfig)$
      | (nsswitch|resolv|host|gai)\.conf$)
    | [A-Z]:/(Windows|Program\ Files[^/]*)/
    """,
    re.X,
)
_PACKAGES = re.compile(
    r"""
    /(site-packages | dist-packages | node_modules | __pycache__ | lib/python3[\d.t]* | uv/\.tmp\w+
      | \.pyenv | \.nvm | \.asdf | \.volta | \.rustup | share/(mise|fnm|uv))/
    | /(pyvenv\.cfg | package\.json | openssl\.cnf | \.python-version | lib[^/]*\.(so[\d.]*|dylib))$
    """,
    re.X,
)
_DEVICE = re.compile(r"/dev/(null|zero|full|u?random|tty|ptmx|std(in|out|err)|(pts|fd)/\d*)$|/proc/(self|\d+)/(?!mem)")
_CACHE = re.compile(r"/(\.cache|__pycache__|Library/Caches|AppData/Local/Temp)/")


def is_credential(path: str) -> bool:
    return _CREDENTIAL.search(path) is not None and "/node_modules/" not in path and "/site-packages/" not in path


def is_launcher_credential(path: str) -> bool:
    """Whether a package manager reads it to sign in to its registry."""
    return _LAUNCHER_CREDENTIAL.search(path) is not None


def is_runtime_write(path: str) -> bool:
    return _DEVICE.match(path) is not None or "/__pycache__/" in path + "/"


def is_runtime_read(path: str, installations: Iterable[str]) -> bool:
    return bool(_SYSTEM.match(path) or _DEVICE.match(path) or _PACKAGES.search(path)) or _depth(path, installations) > 0


def installations_of(programs: Iterable[str], places: Places) -> list[str]:
    """The folder above each program's `bin`, unless the user's own files are in it too."""
    folders = {program.rpartition("/bin/")[0] for program in programs} - {"", f"{places.home}/.local"}
    return [folder for folder in folders if not any(_depth(own, [folder]) for own in (places.home, *places.working))]


def is_scratch(path: str, places: Places) -> bool:
    """Whether a path is temporary or a cache. The nearest folder decides: a project in /tmp is still a project."""
    scratch = _depth(path, (*places.temporary, *places.caches))
    own = _depth(path, (places.home, *places.working))
    return scratch >= max(own, 1) or _CACHE.search(path[max(own - 1, 0) :] + "/") is not None


def _depth(path: str, folders: Iterable[str]) -> int:
    """The length of the longest of `folders` that holds `path`, or 0."""
    prefixes = (folder.rstrip("/") + "/" for folder in folders)
    return max((len(prefix) for prefix in prefixes if (path + "/").startswith(prefix)), default=0)
