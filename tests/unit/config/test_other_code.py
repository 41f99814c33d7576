"""Which variables load code into a locked release."""

import os

import pytest

from mcplock.config.environment import loads_other_code

ABSOLUTE = os.path.abspath("/usr/bin")


@pytest.mark.parametrize(
    ("name", "value", "ecosystems"),
    [
        ("NODE_OPTIONS", "-r ./own.js", "npm"),
        ("NODE_OPTIONS", "--no-warnings --require=./own.js", "npm"),
        ("NODE_OPTIONS", '--im"port" data:text/javascript,0', "npm"),
        ("NODE_OPTIONS", "--experimental_loader ./own.mjs", "npm"),
        ("NODE_OPTIONS", "--max-old-space-size=4096 --experimental-require-module --report-on-signal", ""),
        ("node_path", "lib", "npm"),
        ("PYTHONPATH", "src", "pypi"),
        ("PYTHONPATH", "", ""),
        ("PYTHONUNBUFFERED", "1", ""),
        ("LD_PRELOAD", "./own.so", "npm pypi"),
        ("LD_LIBRARY_PATH", "lib", "npm pypi"),
        ("LD_LIBRARY_PATH", ABSOLUTE, ""),
        ("LD_LIBRARY_PATH", "", ""),
        ("PATH", ABSOLUTE, ""),
        ("PATH", f"{ABSOLUTE}{os.pathsep}bin", "npm pypi"),
        ("PATH", f"{ABSOLUTE}{os.pathsep}", "npm pypi"),
        ("PATH", "/proc/self/cwd/bin", "npm pypi"),
    ],
)
def test_variables(name, value, ecosystems):
    assert [each for each in ("npm", "pypi") if loads_other_code(name, value, each)] == ecosystems.split()
