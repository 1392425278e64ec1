"""Real JAX on four hosts of CPU devices, against an Indexed Job and against bare processes."""
