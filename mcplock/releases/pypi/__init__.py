"""Releases from a Python index, by uv or else pip. A start loads only `manager.py` and what that imports."""
