"""Commands that start, inspect and stop a run."""
