"""Everything that differs between operating systems."""

import sys

if sys.platform == "win32":
    from mcplock.system import windows as native
else:
    from mcplock.system import posix as native

__all__ = ["native"]
