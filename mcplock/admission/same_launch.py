"""When two launches are the same server, however each is spelled: they share a key.

A key is the digest of what is run and of its arguments, or of a URL. It leaves out variables, headers, credentials,
the launcher and a package's version. Other arguments make another key, because a runner or a proxy cannot be told
from a server.
"""

import json
import re
from collections.abc import Callable, Sequence
from itertools import dropwhile, pairwise
from typing import NamedTuple
from urllib.parse import parse_qsl

from mcplock.core.command_line import SHELLS, last_command, program_name, program_of
from mcplock.core.deny_rules import normal_package
from mcplock.core.digests import key_of
from mcplock.core.launchers import PackageLaunch, parse
from mcplock.core.packages import Package
from mcplock.core.patterns import address_of

_INTERPRETERS = (*SHELLS, "node", "python", "bun", "deno", "tsx", "ts-node", "ruby", "php", "perl", "java", "dotnet")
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


class Disk(NamedTuple):
    """What is asked of the machine."""

    # The real path of a name in a folder. It need not exist.
    locate: Callable[[str, str], str]
    exists: Callable[[str], bool]
    # The path of a program on the server's PATH.
    which: Callable[[str], str | None]
    python_path: Sequence[str] = ()


def url_key(url: str) -> str:
    return key_of("url", _normal_url(url))


def command_keys(argv: Sequence[str], folder: str, disk: Disk) -> frozenset[str]:
    """Make the keys of a command that starts in `folder`. Of a script, the last command is the server."""
    words, entered = last_command(argv)
    if not words:
        return frozenset()
    for each in (".", *entered):
        folder = disk.locate(folder, each)
    launch = parse(words)
    if isinstance(launch, PackageLaunch) and launch.start == 0 and not launch.in_script:
        forms = [_of_package(launch, folder, disk)]
        url = proxied_url(launch.executable or launch.package.name, launch.args)
    else:
        forms = _of_program(words, folder, disk)
        url = proxied_url(_program(words[0]), words[1:])
    keys = frozenset(key_of("command", form) for form in forms)
    return keys | {url_key(url)} if url else keys


def proxied_url(program: str, args: Sequence[str]) -> str | None:
    """Find the URL that a known proxy is given."""
    if program not in _PROXIES:
        return None
    for before, word in pairwise(["", *_split_flags(args)]):
        is_for_another_flag = before.startswith("-") and before not in _PROXY_FLAGS and program != "mcp-remote"
        if re.fullmatch(_URL, word) and not is_for_another_flag:
            return word
    return None


def _normal_url(url: str) -> str:
    """http and https count as one, and so do the ports that are usual for them."""
    if (address := address_of(url)) is None:
        return url
    host = "localhost" if address.host in ("127.0.0.1", "::1") else address.host
    query = sorted(pair for pair in parse_qsl(address.query, True) if not re.fullmatch(_CREDENTIAL, pair[0]))
    return json.dumps([host, None if address.port == address.usual_port else address.port, address.path, query])


def _program(word: str) -> str:
    # Stored keys know a free-threaded Python, such as `python3.13t`, as any other executable.
    name = program_name(word.lower())
    return name if name.endswith("t") else program_of(word)


def _of_package(launch: PackageLaunch, folder: str, disk: Disk) -> object:
    if launch.package.ecosystem == "oci":
        return _of_image(launch, folder, disk)
    for flag, value, _ in launch.options:
        if flag in _FOLDER_FLAGS and value:
            folder = disk.locate(folder, value)
    args = _arguments(launch.args, folder, disk)
    own = next((each for each in launch.packages if launch.executable in (None, each.name.rpartition("/")[2])), None)
    if own is None:
        return [sorted(_package_name(each, folder, disk) for each in launch.packages), launch.executable, args]
    if own.name in _INTERPRETERS:
        return _of_program([own.name, *launch.args], folder, disk)[0]
    return [[_package_name(own, folder, disk)], None, args]


def _of_image(launch: PackageLaunch, folder: str, disk: Disk) -> object:
    image = launch.package
    # A tag that is no version may name another server in the same repository.
    tag = None if image.exact or image.version == "latest" else image.version
    options = sorted(
        (_CONTAINER_FLAGS[flag], re.sub(r"(?:^|(?<==))\.[^:,]*", lambda path: disk.locate(folder, path[0]), value))
        for flag, value, _ in launch.options
        if flag in _CONTAINER_FLAGS and value
    )
    return [_package_name(image, folder, disk), tag, options, _arguments(launch.args, None, disk)]


def _package_name(package: Package, folder: str, disk: Disk) -> str:
    if package.source == "path":
        return disk.locate(folder, package.text.removeprefix("file:"))
    if package.source == "other":
        return _without_password(package.text)
    return f"{package.ecosystem}:{normal_package(package.ecosystem, package.name)}"


def _of_program(words: Sequence[str], folder: str, disk: Disk) -> list[object]:
    """Describe what a command runs that names no package, in each form that another launch could share."""
    name, args = _program(words[0]), _split_flags(words[1:])
    if name in _FOLDER_RUNNERS or (name in ("docker", "podman") and args[:1] == ["compose"]):
        return _of_folder_runner(name, args, folder, disk)
    if name in _INTERPRETERS:
        return [_of_interpreter(words[0], args, folder, disk)]
    arguments = _arguments(args, folder, disk)
    return [[each, *arguments] for each in _executable_names(words[0], folder, disk)]


def _of_folder_runner(name: str, args: list[str], folder: str, disk: Disk) -> list[object]:
    for at, (flag, value) in enumerate(pairwise(args)):
        if flag in _FOLDER_FLAGS:
            folder, args = disk.locate(folder, value), args[:at] + args[at + 2 :]
            break
    first, *after = _what_is_run(args)
    if _program(first) in ("python", "node"):
        return _of_program([first, *after], folder, disk)
    if re.fullmatch(_SCRIPT, first):
        return [[disk.locate(folder, first), *_arguments(after, folder, disk)]]
    return [_as_a_whole(name, args, folder, disk)]


def _of_interpreter(program: str, args: list[str], folder: str, disk: Disk) -> object:
    """Which interpreter runs a script, and with which switches, makes no other server."""
    name = _program(program)
    first, *after = _what_is_run(args)
    if name == "python" and first == "-m" and after:
        module, *after = after
        return ["-m", _module_home(module, program, folder, disk), module, *_arguments(after, folder, disk)]
    if first:
        path = disk.locate(folder, first)
        if re.fullmatch(_SCRIPT, first) or disk.exists(path):
            return [path, *_arguments(after, folder, disk)]
        if disk.exists(f"{path}.js"):
            return [f"{path}.js", *_arguments(after, folder, disk)]
    return _as_a_whole(name, args, folder, disk)


def _what_is_run(args: list[str]) -> list[str]:
    """Skip a runner's own flags and its `run`. If nothing is left, return one empty word."""
    return list(dropwhile(lambda word: word != "-m" and re.fullmatch(r"-.*|run", word), args)) or [""]


def _as_a_whole(name: str, args: list[str], folder: str, disk: Disk) -> object:
    """Describe a command by all its words. Unless one is a script, what it runs depends on the folder."""
    has_script = any(re.fullmatch(_SCRIPT, word) for word in args)
    return [name, None if has_script else folder, *_arguments(args, folder, disk)]


def _executable_names(program: str, folder: str, disk: Disk) -> list[str]:
    """Return a program's path, and its bare name too if it is started by that."""
    if re.search(r"[/\\]", program):
        return [_program_path(program, folder, disk)]
    path = disk.which(program)
    return [_program_path(path, folder, disk), program] if path else [program]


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
