"""For the action: `key` prints the cache key of the npm archives that this run needs, and `ids` their servers.

Both print nothing if there are none. A damaged lock is for `verify` to report.
"""

import hashlib
import os
import sys
import tomllib
from pathlib import Path


def lines(name):
    return {line.strip() for line in os.environ.get(name, "").splitlines()} - {""}


def installed_servers(lock):
    """uv keeps packages unpacked, where no hash checks them. An image is kept by its engine."""
    only, skipped = lines("INPUT_SERVERS"), lines("INPUT_SKIP")
    return sorted(
        server
        for server, pin in tomllib.loads(lock.decode()).get("servers", {}).items()
        if pin.get("release", {}).get("package", "").startswith("npm:")
        and server not in skipped
        and (not only or server in only)
    )


def main(wanted):
    try:
        lock = Path(os.environ.get("INPUT_LOCK", "").strip() or "mcp-tools.lock").read_bytes()
        servers = installed_servers(lock)
    except (OSError, ValueError, AttributeError):
        return
    if wanted == "ids":
        sys.stdout.buffer.write("".join(f"{server}\n" for server in servers).encode())
    elif servers:
        # The lock holds the digest of each folder of mcp-tools.d.
        parts = lock, servers
        sys.stdout.buffer.write(hashlib.sha256(repr(parts).encode()).hexdigest().encode())


if __name__ == "__main__":
    main(sys.argv[1])
