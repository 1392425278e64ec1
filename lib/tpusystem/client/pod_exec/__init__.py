"""Reaches workers through the user's own right to `pods/exec`."""
