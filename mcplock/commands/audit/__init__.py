"""`mcplock audit`."""
