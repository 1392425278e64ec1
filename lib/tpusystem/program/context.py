"""The context that `initialize` returns: the replication plan, tied to JAX's devices.

JAX is imported only by the methods that need it, so that a machine without it can still plan.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tpusystem.model.context import ReplicaContext
from tpusystem.model.inputs import InputCall

if TYPE_CHECKING:
    from jax.sharding import Mesh


class TPUContext(ReplicaContext):
    """Describes the replicas and this host's part in them. `tpusystem.initialize()` returns one.

    To plan without a cluster, create one from a `Topology` and a `Replication`. To run on one CPU, use
    `TPUContext(use_tpu=False)`. Hosts are numbered by their JAX process index.
    """

    def mesh(self, devices: Sequence[Any] | None = None) -> Mesh:
        """Returns a mesh with the axes `replica` and `model`, in which row r is replica r.

        For a mode that runs on the CPU, the mesh has only this host's CPU. `devices` replaces
        `jax.devices()`, so that you can compile ahead of time for a slice that you do not have.
        """
        from tpusystem.program.mesh import cpu_mesh, replica_mesh

        if not self.use_tpu or (self.has_mode and self.runs_on_cpu):
            return cpu_mesh()
        return replica_mesh(self.assignment, devices)

    def device_for_replica(self, replica: int, logical_core: int = 0) -> Any:
        """Returns the `jax.Device` that is one of a replica's cores."""
        import jax

        host, ordinal = self.core_for_replica(replica, logical_core)
        return jax.local_devices(host, backend=None if self.use_tpu else "cpu")[ordinal]

    def shard_inputs(
        self, input_fn: Callable[[InputCall], Iterable[Any]], steps: int | None = None
    ) -> Iterator[Any]:
        """Calls `input_fn` as the input mode says, and yields one pytree of global arrays for each step.

        `input_fn` returns an iterable of batches, each a pytree of arrays with `call.batch_size` rows. Every
        host must iterate, even one that feeds no replica. All hosts stop when any host's input ends, which
        costs a small collective at each step. With `steps`, it yields exactly that many without the
        collective.
        """
        from tpusystem.program.feeding import feed

        return feed(self, self.mesh(), input_fn, steps)
