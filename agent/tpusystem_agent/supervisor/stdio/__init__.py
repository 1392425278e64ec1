"""A run's standard input and output, with its secrets masked."""
