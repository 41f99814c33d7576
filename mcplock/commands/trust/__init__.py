"""`mcplock trust`."""
