"""Answers as docker does, from the JSON file that ENGINE names. `run` starts the command that the file gives."""

import json
import os
import sys
from pathlib import Path

path = Path(os.environ["ENGINE"])
engine = json.loads(path.read_text())
# The registry and the store: for each reference, a digest.
registry, store = engine["registry"], engine["store"]
command, reference = sys.argv[1], sys.argv[-1]
if command == "image":
    digest = store.get(reference) or sys.exit(f"Error response from daemon: No such image: {reference}")
    name = reference.partition("@")[0].removesuffix(":1")
    digests = [f"{name}@{digest}"] if f"{name}@{digest}" in store else []
    print(json.dumps([{"Id": digest, "RepoTags": [f"{name}:1"], "RepoDigests": digests}]))
elif command == "pull":
    digest = registry.get(reference) or sys.exit("Error response from daemon: manifest unknown")
    store[reference] = store[f"{reference.partition('@')[0].removesuffix(':1')}@{digest}"] = digest
    print(f"1: Pulling from team/notes\nDigest: {digest}\nStatus: Downloaded newer image for {reference}")
elif command == "tag":
    store[reference] = sys.argv[2]
elif command == "run":
    engine["ran"] = sys.argv[2:]
elif command != "version":
    sys.exit(f"docker: unknown command: docker {command}")
path.write_text(json.dumps(engine))
if command == "run":
    os.execv(engine["server"][0], engine["server"])
