"""`mcplock login` and `logout`."""
