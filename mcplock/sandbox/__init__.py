"""Confines a local server to what was declared."""
