"""A loopback registry for a real container engine. It publishes, moves tags, tampers, refuses and goes away."""

import gzip
import hashlib
import io
import json
import platform
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

OWN_ARCHITECTURE = "arm64" if platform.machine().lower() in ("arm64", "aarch64") else "amd64"
OTHER_ARCHITECTURE = "amd64" if OWN_ARCHITECTURE == "arm64" else "arm64"

# Family: the media types of an index, a manifest, a config and a layer.
_TYPES = {
    "oci": [
        f"application/vnd.oci.image.{kind}"
        for kind in ("index.v1+json", "manifest.v1+json", "config.v1+json", "layer.v1.tar+gzip")
    ],
    "docker": [
        "application/vnd.docker.distribution.manifest.list.v2+json",
        "application/vnd.docker.distribution.manifest.v2+json",
        "application/vnd.docker.container.image.v1+json",
        "application/vnd.docker.image.rootfs.diff.tar.gzip",
    ],
}


def digest_of(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def layer_of(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content), 0o755
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


class OciRegistry:
    def __init__(self):
        # Digest: the media type and the bytes.
        self.content = {}
        # (Name, tag): a digest.
        self.tags = {}
        self.requests = []
        self.denies = False
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.registry = self
        self.host = f"127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def image(self, files, architecture=OWN_ARCHITECTURE, family="oci", entrypoint=("/server",)):
        """The descriptor of a new image of one layer."""
        _, manifest_type, config_type, layer_type = _TYPES[family]
        layer, where = layer_of(files), {"architecture": architecture, "os": "linux"}
        rootfs = {"type": "layers", "diff_ids": [digest_of(layer)]}
        manifest = {
            "schemaVersion": 2,
            "mediaType": manifest_type,
            "config": self._add(config_type, {**where, "config": {"Entrypoint": entrypoint}, "rootfs": rootfs}),
            "layers": [self._add(layer_type, gzip.compress(layer, 1, mtime=0))],
        }
        return {**self._add(manifest_type, manifest), "platform": where}

    def index(self, *images, family="oci"):
        kind = _TYPES[family][0]
        return self._add(kind, {"schemaVersion": 2, "mediaType": kind, "manifests": images})

    def publish(self, name, tag, files, other=b"", family="oci", **more):
        """Move the tag to an index for two architectures, and return its digest. `other` changes only the other one."""
        own = self.image(files, family=family, **more)
        foreign = self.image({"other": other}, OTHER_ARCHITECTURE, family)
        self.tags[name, tag] = self.index(foreign, own, family=family)["digest"]
        return self.tags[name, tag]

    @property
    def blob_requests(self):
        return [path for path in self.requests if "/blobs/" in path]

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _add(self, kind, content):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.content[digest_of(data)] = kind, data
        return {"mediaType": kind, "digest": digest_of(data), "size": len(data)}


class _Handler(BaseHTTPRequestHandler):
    def handle(self):
        # Engines try TLS first, and would wait if its greeting were read as an unfinished line.
        if self.rfile.peek(1)[:1] == b"\x16":
            self.wfile.write(b"HTTP/1.0 400 Bad Request\r\n\r\n")
        else:
            super().handle()

    def do_GET(self):
        registry = self.server.registry
        registry.requests.append(self.path)
        if self.path == "/v2/":
            return self._answer(200, "application/json", b"{}")
        if registry.denies:
            return self._refuse(403, "DENIED", "requested access to the resource is denied")
        name, _, reference = self.path.removeprefix("/v2/").rsplit("/", 2)
        digest = registry.tags.get((name, reference), reference)
        if digest not in registry.content or not any(name == known for known, _ in registry.tags):
            return self._refuse(404, "MANIFEST_UNKNOWN", "manifest unknown")
        return self._answer(200, *registry.content[digest], digest)

    do_HEAD = do_GET

    def _refuse(self, status, code, message):
        self._answer(status, "application/json", json.dumps({"errors": [{"code": code, "message": message}]}).encode())

    def _answer(self, status, kind, data, digest=None):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(data)))
        if digest:
            self.send_header("Docker-Content-Digest", digest)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(data)

    def log_message(self, *_):
        pass
