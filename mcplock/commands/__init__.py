"""Each command's options, work and text, with what several of them share at the top."""
