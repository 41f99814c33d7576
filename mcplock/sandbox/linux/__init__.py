"""The engine on Linux: Landlock, seccomp, and a supervisor that answers what the filter asks."""
