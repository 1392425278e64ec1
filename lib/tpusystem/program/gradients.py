"""Gradients of a loss that each replica computes on its own part of the batch."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Literal

import jax
from jax.sharding import PartitionSpec

from tpusystem.model.inputs import InputMode
from tpusystem.model.shards import number_of_shards, shard_context
from tpusystem.program.context import TPUContext
from tpusystem.program.mesh import REPLICA_AXIS


def cross_replica_gradients(
    loss_fn: Callable[..., Any],
    context: TPUContext,
    *,
    reduction: Literal["mean", "sum"] = "mean",
    has_aux: bool = False,
) -> Callable[..., Any]:
    """Works like `jax.value_and_grad` for `loss_fn(params, batch, *rest)`, with one batch for each replica.

    The loss and the gradients are reduced across replicas, and auxiliary values are averaged, so all replicas
    get the same answer. `batch` comes from `context.shard_inputs`.

    Inside `loss_fn`, collectives can name the replica axis, as in `jax.lax.pmean(x, "replica")`. The `model`
    axis is left to the compiler, so you can shard weights over it.
    """
    reducers: dict[str, Callable[..., Any]] = {"mean": jax.lax.pmean, "sum": jax.lax.psum}
    if reduction not in reducers:
        raise ValueError(f'The reduction {reduction!r} is unknown. Use "mean" or "sum".')
    mesh = context.mesh()
    whole = PartitionSpec()
    batch_spec = whole if context.input_mode is InputMode.BROADCAST else PartitionSpec(REPLICA_AXIS)

    def on_replica(params: Any, batch: Any, rest: tuple[Any, ...]) -> Any:
        with nullcontext() if number_of_shards() else shard_context(mesh.shape[REPLICA_AXIS]):
            result = loss_fn(params, batch, *rest)
        loss, aux = result if has_aux else (result, None)
        loss = reducers[reduction](loss, REPLICA_AXIS)
        return (loss, jax.lax.pmean(aux, REPLICA_AXIS)) if has_aux else loss

    total_loss = jax.shard_map(
        on_replica, mesh=mesh, in_specs=(whole, batch_spec, whole), out_specs=whole, axis_names={REPLICA_AXIS}
    )

    # The reduced loss is what gets differentiated. Inside shard_map, JAX already sums the gradient
    # of a replicated value across replicas, so reducing the gradients there would count them twice.
    @jax.jit
    def value_and_gradients(params: Any, batch: Any, *rest: Any) -> Any:
        return jax.value_and_grad(total_loss, has_aux=has_aux)(params, batch, rest)

    return value_and_gradients
