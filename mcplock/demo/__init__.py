"""The server that `mcplock demo` pins."""
