"""`mcplock observe`."""
