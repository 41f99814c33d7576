"""Talking to servers: channels that carry raw messages, and the reader that lists a surface over one."""
