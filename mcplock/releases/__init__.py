"""Locks, installs and starts the code behind a launch. The package managers do the resolving and the installing."""
