"""Trains the model on a few sentences, and leaves its weights in the run's output folder."""

import os
from pathlib import Path

import jax
import model
import numpy as np
import optax

TEXT = model.encode(
    "the quick brown fox jumps over the lazy dog. pack my box with five dozen liquor jugs. " * 2
)
OPTIMIZER = optax.adam(0.02)


@jax.jit
def train_step(weights, moments, rows):
    loss, gradients = jax.value_and_grad(lambda weights: -model.log_likelihood(weights, rows).mean())(weights)
    updates, moments = OPTIMIZER.update(gradients, moments)
    return optax.apply_updates(weights, updates), moments, loss


def main() -> None:
    jax.distributed.initialize()
    weights = model.first_weights()
    weights, moments = model.on_all_chips((weights, OPTIMIZER.init(weights)))
    for step in range(100):
        starts = np.random.default_rng(step).integers(len(TEXT) // 2, size=(4 * jax.device_count(), 1))
        rows = model.on_all_chips(TEXT[starts + np.arange(model.CONTEXT + model.LENGTH)], by_rows=True)
        weights, moments, loss = jax.block_until_ready(train_step(weights, moments, rows))
    print(f"The loss is {loss:.3f}.")
    if jax.process_index() == 0:
        np.savez(Path(os.environ["TPUSYSTEM_OUTPUT_DIR"], "weights.npz"), **jax.device_get(weights))


if __name__ == "__main__":
    main()
