"""Functions with and without silent faults, on two hosts. With `off` it measures nothing."""

import hashlib
import os
import sys
import time
import weakref
from functools import partial
from pathlib import Path

from tpusystem.model.findings import FindingReason
from tpusystem_agent.injected import hooks
from tpusystem_agent.ipc.environment import EPOCH_DIR, IGNORED_FINDINGS
from tpusystem_agent.supervisor.monitoring import record_reader

os.environ[IGNORED_FINDINGS] = ",".join(one.value for one in FindingReason if "off" in sys.argv)
record_reader.prepare(Path(os.environ[EPOCH_DIR]))
hooks.install()

import jax  # noqa: E402 - the hooks go first
import jax.numpy as jnp  # noqa: E402
import numpy as np  # noqa: E402
from jax._src import distributed  # noqa: E402
from jax.sharding import Mesh, NamedSharding, PartitionSpec  # noqa: E402

HOST = int(os.environ["TPUSYSTEM_RANK"])
jax.distributed.initialize(
    os.environ["JAX_COORDINATOR_ADDRESS"], 2, HOST, cluster_detection_method="deactivate"
)
MESH = Mesh(np.array(jax.devices()), ("d",))


def copied(seed, shape, dtype=np.float32):
    values = np.random.default_rng(seed).normal(size=shape).astype(dtype)
    return jax.make_array_from_callback(shape, NamedSharding(MESH, PartitionSpec()), values.__getitem__)


def spread(seed, width=8):
    rows = np.random.default_rng(seed).normal(size=(4, width)).astype(np.float32)
    return jax.make_array_from_process_local_data(NamedSharding(MESH, PartitionSpec("d")), rows)


def descend(state, batch):
    loss, change = jax.value_and_grad(lambda w: jnp.tanh(batch @ w).mean())(state["large"])
    return state | {"large": state["large"] - change}, loss


@partial(jax.jit, donate_argnums=0)
def healthy(state, batch):
    return descend(state, batch)


@partial(jax.jit, donate_argnums=0, static_argnums=2)
def unseeded(state, batch, _name):
    return descend(state, batch)


def same_rows(state, batch):
    return descend(state, batch)


@jax.jit
def overflowing(batch, scale):
    return {"accuracy": batch.sum() * np.nan, "loss": (batch * scale).sum()}


@jax.jit
def unpadded(batch):
    return batch.sum()


def train(step, state, batch_of, *more):
    for number in range(6):
        state, loss = jax.block_until_ready(step(state, batch_of(number), *more))
        # The hosts are launches apart.
        time.sleep(0.02 * HOST)
    print(hashlib.sha256(np.asarray(state["large"].addressable_data(0)).tobytes()).hexdigest(), float(loss))
    return state


def new_state(seed):
    return {"large": copied(0, (8, 4096)), "half": copied(0, (4,), jnp.bfloat16), "small": copied(seed, (8,))}


use_mesh = getattr(jax, "set_mesh", None) or jax.sharding.use_mesh
with use_mesh(MESH), jax.numpy_rank_promotion("raise"):
    state = train(healthy, new_state(0), lambda number: spread((number, HOST)))
large = weakref.ref(state.pop("large"))
print("is freed:", large() is None)
train(unseeded, new_state(HOST), lambda number: spread((number, HOST)), "static")
train(jax.jit(same_rows).lower(new_state(0), spread(0)).compile(), new_state(0), spread)
# Host 0 makes all of these launches before host 1 has made one, so a checksum with a collective would hang.
ahead = jax.jit(lambda state, batch: (jax.tree.map(jnp.negative, state), 2 * batch), donate_argnums=0)
meet = partial(distributed.global_state.client.wait_at_barrier, "ahead", 100_000)
state = new_state(0)
if HOST == 1:
    meet()
for number in range(6):
    state, _ = jax.block_until_ready(ahead(state, spread((number, HOST))))
if HOST == 0:
    meet()
for number in range(1, 9):
    jax.block_until_ready(overflowing(spread((number, HOST)), np.float32(np.nan if number > 6 else 1)))
for width in range(1, 23):
    unpadded(spread(HOST, width)).block_until_ready()
