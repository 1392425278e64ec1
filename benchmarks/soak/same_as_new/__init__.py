"""Searches for a run whose result depends on its start, or on the runs before it."""
