"""`mcplock diff`."""
