"""One file a command. Each has `Options`, and a `run` whose docstring is its help and whose value is the exit code."""
