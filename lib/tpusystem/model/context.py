"""One host's view of the replication plan: all that a program can ask without touching a device."""

from __future__ import annotations

import copy
import warnings
from dataclasses import replace
from typing import TypeVar

from tpusystem.model.assignment import DeviceAssignment
from tpusystem.model.errors import InvalidSpec
from tpusystem.model.inputs import InputCall, InputMode, InputPlan, Mode, plan_cpu_inputs
from tpusystem.model.replication import Replication, plan_mode, plan_replication
from tpusystem.model.topology import Core, HostDevices, Topology

_Self = TypeVar("_Self", bound="ReplicaContext")

_LONE_CPU = HostDevices(process_index=0, slice_index=0, device_kind="cpu", coordinates=((0, 0, 0, 0),))


class ReplicaContext:
    """Hosts are JAX process indexes. With `use_tpu=False` no topology is needed, and there is one replica."""

    def __init__(
        self,
        topology: Topology | None = None,
        replication: Replication | None = None,
        *,
        current_host: int = 0,
        use_tpu: bool = True,
        run_name: str | None = None,
        run_attempt: int | None = None,
        max_slices: int | None = None,
    ) -> None:
        if topology is None and use_tpu:
            raise ValueError("A context for a TPU needs a topology. Give one, or set use_tpu=False.")
        self.topology = topology or Topology.from_hosts([_LONE_CPU])
        """The `Topology` of the devices."""
        if not 0 <= current_host < self.topology.num_hosts:
            raise ValueError(f"{self.topology!r} has no host {current_host}.")
        self.max_slices = max_slices or self.topology.num_slices
        """The system's full number of slices. A run with `minSlices` may have fewer."""
        self.replication = replication or Replication()
        """The system's `spec.replication`, as a `Replication`."""
        if self.topology.num_slices < self.max_slices:
            self.replication = self.replication.on_fewer_slices()
        self.current_host = current_host
        """This process's index."""
        self.use_tpu = use_tpu
        self.run_name = run_name
        """The TPURun's name, which stays the same when it restarts. None outside a run."""
        self.run_attempt = run_attempt
        """The number of this attempt, counted from 1. None outside a run."""
        self.assignment: DeviceAssignment
        """The `DeviceAssignment`, which says which devices form each replica."""
        self._chosen: tuple[Mode, InputPlan] | None = None

        notes: tuple[str, ...] = ()
        if use_tpu:
            plan = plan_replication(self.replication, self.topology)
            self.assignment, notes = plan.assignment, plan.warnings
        else:
            self.assignment = DeviceAssignment.in_host_order(self.topology, num_replicas=1)
            if self.replication.eval_on_tpu:
                notes = (
                    "evalOnTPU has no effect with use_tpu=False: eval runs on the CPU. Set it to false.",
                )
        for note in notes:
            warnings.warn(note, stacklevel=2)

    def with_mode(self: _Self, mode: Mode | str, batch_size: int | None = None) -> _Self:
        """Returns a copy of the context for `"train"`, `"eval"`, `"predict"` or `"export"`.

        `batch_size` replaces the spec's global batch size. Raises `InvalidSpec` if the mode cannot run as
        asked.
        """
        mode = Mode(mode)
        context = copy.copy(self)
        if batch_size is not None:
            context.replication = _with_batch_size(self.replication, mode, batch_size)
        if self.use_tpu:
            context._chosen = mode, plan_mode(context.replication, self.assignment, mode)
        else:
            context._chosen = mode, plan_cpu_inputs(context.replication.batch_size(mode))
        return context

    @property
    def num_slices(self) -> int:
        """The number of slices in this attempt."""
        return self.topology.num_slices

    @property
    def num_hosts(self) -> int:
        """The number of hosts, over all slices."""
        return self.topology.num_hosts

    @property
    def num_cores(self) -> int:
        """The number of JAX devices, over all hosts."""
        return self.topology.num_devices

    @property
    def num_replicas(self) -> int:
        """The number of copies of the model."""
        return self.assignment.num_replicas

    @property
    def cores_per_replica(self) -> int:
        """The number of devices that each replica has."""
        return self.assignment.cores_per_replica

    @property
    def replicas_per_host(self) -> int | None:
        """The number of replicas on each host, or None if a replica spans hosts."""
        return self.assignment.replicas_per_host

    def core_for_replica(self, replica: int, logical_core: int = 0) -> Core:
        """Returns the host of one of a replica's cores, and the core's ordinal on that host."""
        return self.assignment.core(replica, logical_core)

    @property
    def has_mode(self) -> bool:
        return self._chosen is not None

    @property
    def mode(self) -> Mode:
        """The mode that was given to `with_mode`."""
        return self._mode_and_inputs[0]

    @property
    def runs_on_cpu(self) -> bool:
        """Whether this mode runs on the CPU."""
        return self.replication.runs_on_cpu(self.mode) or not self.use_tpu

    @property
    def input_mode(self) -> InputMode:
        """The input mode in effect. PerCore may have become PerHost."""
        return self.inputs.input_mode

    @property
    def inputs(self) -> InputPlan:
        """The input calls of all hosts."""
        return self._mode_and_inputs[1]

    @property
    def input_calls(self) -> tuple[InputCall, ...]:
        """This host's `InputCall`s. A host that feeds no replica has none."""
        return tuple(call for call in self.inputs.calls if call.host == self.current_host)

    @property
    def global_batch_size(self) -> int:
        """Examples in one step, over all replicas."""
        return self._known(self.replication.batch_size(self.mode))

    @property
    def input_batch_size(self) -> int:
        """Examples in each batch that an input call yields."""
        return self._known(self.inputs.input_batch_size)

    @property
    def model_batch_size(self) -> int:
        """Examples that one replica sees in a step."""
        return self._known(self.inputs.model_batch_size)

    @property
    def _mode_and_inputs(self) -> tuple[Mode, InputPlan]:
        if self._chosen is None:
            raise RuntimeError('This depends on the mode, and none is set. Use context.with_mode("train").')
        return self._chosen

    def _known(self, batch_size: int | None) -> int:
        if batch_size is None:
            raise InvalidSpec(
                f"The {self.mode.value} mode has no batch size. "
                "Set one in spec.replication, or pass batch_size to with_mode."
            )
        return batch_size

    def __repr__(self) -> str:
        mode = self.mode.value if self.has_mode else None
        return (
            f"{type(self).__name__}(mode={mode!r}, replicas={self.num_replicas}, "
            f"hosts={self.num_hosts}, current_host={self.current_host})"
        )


def _with_batch_size(replication: Replication, mode: Mode, size: int) -> Replication:
    if mode is Mode.TRAIN:
        return replace(replication, train_batch_size=size)
    if mode is Mode.EVAL:
        return replace(replication, eval_batch_size=size)
    return replace(replication, predict_batch_size=size)
