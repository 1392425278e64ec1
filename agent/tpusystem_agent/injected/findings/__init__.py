"""Measures, inside the program, what the findings need: checksums, losses, compiling and waits for input."""
