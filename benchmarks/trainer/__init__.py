"""The start of a realistic trainer: a Flax transformer with Optax and Orbax, in a large tree."""
