"""Finds the files that a command needs in order to run at all: the system's, its runtime's and its own code."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from mcplock.core.command_line import program_of, programs_in, python_modules
from mcplock.core.launch import Target
from mcplock.sandbox.access import Access, Bounds, is_within
from mcplock.sandbox.reach import PUBLIC, Reach, links_on, paths_in

_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store", "/gnu/store", "/snap", "/opt/google"),
    *("/opt/microsoft", "/home/linuxbrew/.linuxbrew/Cellar", "/var/lib/ca-certificates"),
    *("/var/cache/fontconfig", "/etc/ld.so.cache", "/System", "/Library/Frameworks", "/Library/Developer"),
    *("/Library/Apple", "/private/var/db/timezone", "/private/var/select"),
    *(f"/opt/homebrew/{name}" for name in ("Cellar", "bin", "lib", "opt", "share", "etc/ca-certificates")),
)
# Not the whole prefix, since `~/.local` and `~/.cargo` hold logins too.
_OF_A_PREFIX = ("bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg", "conf", "ssl/cacert.pem", "ssl/openssl.cnf")
_CODE = r"\.([cm]?[jt]s|pyz?|sh|rb|pl|php|jar|dll)$"
_CHOOSES_A_VERSION = (".python-version", ".node-version", ".nvmrc", ".tool-versions", "mise.toml", ".mise.toml")
CERTIFICATES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NIX_SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO"),
    *("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE"),
)
_SHIMS = r"/\.?(pyenv|nodenv|rbenv|asdf|mise)/shims$|/\.volta/bin$"
_MOST_PROGRAMS = 64
_LARGEST_BUNDLE = 4 * 2**20


def program_path(name: str, target: Target) -> str | None:
    cwd = target.cwd or os.getcwd()
    path = os.pathsep.join(os.path.join(cwd, each) for each in target.env.get("PATH", os.defpath).split(os.pathsep))
    with contextlib.suppress(ValueError):
        return shutil.which(os.path.join(cwd, name) if "/" in name else name, path=path)
    return None


def is_code(path: str) -> bool:
    """Whether an argument is a script, which is the server's own code and needs no grant."""
    return re.search(_CODE, path) is not None and os.path.isfile(path)


def system_paths(bounds: Bounds) -> list[str]:
    return around(_SYSTEM, bounds)


def runtime_paths(target: Target, reach: Reach) -> list[str]:
    """List what the command's programs and scripts need, as it is spelled. Not all of it exists."""
    bounds, is_given = reach.bounds, partial(_is_given, reach)
    install = [os.path.realpath(folder) for folder in target.install.folders] if target.install else []
    waiting = [program_path(name, target) for name in (*reach.programs, *programs_in(target.argv))]
    programs, needed = set[str](), list[str]()
    while waiting and len(programs) < _MOST_PROGRAMS:
        program = waiting.pop()
        if program is None or program in programs:
            continue
        # A program in its install lies among mcplock's own files, and still says which interpreter it needs.
        if not (is_given(program) or is_within(os.path.realpath(program), install)):
            continue
        programs.add(program)
        needed += [program, *_of_prefix(Path(program), target, bounds), *_beside_script(Path(program))]
        folder, name = os.path.split(program)
        if os.path.islink(program):
            waiting.append(os.path.normpath(os.path.join(folder, os.readlink(program))))
        waiting += [os.path.join(os.path.realpath(folder), name), os.path.realpath(program)]
        waiting += [program_path(interpreter, target) for interpreter in _interpreters(program)]
    for script in filter(is_given, filter(is_code, paths_in(target, bounds))):
        needed += [script, *_beside_script(Path(script))]
    needed += filter(_holds_only_certificates, (target.env.get(name, "") for name in CERTIFICATES))
    return list(filter(is_given, needed))


def _is_given(reach: Reach, path: str) -> bool:
    """Whether a path may count as code. A config can name any file, and a checkout or the server can make any link."""
    bounds, real = reach.bounds, os.path.realpath(path)
    screen = Access(bounds, screened=("/", bounds.root), is_trial=reach.is_trial)
    is_program = os.path.isfile(real) and os.access(real, os.X_OK)
    is_private = (is_program or is_code(real)) and not (screen.may_read(real) or re.search("/(bin|shims)/", real))
    if screen.is_secret(real) or (is_private and reach.is_trial):
        return False
    shared = [*reach.write, *([] if bounds.root == bounds.home else [bounds.root])]
    if real != path and any(is_within(link, shared) for link in links_on(path)):
        return is_program and not is_private
    return True


def _holds_only_certificates(path: str) -> bool:
    with contextlib.suppress(OSError, ValueError):
        if os.path.isabs(path) and os.path.isfile(path) and os.path.getsize(path) <= _LARGEST_BUNDLE:
            text = Path(path).read_bytes()
            return b"-----BEGIN CERTIFICATE-----" in text and b"PRIVATE KEY" not in text
    return False


def searched_folders(target: Target, runtime: Iterable[str]) -> set[str]:
    """Name the folders that Python lists in search of modules, and does without."""
    folders = {os.path.dirname(os.path.realpath(path)) for path in runtime if path.endswith(".py")}
    is_by_name = python_modules(target.argv) or ("python" in map(program_of, target.argv[:1]) and "-c" in target.argv)
    return {*folders, os.path.realpath(target.cwd or ".")} if is_by_name else folders


def _interpreters(program: str) -> list[str]:
    """Name what a script's first line starts, and the Python that a virtual environment was made from."""
    names = []
    with contextlib.suppress(OSError), open(program, "rb") as file:
        # pip and uv start a script through `sh` when the path of its Python is long, or has a space.
        if line := re.match(rb"#!(.*)(?:\n'''exec' (['\"]?)(/.*?)\2 \"\$0\")?", file.read(1024)):
            words = [*line[1].split(), *filter(None, [line[3]])]
            names += [os.fsdecode(word) for word in words if not word.startswith(b"-")]
    with contextlib.suppress(OSError, ValueError, IndexError):
        settings = (Path(program).parents[1] / "pyvenv.cfg").read_text()
        names += [f"{folder.strip()}/python3" for folder in re.findall(r"(?m)^home *= *(/.+)", settings)]
    return names


def _of_prefix(program: Path, target: Target, bounds: Bounds) -> Iterator[str]:
    prefix = program.parent.parent
    if re.search(_SHIMS, str(program.parent)):
        cwd = Path(target.cwd or os.getcwd())
        places = (cwd, *cwd.parents, Path(bounds.home))
        yield from (str(prefix), *(str(place / name) for place in places for name in _CHOOSES_A_VERSION))
    elif program.parent.name == "bin" and os.path.realpath(prefix) not in (bounds.home, bounds.root):
        yield from (str(prefix / name) for name in _OF_A_PREFIX)


def _beside_script(script: Path) -> Iterator[str]:
    """The packages that Node.js finds from a script, and the manifest that says how to read it."""
    if outermost := next((each for each in reversed(script.parents) if each.name == "node_modules"), None):
        yield str(outermost)
    elif script.suffix.endswith(("js", "ts")):
        manifests = (each / "package.json" for each in script.parents)
        if manifest := next(filter(os.path.isfile, manifests), None):
            yield from (str(manifest), str(manifest.with_name("node_modules")))


def around(paths: Iterable[str], bounds: Bounds) -> list[str]:
    """Resolve paths that are to be given whole. A folder that holds a sensitive one gives way to its other entries."""
    holes = (*bounds.sensitive, *PUBLIC, "/usr/local/var")
    waiting, found = list(dict.fromkeys(map(os.path.realpath, paths))), []
    while waiting:
        path = waiting.pop()
        if path in holes or is_within(path, bounds.hidden) or not (os.path.isdir(path) or os.path.isfile(path)):
            continue
        if not any(is_within(hole, [path]) for hole in holes):
            found.append(path)
            continue
        with contextlib.suppress(OSError), os.scandir(path) as entries:
            waiting += [entry.path for entry in entries if not entry.is_symlink()]
    return found
