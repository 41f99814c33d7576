"""What a local server touches while it runs. Paths and addresses only, never contents."""
