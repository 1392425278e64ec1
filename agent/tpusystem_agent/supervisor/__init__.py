"""Process 1 of the pod: it follows the operator's orders, and never imports JAX."""
