"""Launches in every way that JAX offers, under the recorder, and prints what each way added to the record."""

import collections
import gc
import json
import os
import time
import weakref
from pathlib import Path

from tpusystem_agent.injected import hooks
from tpusystem_agent.ipc.environment import EPOCH_DIR
from tpusystem_agent.supervisor.monitoring import record_reader

folder = Path(os.environ[EPOCH_DIR])
record_reader.prepare(folder)
hooks.install()

import jax  # noqa: E402 - the hooks go first
import jax.numpy as jnp  # noqa: E402
import numpy as np  # noqa: E402

reader, found = record_reader.RecordReader(folder, None), {}
x = jax.device_put(np.ones((2, 4), np.float32))


def record():
    return reader.read([os.getpid()], detailed=True)


def count(name, call):
    """A first call goes through Python and later ones do not."""
    before = record().launches
    results = [call() for _ in range(3)]
    found[name] = record().launches - before
    return results[-1]


def nested(x):
    return {"sum": x.sum(), "rest": (None, [x])}


@jax.tree_util.register_pytree_node_class
class State(collections.namedtuple("State", "loss name")):
    """A named tuple that is flattened in a way of its own."""

    def tree_flatten(self):
        return [self.loss], self.name

    @classmethod
    def tree_unflatten(cls, name, children):
        return cls(*children, name)


def slow_to_trace(x):
    found["compiling"] = record().compiling
    time.sleep(0.3)
    return x + 2


def raises(call):
    try:
        call()
    except FloatingPointError:
        return True
    return False


step = jax.jit(nested)
found["tree"] = str(jax.tree.structure(count("jit", lambda: step(x))))
last = record().launch(record().launches)
found["last"] = f"{last.name}({last.shapes})"

with_state = jax.jit(lambda x: [x, {"state": State(x.sum(), "kept")}])
custom = count("custom", lambda: with_state(x))[1]["state"]
found["custom node"] = [float(custom.loss), custom.name]

compiled = jax.jit(lambda x: x * 3).lower(x).compile()
found["value"] = float(np.asarray(count("ahead of time", lambda: compiled(x))).sum())
count("eager", lambda: jnp.sin(x))
donating, state = jax.jit(lambda x: x + 1, donate_argnums=0), [jax.device_put(np.ones(4, np.float32))]
count("donating", lambda: state.append(donating(state.pop())))
no_outputs = jax.jit(lambda x: jax.debug.callback(len, x))
count("effects", lambda: no_outputs(x))
summing = jax.pmap(lambda x: jax.lax.psum(x, "i"), "i")
count("pmap", lambda: summing(np.ones(2, np.float32)))

jax.jit(slow_to_trace)(x)
found["compiled for long"] = record().compiling_seconds >= 0.3 and not record().compiling

widen = jax.jit(lambda x: jnp.tile(x, (512, 512)))
large = weakref.ref(count("large", lambda: widen(x).block_until_ready()))
gc.collect()
found["large is freed"] = large() is None

logarithm = jax.jit(jnp.log)
with jax.debug_nans(True):
    count("debug_nans", lambda: logarithm(x))
    found["nan raises"] = raises(lambda: logarithm(jax.device_put(-np.ones((2, 4), np.float32))))

found["state"] = record().state
print(json.dumps(found))
