"""Fits a line on all hosts, and leaves its results where `kubectl tpu cp` finds them."""

import json
import os
import sys
from pathlib import Path

import jax
import numpy as np
import optax
from jax.experimental.multihost_utils import process_allgather

jax.distributed.initialize()
inputs = np.random.default_rng(jax.process_index()).normal(size=64)
loss_and_gradient = jax.jit(
    jax.value_and_grad(lambda slope: optax.l2_loss(slope * inputs, 3 * inputs).mean())
)

slope = 0.0
for step in range(20):
    loss, gradient = np.mean(process_allgather(loss_and_gradient(slope)), axis=1)
    slope -= 0.5 * float(gradient)
    if step == 5 and jax.process_index() == 1 and "--pause" in sys.argv:
        breakpoint()

print(f"slope {slope:.2f}")
if jax.process_index() == 0:
    Path("results.json").write_text(json.dumps({"loss": float(loss)}))
    np.save(Path(os.environ["TPUSYSTEM_OUTPUT_DIR"], "slope.npy"), slope)
