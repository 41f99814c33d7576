"""`mcplock verify`."""
