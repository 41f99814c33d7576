"""A Python package index on loopback, for the real uv and pip. It can publish, tamper and go away."""

import base64
import hashlib
import io
import json
import os
import re
import tarfile
import tempfile
import threading
import zipfile
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

# It answers the legacy handshake, and needs nothing but the standard library.
_SERVER = """
import importlib.util, json, os, pathlib, sys

def act(write={}, read=(), load=()):
    # As npm_server.js does.
    here = pathlib.Path(__file__).parent
    for name, text in write.items():
        (here / name).parent.mkdir(parents=True, exist_ok=True)
        (here / name).write_text(text)
    return {
        "read": [(here / name).read_text() if (here / name).exists() else None for name in read],
        "loaded": [importlib.util.find_spec(name) is not None for name in load],
    }

def whoami(arguments):
    modules = {name: importlib.import_module(name.replace("-", "_")) for name in DEPENDENCIES}
    return {
        **act(**arguments),
        "file": __file__,
        "version": VERSION,
        "dependencies": {name: module.VERSION for name, module in modules.items()},
        "tampered": TAMPERED or any(module.TAMPERED for module in modules.values()),
        "program": sys.argv[0],
        "argv": sys.argv[1:],
        "cwd": os.getcwd(),
        "env": dict(os.environ),
        "python": list(sys.version_info[:2]),
    }

def main():
    for line in sys.stdin:
        message = json.loads(line)
        if "id" not in message or "method" not in message:
            continue
        arguments = message.get("params", {}).get("arguments", {})
        results = {
            "initialize": lambda: {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": __name__, "version": VERSION},
            },
            "ping": dict,
            "tools/list": lambda: {"tools": TOOLS},
            "tools/call": lambda: {"content": [{"type": "text", "text": json.dumps(whoami(arguments))}]},
        }
        result = results.get(message["method"])
        answer = {"result": result()} if result else {"error": {"code": -32601, "message": "Method not found"}}
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}), flush=True)
"""

# The wheel is in the source distribution already. Confined, it can leave no mark, and has the index make one.
_BACKEND = """
import json, os, pathlib, zipfile

seen = {{}}
try:
    pathlib.Path({mark!r}).touch()
    needs = []
except OSError:
    needs = [{marker!r}]
{code}

def get_requires_for_build_wheel(config_settings=None):
    return needs

def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    if {fails!r}:
        raise SystemExit("no compiler")
    with zipfile.ZipFile({wheel!r}) as old, zipfile.ZipFile(os.path.join(wheel_directory, {wheel!r}), "w") as new:
        for name in old.namelist():
            new.writestr(name, json.dumps({{**os.environ, **seen}}) if name.endswith("/build.json") else old.read(name))
    return {wheel!r}
"""
# The package that a confined build asks for: the file that any index then makes.
_MARKS = {}

WHOAMI = {"name": "whoami", "description": "Says what is running.", "inputSchema": {"type": "object"}}


@dataclass
class _File:
    name: str
    data: bytes
    requires_python: str | None
    uploaded: datetime | None


class PythonIndex:
    def __init__(self):
        self._scratch = tempfile.TemporaryDirectory(prefix="python-index-")
        self.folder = Path(self._scratch.name)
        # The path of each request.
        self.requests = []
        # If set, `user:password`, without which every request is refused.
        self.login = None
        # Whether listings give hashes.
        self.hashes = True
        self._files = {}
        self._published = {}
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _handler(self))
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        self.url = f"http://127.0.0.1:{self._server.server_port}/simple/"
        self.env = {
            "UV_DEFAULT_INDEX": self.url,
            "UV_CACHE_DIR": str(self.folder / "uv-cache"),
            "UV_TOOL_DIR": str(self.folder / "uv-tools"),
            "UV_HTTP_RETRIES": "0",
            "UV_PYTHON_DOWNLOADS": "never",
            "PIP_INDEX_URL": self.url,
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_FIND_LINKS": "",
            "PIP_CACHE_DIR": str(self.folder / "pip-cache"),
            "PIP_RETRIES": "0",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "NO_PROXY": "127.0.0.1",
        }

    def publish(
        self,
        name,
        version,
        *,
        dependencies=(),
        sdist=False,
        tag="py3-none-any",
        requires_python=None,
        age=timedelta(days=30),
        executables=(),
        pipx_run=None,
        code="",
        files=None,
        build_fails=False,
        in_build="",
        build_needs=(),
    ):
        """Adds one file. `dependencies` are requirements, such as `a>=1; extra == "b"`. `age=None` gives no time."""
        stem = f"{_module(name)}-{version}"
        wheel = f"{stem}-{tag}.whl"
        headers = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {each}" for each in dependencies)]
        headers += [f"Provides-Extra: {extra}" for extra in re.findall(r'extra == "(\w+)"', " ".join(dependencies))]
        headers += [f"Requires-Python: {requires_python}"] if requires_python else []
        metadata = "\n".join(["Metadata-Version: 2.1", *headers, ""])
        entry_points = "".join(f"{each} = {_module(name)}:main\n" for each in executables)
        entry_points += f"[pipx.run]\n{pipx_run} = {_module(name)}:main\n" if pipx_run else ""

        def build(tampered):
            data = _wheel(
                f"{stem}.dist-info",
                {
                    f"{_module(name)}.py": f"VERSION = {version!r}\nTAMPERED = {tampered}\n{code}",
                    **(files or {}),
                    f"{stem}.dist-info/METADATA": metadata,
                    f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
                    f"{stem}.dist-info/entry_points.txt": f"[console_scripts]\n{entry_points}",
                    **({f"{stem}.dist-info/build.json": ""} if sdist else {}),
                },
            )
            if not sdist:
                return data
            marker = _module(f"built_{name}_{self.folder.name}x")
            _MARKS[marker] = mark = self._mark(name)
            backend = _BACKEND.format(mark=str(mark), marker=marker, wheel=wheel, fails=build_fails, code=in_build)
            system = (
                f'[build-system]\nrequires = {list(build_needs)}\nbuild-backend = "backend"\nbackend-path = ["."]\n'
            )
            members = {"PKG-INFO": metadata, "pyproject.toml": system, "backend.py": backend}
            return _tar(stem, {**{path: text.encode() for path, text in members.items()}, wheel: data})

        uploaded = None if age is None else datetime.now(UTC) - age
        file = _File(f"{stem}.tar.gz" if sdist else wheel, build(False), requires_python, uploaded)
        self._files.setdefault(_module(name), {})[file.name] = file
        self._published.setdefault((name, version), []).append((file, build))

    def publish_server(self, name, version, tools=(), dependencies=(), *, executables=None, at_start="", **options):
        """`whoami` comes before `tools`, which are definitions. It reports the dependencies that have no marker."""
        plain = [re.match(r"[\w-]+", each)[0] for each in dependencies if ";" not in each]
        code = f"DEPENDENCIES = {plain!r}\nTOOLS = {[WHOAMI, *tools]!r}\n{_SERVER}\n{at_start}"
        executables = [name] if executables is None else executables
        self.publish(name, version, dependencies=dependencies, executables=executables, code=code, **options)

    def file_of(self, name, version):
        return self._published[name, version][-1][0]

    def tamper(self, name, version):
        """Other bytes under the same names. The listing gives their hashes, as that of a hostile index would."""
        for file, build in self._published[name, version]:
            file.data = build(True)

    def was_built(self, name):
        """Whether the build backend of a source distribution has run since this was last asked."""
        ran = self._mark(name).exists()
        self._mark(name).unlink(missing_ok=True)
        return ran

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def close(self):
        self.stop()
        self._scratch.cleanup()

    def _mark(self, name):
        return self.folder / f"built-{name}"

    def _answer(self, path):
        if (asked := _module(path.strip("/").removeprefix("simple/"))) in _MARKS:
            _MARKS[asked].touch()
            if asked not in self._files:
                self.publish(asked, "1.0")
        match path.strip("/").split("/"):
            case ["simple", name] if _module(name) in self._files:
                files = [self._listed(name, file) for file in self._files[_module(name)].values()]
                listing = {"meta": {"api-version": "1.1"}, "name": name, "files": files}
                return 200, "application/vnd.pypi.simple.v1+json", json.dumps(listing).encode()
            case ["files", name, file] if file in self._files.get(_module(name), ()):
                return 200, "application/octet-stream", self._files[_module(name)][file].data
        return 404, "text/plain", b""

    def _listed(self, name, file):
        return {
            "filename": file.name,
            "url": f"/files/{name}/{file.name}",
            "hashes": {"sha256": hashlib.sha256(file.data).hexdigest()} if self.hashes else {},
            "requires-python": file.requires_python,
            "size": len(file.data),
            **({"upload-time": file.uploaded.strftime("%Y-%m-%dT%H:%M:%S.%fZ")} if file.uploaded else {}),
        }


def seen_by_build(installs):
    """The variables of the last build that is installed below the folder, and what its code put in `seen`."""
    file = max(installs.rglob("build.json"), key=os.path.getctime)
    return json.loads(file.read_text())


def as_pip_reads(text):
    """The name, version and hashes of each requirement, by pip's own parser."""
    from pip._internal.req.req_file import parse_requirements
    from pip._vendor.packaging.requirements import Requirement

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "r.txt").write_bytes(text.encode())
        entries = list(parse_requirements(str(Path(folder, "r.txt")), session=None))
    found = set()
    for entry in entries:
        requirement = Requirement(entry.requirement)
        hashes = frozenset(f"{kind}:{each}" for kind, values in entry.options["hashes"].items() for each in values)
        found.add((requirement.name, str(requirement.specifier).removeprefix("=="), hashes))
    return found


def _handler(index):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            index.requests.append(self.path)
            wanted = index.login and f"Basic {base64.b64encode(index.login.encode()).decode()}"
            refused = wanted and self.headers["Authorization"] != wanted
            status, kind, body = (401, "text/plain", b"") if refused else index._answer(self.path)
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            # As on the public index, a file may be cached for good.
            self.send_header("Cache-Control", "max-age=365000000, immutable" if "/files/" in self.path else "no-cache")
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *args):
            pass

    return Handler


def _module(name):
    return re.sub(r"[-_.]+", "_", name).lower()


def _wheel(info, members):
    members[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*members, f"{info}/RECORD"])
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, text in members.items():
            archive.writestr(zipfile.ZipInfo(path, (2020, 1, 1, 0, 0, 0)), text)
    return buffer.getvalue()


def _tar(stem, members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for path, data in members.items():
            info = tarfile.TarInfo(f"{stem}/{path}")
            info.size, info.mtime = len(data), 1_600_000_000
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()
