"""What is particular to npm, Python and images: what a launch asks for, and the native files."""
