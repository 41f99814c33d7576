"""Confines a local server to what was declared. docs/internals/sandbox.md explains the design."""
