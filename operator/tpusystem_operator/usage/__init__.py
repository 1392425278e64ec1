"""Keeps each namespace's usage record, which outlasts its runs and systems."""
