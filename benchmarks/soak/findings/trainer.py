"""A small trainer: `trainer.py FORM CASE STEPS`. It knows nothing of tpusystem.

FORM is how it is parallel, and CASE what it does wrong, or does that looks wrong. Every case has what must
never alarm: zeros in the optimizer's state, a mask with infinities, a best loss that starts infinite, and a
key for each device.
"""

import hashlib
import itertools
import os
import statistics
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

FORM, CASE, STEPS = sys.argv[1], sys.argv[2], int(sys.argv[3])
INPUTS, WIDTH, ROWS_ON_A_DEVICE = 32, 512, 2
ODD_HOST, BAD_STEP = 1, 20
MIB, DOWNLOADS = 1 << 20, Path("/tmp/downloads")

jax.distributed.initialize(
    os.environ["JAX_COORDINATOR_ADDRESS"],
    int(os.environ["TPUSYSTEM_WORLD_SIZE"]),
    int(os.environ["TPUSYSTEM_RANK"]),
    cluster_detection_method="deactivate",
)
HOST, DEVICES, LOCAL = jax.process_index(), jax.device_count(), jax.local_device_count()
# Under tensor parallelism, two hosts hold each part of a batch.
MODEL = {"sharded": LOCAL, "tensor": 2 * LOCAL}.get(FORM, 1)
MESH = Mesh(np.array(jax.devices()).reshape(-1, MODEL), ("data", "model"))
ROWS = P("data") if FORM == "tensor" else P(("data", "model"))
PARTS = MESH.shape["data"] if FORM == "tensor" else DEVICES
PART_OF_THIS_HOST = HOST // 2 if FORM == "tensor" else HOST

Tree = Any


def place(values: Any, spec: P) -> Any:
    sharding = NamedSharding(MESH, spec)
    return jax.make_array_from_callback(values.shape, sharding, lambda index: values[index])


def first_state() -> Tree:
    chance = np.random.default_rng(HOST if CASE == "seeds" else 0)
    weights = {
        "hidden": chance.normal(size=(INPUTS, WIDTH)).astype(np.float32) / 8,
        "out": chance.normal(size=(WIDTH, 1)).astype(np.float32) / 32,
    }
    mask = np.triu(np.full((4, 4), -np.inf, np.float32), 1)
    state = {"weights": weights, "velocity": jax.tree.map(np.zeros_like, weights), "mask": mask}
    if FORM == "pmap":
        return jax.tree.map(lambda one: np.stack([one] * LOCAL), state)
    specs = {(INPUTS, WIDTH): P(None, "model"), (WIDTH, 1): P("model")}
    return jax.tree.map(lambda one: place(one, specs.get(one.shape, P()) if MODEL > 1 else P()), state)


def loss_of(weights: Tree, batch: Any) -> Any:
    guess = jnp.tanh(batch @ weights["hidden"]) @ weights["out"]
    return jnp.mean((guess[..., 0] - batch[..., 0]) ** 2)


def train_step(state: Tree, batch: Any, keys: Any, best: Any) -> Tree:
    loss, gradients = jax.value_and_grad(loss_of)(state["weights"], batch)
    if FORM in ("pmap", "shard_map"):
        # pmap's loss stays each device's own.
        loss = loss if FORM == "pmap" else jax.lax.pmean(loss, "data")
        gradients = gradients if CASE == "no-pmean" else jax.lax.pmean(gradients, "data")
    velocity = jax.tree.map(lambda old, new: 0.9 * old + new, state["velocity"], gradients)
    weights = jax.tree.map(lambda old, change: old - 0.001 * change, state["weights"], velocity)
    state = state | {"weights": weights, "velocity": velocity}
    return state, keys + 1, {"best_loss": best} | ({} if CASE == "nan-without-a-loss" else {"loss": loss})


def with_nnx(state: Tree) -> Callable[..., Tree]:
    import optax
    from flax import nnx

    class Model(nnx.Module):
        def __init__(self) -> None:
            self.hidden, self.out = (nnx.Param(state["weights"][name]) for name in ("hidden", "out"))

    model = Model()
    optimizer = nnx.Optimizer(model, optax.sgd(0.001, 0.9), wrt=nnx.Param)

    @nnx.jit
    def train_step(model: Any, optimizer: Any, batch: Any) -> Any:
        weights = nnx.value_and_grad(
            lambda it: loss_of({"hidden": it.hidden[...], "out": it.out[...]}, batch)
        )
        loss, gradients = weights(model)
        optimizer.update(model, gradients)
        return loss

    def step(_: Tree, batch: Any, keys: Any, best: Any) -> Tree:
        loss = train_step(model, optimizer, batch)
        return {"weights": {"hidden": model.hidden[...]}}, keys, {"loss": loss}

    return step


def compiled(state: Tree) -> Any:
    if FORM == "nnx":
        return with_nnx(state)
    if FORM == "pmap":
        return jax.pmap(train_step, "data", donate_argnums=0)
    if FORM == "shard_map":
        specs = {"in_specs": (P(), ROWS, ROWS, P()), "out_specs": (P(), ROWS, P())}
        return jax.jit(jax.shard_map(train_step, mesh=MESH, check_vma=False, **specs), donate_argnums=0)  # type: ignore[call-overload]
    layouts = jax.tree.map(lambda one: one.sharding, state), None, None
    return jax.jit(train_step, donate_argnums=0, out_shardings=layouts)


def spread(rows: Any) -> Any:
    """`rows` are this host's."""
    if FORM == "pmap":
        return rows.reshape(LOCAL, -1, *rows.shape[1:])
    sharding = NamedSharding(MESH, ROWS)
    return jax.make_array_from_process_local_data(sharding, rows)


def next_batch(step: int, step_seconds: float = 0) -> Any:
    seed = {"same-rows": (step,), "synthetic": (0,)}.get(CASE, (step, PART_OF_THIS_HOST))
    length = {"lengths": 1 + step, "buckets": 1 + step % 6}.get(CASE, 1)
    rows = (
        np.random.default_rng(seed).normal(size=(ROWS_ON_A_DEVICE * LOCAL, length, INPUTS)).astype(np.float32)
    )
    if CASE == "constant":
        rows[:] = step / 100
    elif CASE.startswith("nan") and (step, PART_OF_THIS_HOST) == (BAD_STEP, ODD_HOST):
        rows[0] = np.nan
    elif CASE == "starved" and step % 4 == 0:
        # However slow the machine is, the wait takes most of the time.
        time.sleep(max(0.4, 12 * step_seconds))
    return spread(rows)


def save_weights(state: Tree) -> None:
    Path("weights").write_bytes(np.asarray(state["weights"]["hidden"].addressable_data(0)).tobytes())
    time.sleep(0.5)


def grow() -> None:
    """Beside the training, as a loader's thread would."""
    kept = []
    for _ in range(50) if CASE == "cache" else itertools.count():
        if CASE == "downloads":
            with DOWNLOADS.open("ab") as file:
                file.write(os.urandom(MIB))
        else:
            kept.append(b"x" * (5 * MIB))
        time.sleep(0.4)
    threading.Event().wait()


def own(array: Any) -> Any:
    return np.asarray(array.addressable_data(0))


def main() -> None:
    DOWNLOADS.unlink(missing_ok=True)
    if CASE in ("leak", "cache", "downloads") and HOST == ODD_HOST:
        threading.Thread(target=grow, daemon=True).start()
    state = first_state()
    step_once, evaluate = compiled(state), (jax.pmap if FORM == "pmap" else jax.jit)(partial(loss_of))
    keys = spread(np.full((LOCAL, 2), HOST, np.uint32) // (2 if FORM == "tensor" else 1))
    best = np.full(LOCAL if FORM == "pmap" else (), np.inf, np.float32)
    seconds: deque[float] = deque(maxlen=9)
    for step in range(1, STEPS + 1) if STEPS else itertools.count(1):
        batch, began = next_batch(step, statistics.median(seconds or [0])), time.monotonic()
        state, keys, _ = jax.block_until_ready(step_once(state, batch, keys, best))
        seconds.append(time.monotonic() - began)
        if CASE == "evaluates" and step % 10 == 0 and FORM != "nnx":
            own(evaluate(state["weights"], next_batch(-step % 7)))
        if CASE == "saves" and step % 8 == 0:
            save_weights(state)
    print("weights", hashlib.sha256(own(state["weights"]["hidden"]).tobytes()).hexdigest())


main()
