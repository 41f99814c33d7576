"""`mcplock install` and `outdated`, and what other commands do with installs."""
