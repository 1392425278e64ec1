"""Which slices are members of the JAX world, and when a run should grow to more of them."""
