"""Its arguments are `NAME [SAVER FOLDER SECONDS]`. Without a saver it takes one step.

The savers `tpusystem` and `orbax` train until they are ended, with storage that takes that long for a save.
`turns` trains for that long, in turns with and without checkpoints.

Like real trainers, it also imports what only its other configurations use: buckets, data sets, a
tokenizer, TPU kernels and NNX.
"""

from benchmarks.trainer.program.first import host, started  # isort: skip

import itertools
import sys
import time
from collections.abc import Callable
from typing import Any

import datasets  # noqa: F401
import flax.nnx  # noqa: F401
import gcsfs  # noqa: F401
import jax
import jax.experimental.pallas.ops.tpu.splash_attention
import matplotlib.figure
import numpy as np
import optax
import orbax.checkpoint  # noqa: F401
import scipy.stats
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from transformers import AutoTokenizer  # noqa: F401

import tpusystem
from benchmarks.trainer.program import saving
from benchmarks.trainer.program.model import LENGTH, VOCABULARY, Transformer
from benchmarks.workload import FOLDER

MESSAGE = "edit 0"
# The machine's speed drifts within seconds.
STEPS_A_TURN = 4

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


def train(checkpoints: Any, initialize: Any, advance: Callable[[Any, int], Any]) -> None:
    first, state = checkpoints.restore(initialize.eval_shape())
    state = state if first else initialize()
    with (FOLDER / f"{sys.argv[3].rpartition('/')[2]}.steps").open("a", buffering=1) as steps:
        for step in itertools.count(first + 1):
            state = advance(state, step)
            if host.rank == 0:
                print(started, step, time.time(), file=steps)
            checkpoints.save(step, state)


def take_turns(checkpoints: Any, state: Any, advance: Callable[[Any, int], Any], seconds: float) -> None:
    """The first turn compiles, and is not counted. The last is with saves, which the end needs."""
    steps, began = itertools.count(1), time.monotonic()
    checkpoints.restore(state)
    for turn in itertools.count():
        has_saves, turn_began = turn % 2 == 0, time.monotonic()
        with (saving.whole_turn if has_saves else saving.stopped_clock)(checkpoints):
            for step in itertools.islice(steps, STEPS_A_TURN):
                state = advance(state, step)
                if has_saves:
                    checkpoints.save(step, state)
        if turn:
            host.stamp("turn with saves" if has_saves else "turn without", time.monotonic() - turn_began)
        if turn and has_saves and multihost_utils.broadcast_one_to_all(time.monotonic() > began + seconds):
            return


def main(saver: str = "", folder: str = "", limit: str = "0") -> None:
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
    update, losses = jax.jit(train_step, out_shardings=whole, donate_argnums=0), list[float]()

    def advance(state: Any, step: int) -> Any:
        state, loss = update(state, batch(step, spread))
        losses.append(float(loss))
        return state

    if saver == "turns":
        with tpusystem.checkpoints(folder) as checkpoints:
            take_turns(checkpoints, initialize(), advance, float(limit))
    elif saver:
        saving.throttle_storage(float(limit))
        is_ours = saver == "tpusystem"
        with (
            tpusystem.checkpoints(folder)
            if is_ours
            else saving.plain_orbax(folder, host, float(limit)) as one
        ):
            train(one, initialize, advance)
    else:
        state = initialize()
        host.stamp("initialized")
        advance(state, 1)
        host.stamp("stepped")
        host.stamp("compiled", seconds.get("/jax/core/compile/backend_compile_duration", 0))
    figure = matplotlib.figure.Figure()
    figure.subplots().plot(losses)
    print(MESSAGE, losses, figure)


if __name__ == "__main__":
    host.fail_at_once(lambda: main(*sys.argv[2:]))
