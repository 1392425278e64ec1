"""Asks the workers how they are doing, to answer `kubectl tpu stacks`, `why` and `top`."""
