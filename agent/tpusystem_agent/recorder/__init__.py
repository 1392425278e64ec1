"""The flight recorder. `jax_patches` and `recording` run in the program, and `monitor` in the agent."""
