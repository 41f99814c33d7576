"""The entry point and the two parsers. A command's `run` has its help as docstring, and returns the exit code."""
