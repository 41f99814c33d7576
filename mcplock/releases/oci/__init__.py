"""Images, by docker or podman. A start loads only `manager.py`."""
