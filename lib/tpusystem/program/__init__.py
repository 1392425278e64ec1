"""The library for code that runs on the slice."""
