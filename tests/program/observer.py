"""Runs on every host of one world, tries the library, and writes what it saw for the tests to judge."""

import itertools
import os
import pickle
import sys
import traceback
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import NamedSharding, PartitionSpec

import tpusystem

BATCH = 32
STEPS = 2
FEEDS = {
    "per core": {"inputMode": "PerCore"},
    "per core, ring order": {"inputMode": "PerCore", "coresPerReplica": 1},
    "per core, two cores": {"inputMode": "PerCore", "coresPerReplica": 2},
    "per host": {"inputMode": "PerHost"},
    "per host iterator": {"inputMode": "PerHostIterator", "coresPerReplica": 2},
    "per host, across hosts": {"inputMode": "PerHost", "coresPerReplica": 8},
    "per host iterator, across hosts": {"inputMode": "PerHostIterator", "computationShape": [1, 4, 1, 1]},
    "broadcast": {"inputMode": "Broadcast", "coresPerReplica": 2},
    "single core": {"replicas": 1},
}
PARTITIONS = {"rows": [2, 1, 1], "image": [1, 2, 2], "across hosts": [1, 2, 4]}


def context_for(spec, mode="train", batch_size=BATCH):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        context = tpusystem.TPUContext(
            world.topology, tpusystem.Replication.from_spec(spec), current_host=world.current_host
        )
    return context.with_mode(mode, batch_size)


def by_core(array):
    """This host's shards of an array, by (host, ordinal)."""
    local = jax.local_devices()
    return {(world.current_host, local.index(s.device)): np.asarray(s.data) for s in array.addressable_shards}


def copies(tree):
    """Every copy of each leaf that this host holds."""
    return [list(by_core(leaf).values()) for leaf in jax.tree.leaves(tree)]


def one_batch(context, rows):
    """A global batch in which replica r has the r-th part of `rows`."""

    def input_fn(call):
        yield jax.tree.map(
            lambda leaf: np.concatenate([np.split(leaf, context.num_replicas)[r] for r in call.replicas]),
            rows,
        )

    return next(context.shard_inputs(input_fn))


def numbered(call):
    """Call c yields the examples 1000c, 1000c + 1, ... without end."""
    for start in itertools.count(1000 * call.index, call.batch_size):
        ids = np.arange(start, start + call.batch_size)
        yield {"id": ids, "odd": ids % 2 == 1}


def feeding(spec):
    calls = []

    def input_fn(call):
        calls.append(call)
        return numbered(call)

    batches = list(context_for(spec).shard_inputs(input_fn, steps=STEPS))
    return {"calls": calls, "steps": [{key: by_core(batch[key]) for key in batch} for batch in batches]}


def uneven_input(spec):
    def input_fn(call):
        return itertools.islice(numbered(call), 2 if call.index == call.total - 1 else 5)

    return len(list(context_for(spec).shard_inputs(input_fn)))


def disagreeing_input():
    def input_fn(call):
        yield np.zeros((call.batch_size, 3 if call.host == 1 else 2))

    try:
        next(context_for({}).shard_inputs(input_fn))
    except ValueError as error:
        return str(error)
    return None


def images():
    return np.arange(BATCH * 4 * 4, dtype=np.float32).reshape(BATCH, 4, 4)


def partitioned(dims):
    context = context_for({"coresPerReplica": int(np.prod(dims)), "inputPartitionDims": dims})
    image, label = one_batch(context, (images(), np.arange(BATCH)))
    _, gradient = tpusystem.cross_replica_gradients(lambda w, x: w * x.mean(), context)(1.0, image)
    return {"image": by_core(image), "label": by_core(label), "gradient": float(gradient)}


def eval_on_cpu():
    context = context_for({"evalOnTPU": False}, "eval", batch_size=5)
    return [np.asarray(batch["id"]).tolist() for batch in context.shard_inputs(numbered, steps=1)]


def one_step(reduction, spec):
    context = context_for(spec, batch_size=None)
    reduce = {"mean": jnp.mean, "sum": jnp.sum}[reduction]
    shards = []

    def loss(w, batch):
        shards.append(tpusystem.number_of_shards())
        return reduce((w * batch[0] - batch[1]) ** 2)

    batch = next(
        context.shard_inputs(lambda _: itertools.repeat((np.array([2.0, 7.0]), np.array([6.0, 21.0]))))
    )
    _, gradient = tpusystem.cross_replica_gradients(loss, context, reduction=reduction)(2.0, batch)
    return {"w": 2.0 - 0.2 * float(gradient), "shards": shards}


def regression_data():
    random = np.random.default_rng(0)
    x = random.normal(1.0, 2.0, (BATCH, 4)).astype(np.float32)
    return x, x @ random.normal(size=(4, 2)).astype(np.float32) + 1


def regression_start():
    return {"w": np.zeros((4, 2), np.float32), "b": np.zeros(2, np.float32)}


def regression_loss(params, batch):
    return jnp.mean((batch[0] @ params["w"] + params["b"] - batch[1]) ** 2)


OPTIMIZERS = {"sgd": optax.sgd(0.02, momentum=0.1), "adam": optax.adam(0.02)}


def regression(name, spec):
    context, optimizer = context_for(spec), OPTIMIZERS[name]
    gradients = tpusystem.cross_replica_gradients(regression_loss, context)

    def step(state, batch):
        params, moments, losses = state
        loss, gradient = gradients(params, batch)
        updates, moments = optimizer.update(gradient, moments)
        return optax.apply_updates(params, updates), moments, jnp.append(losses[1:], loss)

    @tpusystem.on_device_training_loop
    def train(params, batch):
        return tpusystem.repeat(10, step, (params, optimizer.init(params), jnp.zeros(10)), batch)

    params, moments, losses = tpusystem.jit(train)(regression_start(), one_batch(context, regression_data()))
    return {"state": copies((params, moments)), "losses": np.asarray(losses)}


def model_parallel_gradient():
    context = context_for({"coresPerReplica": 2})
    params = regression_start()
    params["w"] = jax.device_put(params["w"], NamedSharding(context.mesh(), PartitionSpec(None, "model")))
    gradients = tpusystem.cross_replica_gradients(regression_loss, context)
    _, gradient = gradients(params, one_batch(context, regression_data()))
    return by_core(jax.device_put(gradient["w"], params["w"].sharding))


def batch_norm():
    context = context_for({})

    def loss(scale, x, moving_mean):
        mean = jax.lax.pmean(x.mean(axis=0), "replica")
        # Each replica updates from its own rows. Averaging the results must equal the whole batch's update.
        return jnp.mean((scale * (x - mean)) ** 2), 0.9 * moving_mean + 0.1 * x.mean(axis=0)

    gradients = tpusystem.cross_replica_gradients(loss, context, has_aux=True)
    moving_mean = np.zeros(4, np.float32)
    for step in range(3):
        (_, updated), gradient = gradients(1.0, one_batch(context, regression_data()[0] + step), moving_mean)
        moving_mean = np.asarray(updated)
    return {"moving_mean": copies(updated)[0], "gradient": float(gradient)}


def identity():
    def core(device):
        return device.process_index, jax.local_devices(device.process_index).index(device)

    weights = jax.device_put(np.arange(3), NamedSharding(world.mesh(), PartitionSpec()))
    return {
        "same_twice": tpusystem.initialize() is world,
        "host": world.current_host,
        "run": (world.run_name, world.run_attempt),
        "origins": [[host.slice_index, *host.origin] for host in world.topology.hosts],
        "axes": dict(world.mesh().shape),
        "mesh": [[list(core(device)) for device in row] for row in world.mesh().devices],
        "device_for_replica": core(world.device_for_replica(3, 1)),
        "accelerators": [core(device) for device in tpusystem.accelerator_devices()],
        "first_host": tpusystem.first_host(),
        "ran_on": [core(d) for d in tpusystem.run_on_device(jnp.sum, "tpu", weights).devices()],
    }


def observe():
    iterator = {"inputMode": "PerHostIterator"}
    return {
        "identity": identity(),
        "feeding": {name: feeding(spec) for name, spec in FEEDS.items()},
        "uneven": [uneven_input({}), uneven_input({"coresPerReplica": 8})],
        "disagreeing": disagreeing_input(),
        "partitioned": {name: partitioned(dims) for name, dims in PARTITIONS.items()},
        "eval_on_cpu": eval_on_cpu(),
        "one_step": {
            ("mean", 16): one_step("mean", iterator),
            ("sum", 16): one_step("sum", iterator),
            ("sum", 4): one_step("sum", {"inputMode": "Broadcast", "coresPerReplica": 4}),
        },
        "regression": {"sgd": regression("sgd", {}), "adam": regression("adam", {"coresPerReplica": 8})},
        "model_parallel": model_parallel_gradient(),
        "batch_norm": batch_norm(),
    }


if __name__ == "__main__":
    world = tpusystem.initialize()
    try:
        Path(sys.argv[1], f"host-{world.current_host}").write_bytes(pickle.dumps(observe()))
    except BaseException:
        traceback.print_exc()
        # An ordinary exit would wait minutes for the other hosts, in JAX's shutdown barrier.
        os._exit(1)
