"""Prepares a run and starts its first process."""
