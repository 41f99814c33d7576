"""`sandbox`: shows what each server is granted and was refused, and drafts its grants."""
