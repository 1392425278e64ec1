"""The only code that names private parts of JAX and Orbax."""
