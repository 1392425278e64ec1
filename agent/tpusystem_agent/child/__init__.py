"""What runs in the agent's children. Only these modules import JAX."""
