"""Importing a program's packages ahead of its start: for a Primed run, and a Warm run's `preload`."""
