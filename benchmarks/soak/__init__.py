"""Random faults on a system with real JAX, and how the operator answered them."""
