"""Starts, signals and reaps the supervisor's descendants."""
