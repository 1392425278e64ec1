"""Makes a process that is running already look as if `python` had just started it."""
