"""What happens to each audit event: it is attributed, appended to the log and forwarded."""
