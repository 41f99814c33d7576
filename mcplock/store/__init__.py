"""What is kept on disk: the lock, the audit log, the text cache and the user's state."""
