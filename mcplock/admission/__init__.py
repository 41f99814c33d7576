"""The one decision: whether a server may run, and on what terms."""
