"""From the configured servers to a report."""
