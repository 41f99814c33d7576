"""OpenSSH signatures: who may sign, how a person signs, and how a signature is checked."""
