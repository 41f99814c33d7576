"""Real podman with a store of its own, and the real docker client on that podman's API."""

import json
import re
import shutil
import subprocess
from pathlib import Path

from support.oci_registry import OciRegistry
from support.world import REPOSITORY, eventually, need

TOOLS = REPOSITORY / ".tools/containers/bin"

# A call of its one tool gives the release and the arguments.
_SERVER = r"""
while read -r line; do
  case $line in *'"id":'*) id=${line#*'"id":'}; id=${id%%[,\}]*} ;; *) continue ;; esac
  case $line in
    *'"initialize"'*) result='{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},
      "serverInfo":{"name":"s","version":"1"}}' ;;
    *'"tools/list"'*) result='{"tools":[{"name":"whoami","inputSchema":{"type":"object"}}]}' ;;
    *'"tools/call"'*) result='{"content":[{"type":"text","text":"RELEASE '$*'"}]}' ;;
    *) result='{}' ;;
  esac
  echo '{"jsonrpc":"2.0","id":'$id',"result":'$result'}'
done
"""


class Engines:
    def __init__(self, world, folder):
        """`folder` has a short path, as a socket and podman's run folder need."""
        need((TOOLS / "podman").exists(), "the container tools that `make test-releases` installs")
        self.world, self.registry = world, OciRegistry()
        self.repository = f"{self.registry.host}/team/notes"
        self._socket = folder / "api.sock"
        self._service = None
        settings = world.home / ".config/containers"
        world.write(settings / "policy.json", {"default": [{"type": "insecureAcceptAnything"}]})
        world.write(settings / "containers.conf", '[engine]\nretry = 0\nevents_logger = "none"\nlock_type = "file"\n')
        world.write(settings / "registries.conf", f'[[registry]]\nlocation = "{self.registry.host}"\ninsecure = true\n')
        (plugins := world.home / ".docker/cli-plugins").mkdir(parents=True)
        (plugins / "docker-buildx").symlink_to(TOOLS / "docker-buildx")
        world.env |= {
            # A system's own podman comes first: it has what it needs to run without root.
            "PATH": f"{world.env['PATH']}:{TOOLS}",
            "DOCKER_HOST": f"unix://{self._socket}",
        }
        places = [f"--{flag}={folder / flag}" for flag in ("root", "runroot", "tmpdir", "network-config-dir")]
        self.podman = ["podman", *places, "--storage-driver=vfs", "--cgroup-manager=cgroupfs"]
        self.docker = [str(TOOLS / "docker"), "-H", f"unix://{self._socket}"]

    def run(self, *argv, check=True):
        done = subprocess.run(argv, env=self.world.env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done

    def serve(self):
        argv = [*self.podman, "system", "service", "--time=0", f"unix://{self._socket}"]
        self._service = self.world.spawn(argv, stderr=subprocess.DEVNULL)
        eventually(self._socket.exists)

    def tagged_id(self):
        return json.loads(self.run(*self.podman, "image", "inspect", f"{self.repository}:1").stdout)[0]["Id"]

    def publish_server(self, release):
        """An image of this machine's shell, its libraries and a server."""
        shell = shutil.which("sh")
        libraries = re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", shell], text=True))
        files = {path.lstrip("/"): Path(path).read_bytes() for path in libraries}
        files |= {"sh": Path(shell).read_bytes(), "server": _SERVER.replace("RELEASE", release).encode()}
        return self.registry.publish("team/notes", "1", files, entrypoint=("/sh", "/server"))

    def close(self):
        if self._service:
            self._service.terminate()
            self._service.wait()
        self.run(*self.podman, "rmi", "--all", "--force", check=False)
        self.registry.close()
