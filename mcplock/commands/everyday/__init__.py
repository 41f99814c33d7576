"""`mcplock init`, `add` and `remove`: reviewing, pinning and wrapping in one step each."""
