"""`mcplock wrap` and `unwrap`."""
