"""What a request does on one host, with nothing but the standard library and JAX."""
