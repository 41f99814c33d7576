"""A git repository with a server that builds without any package from an index."""

import os
import subprocess
import tarfile
from io import BytesIO

from support.python_index import PythonIndex


class PythonRepository:
    def __init__(self, folder):
        self.folder, self.url = folder, f"git+{folder.as_uri()}"
        self.builds = PythonIndex()
        folder.mkdir()
        self.git("init", "--quiet", "--initial-branch=main")

    def commit(self, version, *, name="srv", subdirectory="", is_static=True, date=None, dependencies=("dep",), **more):
        """Returns its hash. Unless `is_static`, only a build tells the version and the dependencies."""
        self.builds.publish_server(name, version, dependencies=dependencies, sdist=True, **more)
        place = self.folder / subdirectory
        place.mkdir(exist_ok=True)
        with tarfile.open(fileobj=BytesIO(self.builds.file_of(name, version).data)) as archive:
            for member in archive:
                if not member.name.endswith("PKG-INFO"):
                    (place / member.name.partition("/")[2]).write_bytes(archive.extractfile(member).read())
        static = f'version = "{version}"\ndependencies = {list(dependencies)}'
        with (place / "pyproject.toml").open("a") as file:
            file.write(f'[project]\nname = "{name}"\n{static if is_static else _DYNAMIC}\n')
        self.git("add", ".")
        self.git("commit", "--quiet", "--message", version, date=date)
        return self.git("rev-parse", "HEAD")

    def git(self, *args, date=None):
        env = {"PATH": os.environ["PATH"], **({"GIT_COMMITTER_DATE": f"{date}T12:00:00Z"} if date else {})}
        argv = ["git", "-c", "user.name=a", "-c", "user.email=a@example.test", *args]
        return subprocess.run(argv, cwd=self.folder, env=env, check=True, capture_output=True, text=True).stdout.strip()


_DYNAMIC = 'dynamic = ["version", "dependencies"]'
