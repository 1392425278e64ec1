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
    def mesh(self, devices: Sequence[Any] | None = None) -> Mesh:
        """A mesh with the axes (replica, model), whose row r is replica r.

        For a mode that runs on the CPU, it is this host's CPU alone. `devices` replaces `jax.devices()`,
        to compile ahead of time for a slice that is not there.
        """
        from tpusystem.program.mesh import cpu_mesh, replica_mesh

        if not self.use_tpu or (self.has_mode and self.runs_on_cpu):
            return cpu_mesh()
        return replica_mesh(self.assignment, devices)

    def device_for_replica(self, replica: int, logical_core: int = 0) -> Any:
        """The `jax.Device` that is one of a replica's cores."""
        import jax

        host, ordinal = self.core_for_replica(replica, logical_core)
        return jax.local_devices(host, backend=None if self.use_tpu else "cpu")[ordinal]

    def shard_inputs(
        self, input_fn: Callable[[InputCall], Iterable[Any]], steps: int | None = None
    ) -> Iterator[Any]:
        """Call `input_fn` as the input mode says, and yield one pytree of global arrays a step.

        `input_fn` returns an iterable of batches: pytrees of arrays with `call.batch_size` rows. Every
        host must iterate, including those that feed nothing. All stop when any one's input ends, which
        takes a small collective a step. Give `steps` to yield exactly that many and save it.
        """
        from tpusystem.program.feeding import feed

        return feed(self, self.mesh(), input_fn, steps)
