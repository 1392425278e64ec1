"""What to do next, as pure functions of a snapshot. Nothing in this package does any I/O."""
