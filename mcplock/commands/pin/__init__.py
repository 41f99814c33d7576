"""`mcplock pin`."""
