"""`mcplock revoke`."""
