"""Runs the benchmarks: all of them, or those named. `make bench` installs what they need."""

import os
import platform
import sys
import tempfile

from airlock import approval_delay, call_beside_waiting_calls, call_not_held
from commands import large_repository, many_servers, many_tools, one_server, real_servers, slow_servers
from confinement import confined_call, confined_start, revoked_download
from floods import held_repeats, oversized_payload
from policy import many_deny_rules
from releases import install_presence, locked_start, locked_verify
from remote import remote_call, remote_first_list
from review import code_comparison, real_upgrades
from sessions import audit_append, guard_memory, guarded_call, recheck
from signers import many_signers
from startup import guard_start

COMMANDS = (one_server, slow_servers, real_servers, many_tools, many_servers, large_repository)
BENCHMARKS = {
    each.__name__: each
    for each in (
        *COMMANDS,
        guard_start,
        locked_start,
        locked_verify,
        confined_start,
        confined_call,
        revoked_download,
        install_presence,
        many_deny_rules,
        code_comparison,
        guarded_call,
        recheck,
        guard_memory,
        audit_append,
        many_signers,
        approval_delay,
        call_not_held,
        call_beside_waiting_calls,
        held_repeats,
        oversized_payload,
        remote_first_list,
        remote_call,
    )
}
# It fetches two dozen releases, so it runs only when it is named.
KNOWN = BENCHMARKS | {"real_upgrades": real_upgrades}

if unknown := set(sys.argv[1:]) - KNOWN.keys():
    sys.exit(f"no benchmark is called {min(unknown)}; they are {', '.join(KNOWN)}")
print(f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}; medians")
for name in sys.argv[1:] or BENCHMARKS:
    with tempfile.TemporaryDirectory() as scratch:
        KNOWN[name](scratch)
