"""A run's `requirements` and `setup`."""
