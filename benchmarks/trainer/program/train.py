"""Its arguments are `NAME [CHECKPOINTS]`. It takes one step, or with checkpoints, steps until it is ended.

Like real trainers, it also imports what only its other configurations use: buckets, data sets, a
tokenizer, TPU kernels and NNX.
"""

from benchmarks.trainer.program.first import host, started  # isort: skip

import sys
import time
from typing import Any

import datasets  # noqa: F401
import flax.nnx  # noqa: F401
import gcsfs  # noqa: F401
import jax
import jax.experimental.pallas.ops.tpu.splash_attention
import matplotlib.figure
import numpy as np
import optax
import orbax.checkpoint as ocp
import scipy.stats
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from transformers import AutoTokenizer  # noqa: F401

from benchmarks.trainer.program.model import LENGTH, VOCABULARY, Transformer

MESSAGE = "edit 0"
PAUSE_SECONDS = 0.2

model = Transformer()
schedule = optax.warmup_cosine_decay_schedule(0, 1e-3, warmup_steps=10, decay_steps=10_000)
optimizer = optax.chain(optax.clip_by_global_norm(1), optax.adamw(schedule))


def initial_state() -> dict[str, Any]:
    weights = model.init(jax.random.key(0), jax.numpy.zeros((1, LENGTH), int))
    return {"weights": weights, "moments": optimizer.init(weights)}


def train_step(state: dict[str, Any], tokens: jax.Array) -> tuple[dict[str, Any], jax.Array]:
    def loss_of(weights: Any) -> Any:
        logits: Any = model.apply(weights, tokens[:, :-1])
        return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()

    loss, gradients = jax.value_and_grad(loss_of)(state["weights"])
    updates, moments = optimizer.update(gradients, state["moments"], state["weights"])
    return {"weights": optax.apply_updates(state["weights"], updates), "moments": moments}, loss


def batch(step: int, sharding: NamedSharding) -> jax.Array:
    shape = jax.device_count(), LENGTH + 1
    tokens = scipy.stats.zipfian.rvs(1.1, VOCABULARY - 1, size=shape, random_state=step).astype(np.int32)
    return jax.make_array_from_callback(shape, sharding, tokens.__getitem__)


def main(folder: str | None) -> None:
    host.stamp("started", at=started)
    host.stamp("imported")
    seconds: dict[str, float] = {}

    def count(event: str, duration_secs: float, **_: Any) -> None:
        seconds[event] = seconds.get(event, 0) + duration_secs

    jax.monitoring.register_event_duration_secs_listener(count)
    host.join()
    mesh = Mesh(np.array(jax.devices()), ("data",))
    whole, spread = NamedSharding(mesh, PartitionSpec()), NamedSharding(mesh, PartitionSpec("data"))
    initialize = jax.jit(initial_state, out_shardings=whole)
    manager = ocp.CheckpointManager(folder) if folder else None
    if manager and (saved := manager.latest_step()):
        step, state = saved, manager.restore(saved, args=ocp.args.StandardRestore(initialize.eval_shape()))
    else:
        step, state = 0, initialize()
    host.stamp("initialized")
    update, losses = jax.jit(train_step, out_shardings=whole, donate_argnums=0), list[float]()
    while True:
        state, loss = update(state, batch(step := step + 1, spread))
        losses.append(float(loss))
        if len(losses) == 1:
            host.stamp("stepped")
            host.stamp("compiled", seconds.get("/jax/core/compile/backend_compile_duration", 0))
        if manager is None:
            break
        if step == 1:
            manager.save(step, args=ocp.args.StandardSave(state))
            manager.wait_until_finished()
            host.stamp("saved")
        time.sleep(PAUSE_SECONDS)
    figure = matplotlib.figure.Figure()
    figure.subplots().plot(losses)
    print(MESSAGE, losses, figure)


if __name__ == "__main__":
    host.fail_at_once(lambda: main(next(iter(sys.argv[2:]), None)))
