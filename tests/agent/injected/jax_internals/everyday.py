"""Uses JAX as programs do, and prints each use's result and whether the recorder is on afterwards.

It runs on one host or several. With the argument `bare` it has no recorder.
"""

import json
import os
import sys
import threading
from pathlib import Path

from tpusystem_agent.injected import hooks
from tpusystem_agent.injected.recorder import current
from tpusystem_agent.ipc.environment import EPOCH_DIR
from tpusystem_agent.supervisor.monitoring import record_reader

if "bare" not in sys.argv:
    record_reader.prepare(Path(os.environ[EPOCH_DIR]))
    hooks.install()

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen
from jax import export, lax
from jax.experimental import checkify, io_callback, multihost_utils, sparse
from jax.experimental import pallas as pl
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

if current.hosts() > 1:
    address, rank = os.environ["JAX_COORDINATOR_ADDRESS"], int(os.environ["TPUSYSTEM_RANK"])
    jax.distributed.initialize(address, current.hosts(), rank, cluster_detection_method="deactivate")

mesh = Mesh(np.array(jax.devices()), ("d",))
rows, everywhere = NamedSharding(mesh, P("d")), NamedSharding(mesh, P())
host = np.arange(4, dtype=np.float32)
x = jnp.asarray(host)
spread = jax.make_array_from_callback((8, 4), rows, lambda at: np.ones((8, 4), np.float32)[at])
copied = jax.make_array_from_callback((4,), everywhere, lambda at: host[at])
double = jax.jit(lambda value: value * 2)
ignoring = jax.jit(lambda *_: None, keep_unused=True)


@jax.custom_vjp
def clipped(value):
    return value


clipped.defvjp(lambda value: (value, None), lambda _, gradient: (jnp.clip(gradient, -1, 1),))


def add_one(source, target):
    target[...] = source[...] + 1


def with_a_reference():
    new = getattr(jax, "new_ref", None) or jax._src.core.mutable_array
    reference = new(jnp.zeros(4))
    for _ in range(2):
        increment(reference)
    return reference[...]


def in_64_bits():
    with (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(True):
        return jnp.array(2.0) * double(2.0) + jnp.array(2**40)


def in_a_thread():
    thread = threading.Thread(target=double, args=(x,))
    thread.start()
    thread.join()


def without_jit():
    with jax.disable_jit():
        return lax.fori_loop(0, 2, lambda i, total: total + i, 0.0)


def in_a_mesh():
    explicit = jax.make_mesh((jax.device_count(),), ("d",), axis_types=(jax.sharding.AxisType.Explicit,))
    with (getattr(jax, "set_mesh", None) or jax.sharding.use_mesh)(explicit):
        return jax.jit(lambda: jnp.ones(8), out_shardings=P("d"))().sum() + jnp.array(2.0)


def exported():
    shape = jax.ShapeDtypeStruct(export.symbolic_shape("n"), np.float32)
    return export.export(double)(shape).call(x)


def failing():
    try:
        return jax.pure_callback(lambda _: 1 / 0, jax.ShapeDtypeStruct((), np.float32), x).block_until_ready()
    except Exception:
        return None


def with_linen_and_optax():
    model, optimizer = linen.Dense(2), optax.adamw(optax.cosine_decay_schedule(0.1, 10))
    weights = model.init(jax.random.key(0), x)
    gradients = jax.grad(lambda weights: model.apply(weights, x).sum())(weights)
    return optax.apply_updates(weights, optimizer.update(gradients, optimizer.init(weights), weights)[0])


def with_nnx():
    from flax import nnx

    model = nnx.Linear(4, 2, rngs=nnx.Rngs(0))
    nnx.update(model, nnx.grad(lambda model: model(x).sum())(model))
    return nnx.jit(lambda model: model(x))(model)


increment = jax.jit(lambda reference: reference.__setitem__(..., reference[...] + 1))
donating = jax.jit(lambda state: (jax.tree.map(lambda one: one + 1, state), 0.5), donate_argnums=0)
summed = jax.jit(jax.shard_map(lambda part: lax.psum(part, "d"), mesh=mesh, in_specs=P("d"), out_specs=P()))
printing = jax.jit(lambda value: jax.debug.callback(len, value, ordered=True))

USES = {
    "scalars to arrays": lambda: [jnp.array(one) for one in (2.0, 2, True, 2j, np.float32(2), np.int8(2))],
    "scalars to jit": lambda: [double(one) for one in (2.0, 2, True, 2j, np.float64(2), np.array(2))],
    "scalars in arithmetic": lambda: (x * 2.0 + 1, 2**x, jnp.where(x > 1, 0.0, 1), jnp.full((2,), 3.0)),
    "lists": lambda: jnp.array([[1, 2], [3, 4]]) @ jnp.asarray((1.0, x[0])),
    "narrow types": lambda: [x.astype(kind) for kind in (jnp.bfloat16, jnp.int4, jnp.float8_e4m3fn, bool)],
    "64 bits": in_64_bits,
    "empty": lambda: double(jnp.zeros((0, 3))),
    "no inputs": jax.jit(lambda: jnp.arange(3)),
    "no outputs": lambda: ignoring(x, 2.0, None),
    "an input as it is": lambda: jax.jit(lambda one, other: (one, other, 1))(x, 2.0),
    "static arguments": lambda: jax.jit(lambda one, name: one + len(name), static_argnums=1)(x, "abc"),
    "indexing": lambda: (x[1], x[::-1], x[np.array([0, 2])], x[x > 1], x.at[0].set(5.0)),
    "scan": lambda: lax.scan(lambda total, one: (total + one, total), 0.0, x),
    "loops": lambda: (lax.while_loop(lambda n: n < 3, lambda n: n + 1, 0), lax.fori_loop(0, 3, lax.add, 0)),
    "branches": lambda: (lax.cond(True, jnp.sin, jnp.cos, 1.0), lax.switch(1, [jnp.sin, jnp.cos], 1.0)),
    "grad": lambda: (jax.grad(lambda one: one**2)(3.0), jax.value_and_grad(lambda one: one @ one)(x)),
    "grad of an integer": lambda: jax.grad(lambda one, n: double(one) * n, (0, 1), allow_int=True)(1.0, 2)[0],
    "higher derivatives": lambda: (jax.hessian(jnp.tanh)(1.0), jax.jvp(double, (1.0,), (1.0,))),
    "custom gradients": lambda: jax.grad(lambda one: 5 * jax.checkpoint(clipped)(one))(1.0),
    "vmap": lambda: jax.vmap(jax.grad(jnp.sin))(x),
    "keys": lambda: jax.random.normal(jax.random.fold_in(jax.random.split(jax.random.key(0))[1], 3)),
    "raw keys": lambda: jax.random.uniform(jax.random.PRNGKey(0), (2,)),
    "tokens": lambda: (jax.jit(lambda token: token)(lax.create_token()), None)[1],
    "references": with_a_reference,
    "donation": lambda: donating(donating({"step": jnp.array(0), "weights": jnp.ones(4)})[0]),
    "callbacks": lambda: (printing(x), io_callback(np.sin, jax.ShapeDtypeStruct((4,), np.float32), x)),
    "a failing callback": failing,
    "checkify": lambda: checkify.checkify(jax.jit(jnp.log), checkify.nan_checks)(1.0)[1],
    "linear algebra": lambda: (jnp.linalg.solve(jnp.eye(4) * 2, x), jnp.fft.fft(x), jnp.sort(x)),
    "sparse": lambda: sparse.BCOO.fromdense(jnp.eye(4)) @ x,
    "pallas": lambda: pl.pallas_call(add_one, jax.ShapeDtypeStruct((4,), np.float32), interpret=True)(x),
    "ahead of time": lambda: double.lower(2.0).compile()(3.0),
    "export": exported,
    "no jit": without_jit,
    "another thread": in_a_thread,
    "another device": lambda: double(jax.device_put(2.0, jax.local_devices()[1])),
    "pmap": lambda: jax.pmap(lambda one: lax.psum(one, "i"), "i")(np.ones(2, np.float32)),
    "sharded": lambda: (spread * 2.0).sum(),
    "replicated": lambda: copied / 2 + copied[0],
    "resharding": lambda: jax.jit(lambda one: one, out_shardings=everywhere)(spread),
    "shard_map": lambda: summed(spread),
    "explicit sharding": in_a_mesh,
    "among hosts": lambda: (
        multihost_utils.process_allgather(2.0),
        multihost_utils.broadcast_one_to_all(host),
    ),
    "cleared caches": lambda: (jax.clear_caches(), double(x)),
    "linen and optax": with_linen_and_optax,
}
# The NNX of Flax 0.12.12 cannot be imported with JAX 0.12.2.
if jax.__version_info__ < (0, 12):
    USES["nnx"] = with_nnx


def as_text(value):
    return str(np.asarray(value.addressable_data(0) if isinstance(value, jax.Array) else value).tolist())


results, turned_off_by = {}, None
for name, use in USES.items():
    # The second call takes the fast path.
    results[name] = [str(jax.tree.map(as_text, use())) for _ in range(2)]
    turned_off_by = turned_off_by or (None if current.active else name)
launches = current.active.position().launches if current.active else 0
print(json.dumps({"results": results, "turned off by": turned_off_by, "launches": launches}))
