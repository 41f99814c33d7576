"""Compares the code of two installed releases, and runs none of it."""
