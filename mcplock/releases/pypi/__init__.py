"""The work of `PythonManager`: runs uv, or pip where there is no uv."""
