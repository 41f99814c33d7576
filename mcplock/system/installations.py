"""Whether a `mcplock` program is of a release that knows no administrator, airlock or locked release."""

import os
import shutil
import sys
from pathlib import Path

# As a virtual environment, `pip install --user` and Debian lay them out.
_FIRST_RELEASE = (
    "lib/python*/*-packages/mcp_tools_lock-0.1.*.dist-info",
    "Lib/*-packages/mcp_tools_lock-0.1.*.dist-info",
)


def is_first_release(program: str) -> bool:
    """By its files, since a config chooses the program and so it is not asked."""
    if (found := shutil.which(program)) is None:
        return False
    prefix = Path(os.path.realpath(found)).parent.parent
    return prefix != Path(os.path.realpath(sys.prefix)) and any(any(prefix.glob(each)) for each in _FIRST_RELEASE)
