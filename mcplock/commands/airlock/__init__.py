"""`mcplock airlock`, `station`, `signers`, `receipts` and `freeze`."""
