"""What the workers' flight records say of a running program."""
