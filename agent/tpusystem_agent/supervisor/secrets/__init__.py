"""Reads a run's secrets, and keeps them from logs, reports and later runs."""
