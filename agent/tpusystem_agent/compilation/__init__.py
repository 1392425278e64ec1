"""The code that JAX has compiled, kept on every pod."""
