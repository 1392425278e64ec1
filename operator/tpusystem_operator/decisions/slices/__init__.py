"""Which slices are members of the JAX world, and what the others do meanwhile."""
