"""One renderer a format. Renderers build lines or documents; only `terminal` and `progress` write."""
