"""Follows runs until they end, and fetches their results."""
