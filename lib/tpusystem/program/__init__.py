"""Helpers for code that runs on the slice."""
