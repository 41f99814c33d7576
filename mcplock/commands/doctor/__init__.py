"""`mcplock doctor`."""
