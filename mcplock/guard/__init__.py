"""The guard. `gate` and what it imports decide; `relay`, `watch`, `recorder` and `setup` do the I/O."""
