"""A git repository on disk that holds the npm package `srv`."""

import json
import os
import subprocess

from support.npm_registry import SERVER, WHOAMI


class Repository:
    def __init__(self, folder):
        self.folder, self.url = folder, f"git+{folder.as_uri()}"
        self.date = "2020-01-01T00:00:00Z"
        folder.mkdir()
        self.git("init", "--quiet", "--initial-branch=main")

    def git(self, *words):
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        env["GIT_COMMITTER_DATE"] = self.date
        argv = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", *words]
        return subprocess.run(argv, cwd=self.folder, env=env, check=True, capture_output=True, text=True).stdout.strip()

    def commit(self, version, **manifest):
        manifest = {"name": "srv", "version": version, "bin": {"srv": "index.js"}, **manifest}
        files = {"package.json": json.dumps(manifest), "index.js": SERVER, "tools.json": json.dumps([WHOAMI])}
        for name, text in files.items():
            (self.folder / name).write_text(text)
        self.git("add", ".")
        self.git("commit", "--quiet", "--allow-empty", "--message", version)
        return self.git("rev-parse", "HEAD")
