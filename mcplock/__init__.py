"""A lock file for MCP servers."""
