"""The guard. `gate` and what it imports decide, and do no I/O. `relay` drives it."""
