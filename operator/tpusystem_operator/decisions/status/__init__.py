"""How a system's state is put into phases, conditions and events."""
