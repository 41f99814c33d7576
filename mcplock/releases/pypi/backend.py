"""Calls one hook of a build backend, as PEP 517 has it. It runs in the build's sandbox, on any Python from 3.8 on.

Usage: backend.py QUESTION FOLDER BACKEND [BACKEND_PATH...]. The answer is left in the folder.
"""

import functools
import glob
import importlib
import json
import os
import shutil
import sys
import tempfile
import zipfile


def main() -> None:
    question, folder, name, *paths = sys.argv[1:]
    sys.argv[1:] = []
    sys.path[:0] = map(os.path.abspath, paths)
    module, _, inner = name.partition(":")
    backend = functools.reduce(getattr, filter(None, inner.split(".")), importlib.import_module(module))
    answer, work = os.path.join(folder, "answer"), tempfile.mkdtemp(dir=folder)
    if question == "requirements":
        has_needs = hasattr(backend, "get_requires_for_build_wheel")
        needed = backend.get_requires_for_build_wheel(None) if has_needs else []
        with open(answer, "w") as file:
            json.dump(list(needed), file)
    elif question == "metadata" and hasattr(backend, "prepare_metadata_for_build_wheel"):
        backend.prepare_metadata_for_build_wheel(work, None)
        shutil.copyfile(glob.glob(os.path.join(glob.escape(work), "*.dist-info", "METADATA"))[0], answer)
    elif question == "metadata":
        with zipfile.ZipFile(os.path.join(work, backend.build_wheel(work, None))) as wheel:
            member = next(each for each in wheel.namelist() if each.partition(".dist-info/")[2] == "METADATA")
            shutil.move(wheel.extract(member, work), answer)
    else:
        made = os.path.join(work, backend.build_wheel(work, None))
        shutil.move(made, os.path.join(folder, os.path.basename(made)))


if __name__ == "__main__":
    main()
