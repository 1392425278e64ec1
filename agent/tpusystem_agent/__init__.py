"""The main process of every worker pod. It uses only the standard library and the image's JAX."""
