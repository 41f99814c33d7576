"""Releases from npm. A start loads only `manager.py`."""
