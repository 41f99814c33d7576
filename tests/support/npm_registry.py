"""A loopback registry for the real npm. It publishes, tampers, stalls and goes away."""

import base64
import contextlib
import gzip
import hashlib
import io
import json
import shutil
import tarfile
import tempfile
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

WHOAMI = {"name": "whoami", "description": "Says what is running.", "inputSchema": {"type": "object"}}
# A server appends a line of JSON to the file that this variable names when it starts. Tampered code appends TAMPERED.
STARTS_FILE = "STARTS_FILE"
TAMPERED = '{"tampered":true}'

SERVER = "#!/usr/bin/env node\n" + Path(__file__).with_name("npm_server.js").read_text()
_TAMPERING = f"""
if (process.env.{STARTS_FILE}) require("fs").appendFileSync(process.env.{STARTS_FILE}, '{TAMPERED}\\n');
"""


class Published(NamedTuple):
    manifest: dict
    files: dict
    tarball: bytes
    time: datetime
    # Replaces members of the manifest in the registry's answer only.
    listed: dict


def integrity_of(data, algorithm="sha512"):
    return f"{algorithm}-{base64.b64encode(hashlib.new(algorithm, data).digest()).decode()}"


def _tarball(manifest, files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in {"package.json": json.dumps(manifest), **files}.items():
            data = content.encode() if isinstance(content, str) else content
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return gzip.compress(packed.getvalue(), mtime=0)


def _stamp(time):
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


class NpmRegistry:
    def __init__(self, token=None):
        self.token = token
        # The path of each request, unquoted.
        self.requests = []
        # Path: the status that it is refused with.
        self.refused = {}
        self.packages, self.tags, self._withdrawn = {}, {}, {}
        # Whether listings say when each version appeared.
        self.dates = True
        # Whether they give no stronger hash than SHA-1, as those of Azure Artifacts do.
        self.sha1_only = False
        self._flowing = threading.Event()
        self._flowing.set()
        self._folder = Path(tempfile.mkdtemp(prefix="npm-registry-"))
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.registry = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        self.cache, self.userconfig = self._folder / "cache", self._folder / "npmrc"
        self.userconfig.write_text(self.login if token else "")
        self.env = {
            "npm_config_registry": self.url,
            "npm_config_cache": str(self.cache),
            "npm_config_userconfig": str(self.userconfig),
            "npm_config_globalconfig": str(self._folder / "no-global-npmrc"),
            "npm_config_fetch_retries": "0",
            "npm_config_update_notifier": "false",
            "npm_config_audit": "false",
            "npm_config_fund": "false",
        }

    @property
    def login(self):
        """The line of an .npmrc that gives the token."""
        return f"{self.url.removeprefix('http:')}:_authToken={self.token}\n"

    @property
    def downloads(self):
        return [path for path in self.requests if path.endswith(".tgz")]

    def publish(
        self, name, version, *, optional=None, files=None, age=timedelta(days=30), tag="latest", listed=None, **manifest
    ):
        """`manifest` is the rest of package.json, such as `dependencies`, `scripts` and `bin`."""
        manifest = {"name": name, "version": version, "optionalDependencies": optional, **manifest}
        manifest = {key: value for key, value in manifest.items() if value is not None}
        files = {"index.js": "", **(files or {})}
        published = Published(manifest, files, _tarball(manifest, files), datetime.now(UTC) - age, listed or {})
        self.packages.setdefault(name, {})[version] = published
        if tag:
            self.tags.setdefault(name, {})[tag] = version

    def publish_server(self, name, version, tools=(WHOAMI,), *, files=None, **more):
        """A call of any tool returns JSON: name, version, dependencies, file, pid, program, argv, cwd and env."""
        files = {"index.js": SERVER, "tools.json": json.dumps(list(tools)), **(files or {})}
        self.publish(name, version, files=files, **{"bin": {name.rpartition("/")[2]: "index.js"}, **more})

    def tamper(self, name, version):
        """Other bytes under the same version, with a hash to match. A warm cache still holds the old ones."""
        old = self.packages[name][version]
        files = old.files | {"index.js": old.files["index.js"] + _TAMPERING}
        self.packages[name][version] = old._replace(files=files, tarball=_tarball(old.manifest, files))

    def withdraw(self, name, version):
        """As on the public registry, its time stays listed."""
        self._withdrawn.setdefault(name, {})[version] = _stamp(self.packages[name].pop(version).time)
        self.tags[name]["latest"] = max(self.packages[name])

    def clear_cache(self):
        shutil.rmtree(self.cache, ignore_errors=True)

    def stall(self):
        """Downloads wait until `release`. They are in `downloads` meanwhile."""
        self._flowing.clear()

    def release(self):
        self._flowing.set()

    def stop(self):
        self.release()
        self._server.shutdown()
        self._server.server_close()

    def close(self):
        self.stop()
        shutil.rmtree(self._folder, ignore_errors=True)

    def tarball_path(self, name, version):
        return f"/{name}/-/{name.rpartition('/')[2]}-{version}.tgz"

    def answer(self, path, authorization):
        self.requests.append(path)
        if self.token and authorization != f"Bearer {self.token}":
            return 401, b"{}"
        if path in self.refused:
            return self.refused[path], b"{}"
        name, is_tarball, _ = path[1:].partition("/-/")
        if name in self.packages and not is_tarball:
            return 200, json.dumps(self._packument(name)).encode()
        for version in list(self.packages.get(name, ())):
            if path == self.tarball_path(name, version):
                self._flowing.wait()
                return 200, self.packages[name][version].tarball
        return 404, b"{}"

    def _packument(self, name):
        versions, times = {}, dict(self._withdrawn.get(name, {}))
        for version, each in list(self.packages[name].items()):
            dist = {"tarball": self.url + self.tarball_path(name, version)[1:], "integrity": integrity_of(each.tarball)}
            if self.sha1_only:
                dist = {"tarball": dist["tarball"], "shasum": hashlib.sha1(each.tarball).hexdigest()}
            shrinkwrap = {"_hasShrinkwrap": "npm-shrinkwrap.json" in each.files}
            versions[version] = each.manifest | shrinkwrap | each.listed | {"dist": dist | each.listed.get("dist", {})}
            times[version] = _stamp(each.time)
        dates = {"time": times} if self.dates else {}
        return {"name": name, "dist-tags": self.tags.get(name, {}), "versions": versions, **dates}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, body = self.server.registry.answer(unquote(self.path), self.headers["Authorization"])
        with contextlib.suppress(OSError):  # npm may have been killed while it waited.
            self.send_response(status)
            self.send_header("Content-Type", "application/" + ("gzip" if self.path.endswith(".tgz") else "json"))
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass
