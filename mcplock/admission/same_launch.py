"""When two launches are the same server, however each is spelled: they share a key.

A key is the digest of what is run and of its arguments, or of a URL. It leaves out variables, headers, credentials,
the launcher and a package's version. Other arguments make another key, because a runner or a proxy cannot be told
from a server.
"""

import json
import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple
from urllib.parse import parse_qsl

from mcplock.core.deny_rules import normal_package
from mcplock.core.digests import digest_bytes
from mcplock.core.hosts import address_of
from mcplock.core.launch import split_words
from mcplock.core.launchers import PackageLaunch, parse, program_name
from mcplock.core.packages import Package

_SHELLS = ("sh", "bash", "zsh", "dash")
_INTERPRETERS = (*_SHELLS, "node", "python", "bun", "deno", "tsx", "ts-node", "ruby", "php", "perl", "java", "dotnet")
# What these run depends on the folder, as with `npm start`.
_FOLDER_RUNNERS = (
    *("npm", "pnpm", "yarn", "bun", "deno", "uv", "poetry", "pdm", "pipenv", "hatch", "pixi", "cargo", "go", "dotnet"),
    *("make", "just", "task", "mise", "mvn", "gradle", "bundle", "mix", "composer", "docker-compose"),
)
_FOLDER_FLAGS = ("--directory", "--prefix", "--dir", "--cwd", "-C")
# These turn a URL into a local server.
_PROXIES = ("mcp-remote", "mcp-proxy", "supergateway")
_PROXY_FLAGS = ("--sse", "--streamableHttp", "--url")
# They say which code a general image runs.
_CONTAINER_FLAGS = {"-v": "mount", "--volume": "mount", "--mount": "mount", "--entrypoint": "entry", "-w": "folder"}
_CONTAINER_FLAGS |= {"--workdir": "folder"}

_SCRIPT = r"[^:]*\.(?:py|[mc]?[jt]s|[jt]sx|sh|rb|php|pl|jar|dll|go|csproj)"
_PATH = rf"\.\.?|(?:\.{{0,2}}|~|[A-Za-z]:)[/\\].*|{_SCRIPT}(?::\w+)?|[^:]*\.(?:json|toml|ya?ml|db|sqlite3?)"
_URL = r"(?i)https?://.*"
# The name of a flag or a parameter. It is narrow, since what it matches tells no servers apart.
_CREDENTIAL = r"(?i)(?!--no-)[\w-]*(?:key|token|secret|passw(?:or)?d|bearer)"
_MOST_PREFIXES = 16


class Disk(NamedTuple):
    """What is asked of the machine."""

    # The real path of a name in a folder. It need not exist.
    locate: Callable[[str, str], str]
    exists: Callable[[str], bool]
    # The path of a program on the server's PATH.
    which: Callable[[str], str | None]
    python_path: Sequence[str] = ()


def key_of(*parts: object) -> str:
    return digest_bytes(json.dumps(parts).encode())


def url_key(url: str) -> str:
    return key_of("url", _normal_url(url))


def command_keys(argv: Sequence[str], folder: str, disk: Disk) -> frozenset[str]:
    words, folder = _without_prefixes(list(argv), disk.locate(folder, "."), disk)
    if not words:
        return frozenset()
    launch = parse(words)
    if isinstance(launch, PackageLaunch) and launch.start == 0 and not launch.in_script:
        name, args = launch.executable or launch.package.name, launch.args
        forms = [_of_package(launch, folder, disk)]
    else:
        name, args = _program(words[0]), tuple(words[1:])
        forms = _of_program(words, folder, disk)
    urls = [
        word
        for before, word in pairwise(["", *_split_flags(args)] if name in _PROXIES else [])
        if re.fullmatch(_URL, word) and (name == "mcp-remote" or before[:1] != "-" or before in _PROXY_FLAGS)
    ]
    return frozenset([*(key_of("command", form) for form in forms), *map(url_key, urls[:1])])


def _normal_url(url: str) -> str:
    """http and https count as one, and so do the ports that are usual for them."""
    if (address := address_of(url)) is None:
        return url
    host = "localhost" if address.host in ("127.0.0.1", "::1") else address.host
    query = sorted(pair for pair in parse_qsl(address.query, True) if not re.fullmatch(_CREDENTIAL, pair[0]))
    return json.dumps([host, None if address.port == address.usual_port else address.port, address.path, query])


def _program(word: str) -> str:
    return re.sub(r"^(?:py|pythonw?[\d.]*)$", "python", program_name(word.lower())).replace("nodejs", "node")


def _without_prefixes(words: list[str], folder: str, disk: Disk) -> tuple[list[str], str]:
    """Takes off `cmd /c`, `env A=b` and `sh -c`. Of a script, the last command is the server."""
    for _ in range(_MOST_PREFIXES):
        while words and (words[0] in ("exec", "call") or re.match(r"[A-Za-z_]\w*=", words[0])):
            words = words[1:]
        name, rest = _program(words[0]) if words else "", words[1:]
        if name == "env" and rest and not rest[0].startswith("-"):
            words = rest
            continue
        if name == "cmd" and "/c" in (lowered := [word.lower() for word in rest[:4]]):
            rest = rest[lowered.index("/c") + 1 :]
            script = split_words(rest[0]) if len(rest) == 1 else rest
        elif name in _SHELLS and len(rest) == 2 and re.fullmatch(r"-[a-z]*c", rest[0]):
            script = split_words(re.sub(r";(?=\s)|\n", " ; ", rest[1].strip()))
        else:
            break
        words = []
        for word in script:
            if word not in ("&&", ";"):
                words.append(word)
                continue
            folder = disk.locate(folder, words[-1]) if words[:1] == ["cd"] else folder
            words = []
    return words, folder


def _of_package(launch: PackageLaunch, folder: str, disk: Disk) -> object:
    if launch.package.ecosystem == "oci":
        image = launch.package
        # A tag that is no version may name another server in the same repository.
        tag = None if image.exact or image.version == "latest" else image.version
        options = sorted(
            (_CONTAINER_FLAGS[flag], re.sub(r"(?:^|(?<==))\.[^:,]*", lambda path: disk.locate(folder, path[0]), value))
            for flag, value, _ in launch.options
            if flag in _CONTAINER_FLAGS and value
        )
        return [_package_name(image, folder, disk), tag, options, _arguments(launch.args, None, disk)]
    for flag, value, _ in launch.options:
        folder = disk.locate(folder, value) if flag in _FOLDER_FLAGS and value else folder
    own = [each for each in launch.packages if launch.executable in (None, each.name.rpartition("/")[2])]
    if own and own[0].name in _INTERPRETERS:
        return _of_program([own[0].name, *launch.args], folder, disk)[0]
    names = sorted(_package_name(each, folder, disk) for each in own[:1] or launch.packages)
    return [names, None if own else launch.executable, _arguments(launch.args, folder, disk)]


def _package_name(package: Package, folder: str, disk: Disk) -> str:
    if package.source == "path":
        return disk.locate(folder, package.text.removeprefix("file:"))
    if package.source == "other":
        return _without_password(package.text)
    return f"{package.ecosystem}:{normal_package(package.ecosystem, package.name)}"


def _of_program(words: Sequence[str], folder: str, disk: Disk) -> list[object]:
    name, rest = _program(words[0]), _split_flags(words[1:])
    runs_folder = name in _FOLDER_RUNNERS or (name in ("docker", "podman") and rest[:1] == ["compose"])
    if runs_folder and (at := next((at for at, word in enumerate(rest[:-1]) if word in _FOLDER_FLAGS), -1)) >= 0:
        folder, rest = disk.locate(folder, rest[at + 1]), rest[:at] + rest[at + 2 :]
    if name not in _INTERPRETERS and not runs_folder:
        args = _arguments(rest, folder, disk)
        is_bare = not re.search(r"[/\\]", words[0])
        path = disk.which(words[0]) if is_bare else words[0]
        paths = [_program_path(path, folder, disk)] if path else []
        return [[each, *args] for each in (*paths, *[words[0]] * is_bare)]
    # Which interpreter runs a script, and with which switches, makes no other server.
    at = next((at for at, word in enumerate(rest) if word == "-m" or not re.fullmatch(r"-.*|run", word)), len(rest))
    first, after = rest[at] if at < len(rest) else "", rest[at + 1 :]
    if runs_folder and _program(first) in ("python", "node"):
        return _of_program(rest[at:], folder, disk)
    if name == "python" and first == "-m" and after:
        return [["-m", _module_home(after[0], words[0], folder, disk), after[0], *_arguments(after[1:], folder, disk)]]
    if re.fullmatch(_SCRIPT, first):
        return [[disk.locate(folder, first), *_arguments(after, folder, disk)]]
    named = first and not runs_folder and disk.locate(folder, first)
    if named and (disk.exists(named) or disk.exists(named := f"{named}.js")):
        return [[named, *_arguments(after, folder, disk)]]
    has_script = any(re.fullmatch(_SCRIPT, word) for word in rest)
    return [[name, None if has_script else folder, *_arguments(rest, folder, disk)]]


def _program_path(path: str, folder: str, disk: Disk) -> str:
    """A link to the program is not followed: a version manager's shims all lead to one file."""
    if re.fullmatch(_SCRIPT, path):
        return disk.locate(folder, path)
    parent, _, name = path.replace("\\", "/").rpartition("/")
    return f"{disk.locate(folder, parent + '/' if parent else '.')}/{name}"


def _module_home(module: str, interpreter: str, folder: str, disk: Disk) -> str | None:
    """Where a project's own module is. None for one that is installed, which is the same everywhere."""
    tops = [folder, *(disk.locate(folder, each) for each in disk.python_path)]
    if environment := re.fullmatch(r"(.+)[/\\](?:bin|Scripts)[/\\][^/\\]+", interpreter):
        tops.append(disk.locate(folder, f"{environment[1]}/.."))
    name = module.partition(".")[0]
    paths = (disk.locate(top, f"{below}{name}{end}") for top in tops for below in ("", "src/") for end in ("", ".py"))
    return next(filter(disk.exists, paths), None)


def _split_flags(words: Sequence[str]) -> list[str]:
    return [part for word in words for part in (word.split("=", 1) if word.startswith("--") else [word])]


def _arguments(words: Sequence[str], folder: str | None, disk: Disk) -> list[str]:
    """`folder` is None in a container, whose paths are not this machine's."""
    kept: list[str] = []
    for before, word in pairwise(["", *_split_flags(words)]):
        is_path = re.fullmatch(_PATH, word) is not None
        if re.fullmatch(_URL, word):
            kept.append(_normal_url(word))
        elif before[:1] == "-" and re.fullmatch(_CREDENTIAL, before) and not is_path and word[:1] != "-":
            kept.pop()  # The flag goes with its value.
        elif word == "--":
            continue
        elif folder and (is_path or (re.search(r"[./\\]", word) and disk.exists(disk.locate(folder, word)))):
            kept.append(disk.locate(folder, word))
        else:
            kept.append(_without_password(word))
    return kept


def _without_password(word: str) -> str:
    return re.sub(r"(://[^/:@]*):[^/@]*@", r"\1@", word)
