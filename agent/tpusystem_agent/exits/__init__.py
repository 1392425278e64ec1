"""How a program ends: what its processes say of that, and what the agent makes of it."""
