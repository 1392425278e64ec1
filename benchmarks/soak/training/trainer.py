"""Trains on shuffled data with dropout. Its weights are sharded within a slice, and each slice has them all.

Files in /shared steer it: `last-step` says where it ends, and `die-in-a-save` which process kills itself.
"""

import hashlib
import os
import signal
import sys
from pathlib import Path
from typing import Any

import flax.linen as nn
import grain
import jax
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import tpusystem

SHARED = Path("/shared")
EXAMPLES, FEATURES, WIDTH, BATCH = 1000, 16, 64, 64
STORAGE_SECONDS = 4


class Model(nn.Module):
    @nn.compact
    def __call__(self, features: jax.Array) -> jax.Array:
        hidden = nn.Dropout(0.1, deterministic=False)(nn.relu(nn.Dense(WIDTH)(features)))
        return nn.Dense(FEATURES)(hidden)


model, optimizer = Model(), optax.adam(0.01)


def initial_state() -> dict[str, Any]:
    weights = model.init({"params": jax.random.key(0), "dropout": jax.random.key(1)}, np.zeros((1, FEATURES)))
    return {"weights": weights, "moments": optimizer.init(weights), "key": jax.random.key(2)}


def train_step(state: dict[str, Any], features: jax.Array) -> dict[str, Any]:
    key, dropout = jax.random.split(state["key"])

    def loss_of(weights: Any) -> Any:
        outputs: Any = model.apply(weights, features, rngs={"dropout": dropout})
        return ((outputs - features[:, ::-1]) ** 2).mean()

    updates, moments = optimizer.update(jax.grad(loss_of)(state["weights"]), state["moments"])
    return {"weights": optax.apply_updates(state["weights"], updates), "moments": moments, "key": key}


def die_in_a_save(event: str, arguments: tuple[Any, ...]) -> None:
    """Between writing a copy and giving it its name, which the other hosts go on to do."""
    order = SHARED / "die-in-a-save"
    is_a_save = event == "os.rename" and str(arguments[0]).endswith(".draft")
    if is_a_save and order.exists() and order.read_text() == str(jax.process_index()):
        order.unlink()
        os.kill(os.getpid(), signal.SIGKILL)


def main() -> None:
    context = tpusystem.initialize()
    sys.addaudithook(die_in_a_save)
    mesh = Mesh(np.array(jax.devices()).reshape(context.num_slices, -1), ("slice", "model"))
    shardings = jax.tree.map(
        lambda leaf: NamedSharding(mesh, PartitionSpec("model") if leaf.ndim else PartitionSpec()),
        jax.eval_shape(initial_state),
    )
    rows = NamedSharding(mesh, PartitionSpec(("slice", "model")))
    source = np.random.default_rng(0).normal(size=(EXAMPLES, FEATURES)).astype(np.float32)
    shuffled = grain.MapDataset.source(list(source)).shuffle(seed=3).repeat()
    own = shuffled[jax.process_index() :: jax.process_count()].to_iter_dataset(grain.ReadOptions(0, 0))
    batches = iter(own.batch(BATCH // jax.process_count()))
    update = jax.jit(train_step, out_shardings=shardings, donate_argnums=0)

    with tpusystem.checkpoints(data=batches, storage_seconds=STORAGE_SECONDS) as checkpoints:
        step, state = checkpoints.restore(jax.jit(initial_state, out_shardings=shardings)())
        while step < int((SHARED / "last-step").read_text()):
            state = update(state, jax.make_array_from_process_local_data(rows, next(batches)))
            checkpoints.save(step := step + 1, jax.block_until_ready(state))
            if jax.process_index() == 0:
                (SHARED / "progress.new").write_text(f"{context.run_name} {context.run_attempt} {step}")
                (SHARED / "progress.new").replace(SHARED / "progress")

    weights = jax.device_put(state["weights"], NamedSharding(mesh, PartitionSpec()))
    digest = hashlib.sha256(b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(weights)))
    (SHARED / f"{context.run_name}.{jax.process_index()}.weights").write_text(f"{step} {digest.hexdigest()}")


if __name__ == "__main__":
    main()
