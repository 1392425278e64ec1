"""The objects that belong to a system, and their names. Nothing here does any I/O."""
