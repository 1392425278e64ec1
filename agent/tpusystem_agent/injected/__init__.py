"""Runs inside every Python process of a run, and so inside the user's program."""
