"""Client configs and settings: from files to `Declaration`, `Target` and `Policy` values."""
