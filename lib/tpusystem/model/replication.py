"""`spec.replication`, and the one plan that status, `tpusystem plan` and programs all get from it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from tpusystem.model.assignment import DeviceAssignment, block_for
from tpusystem.model.errors import InvalidSpec, listed, quoted
from tpusystem.model.inputs import InputMode, InputPlan, Mode, plan_cpu_inputs, plan_inputs
from tpusystem.model.shape import Extent
from tpusystem.model.topology import Topology

CoresPerReplica = Literal[1, 2, 4, 8, 16]
CORES_PER_REPLICA: tuple[int, ...] = get_args(CoresPerReplica)
AXES = 4
"""x, y, z and core."""

_ATTRIBUTES = {
    "coresPerReplica": "cores_per_replica",
    "computationShape": "computation_shape",
    "replicas": "replicas",
    "inputMode": "input_mode",
    "trainBatchSize": "train_batch_size",
    "evalBatchSize": "eval_batch_size",
    "predictBatchSize": "predict_batch_size",
    "evalOnTPU": "eval_on_tpu",
    "inputPartitionDims": "input_partition_dims",
    "allowMultiHostEval": "allow_multi_host_eval",
}


@dataclass(frozen=True)
class Replication:
    """The fields of `spec.replication` in snake_case, as in `Replication(cores_per_replica=2)`.

    Creating one checks everything that does not depend on the topology.
    """

    cores_per_replica: int | None = None
    computation_shape: Extent | None = None
    replicas: int | None = None
    input_mode: InputMode = InputMode.PER_HOST
    train_batch_size: int | None = None
    eval_batch_size: int | None = None
    predict_batch_size: int | None = None
    eval_on_tpu: bool = True
    input_partition_dims: tuple[int, ...] | None = None
    allow_multi_host_eval: bool = False

    @classmethod
    def from_spec(cls, spec: Mapping[str, Any] | None) -> Replication:
        """From the camelCase `spec.replication`, in which None means unset."""
        given = {key: value for key, value in (spec or {}).items() if value is not None}
        if unknown := [quoted(key) for key in given if key not in _ATTRIBUTES]:
            fields = listed(_ATTRIBUTES, limit=len(_ATTRIBUTES))
            raise InvalidSpec(f"replication has no field {listed(unknown, 'or')}. Its fields are {fields}.")
        return cls(**{_ATTRIBUTES[key]: value for key, value in given.items()})

    def __post_init__(self) -> None:
        for key, attribute in _ATTRIBUTES.items():
            object.__setattr__(self, attribute, _checked(key, getattr(self, attribute)))
        shape, cores, dims = self.computation_shape, self.cores_per_replica, self.input_partition_dims
        if shape and cores and math.prod(shape) != cores:
            raise InvalidSpec(
                f"replication.computationShape {list(shape)} has {math.prod(shape)} cores, "
                f"but coresPerReplica is {cores}. Set only one of them."
            )
        cores = math.prod(shape) if shape else cores or 1
        if dims and math.prod(dims) != cores:
            raise InvalidSpec(
                f"replication.inputPartitionDims {quoted(list(dims))} does not multiply to {cores}, "
                "the cores of a replica. Give each core one part."
            )

    def batch_size(self, mode: Mode) -> int | None:
        """The global batch of a mode."""
        if mode is Mode.TRAIN:
            return self.train_batch_size
        return self.eval_batch_size if mode is Mode.EVAL else self.predict_batch_size

    def on_fewer_slices(self) -> Replication:
        """Keeps the global batch sizes, and drops the number of replicas, which assumed all slices."""
        return self if self.replicas == 1 else replace(self, replicas=None)

    def runs_on_cpu(self, mode: Mode) -> bool:
        return mode is Mode.EXPORT or (mode is Mode.EVAL and not self.eval_on_tpu)


@dataclass(frozen=True)
class ReplicationPlan:
    replication: Replication
    assignment: DeviceAssignment
    inputs: Mapping[Mode, InputPlan]
    """There is a plan for each mode that has a batch size."""
    warnings: tuple[str, ...]

    def usable_sizes(self) -> list[int]:
        """The numbers of slices, up to this plan's, among whose replicas every global batch divides."""
        slices, replicas = self.assignment.topology.num_slices, self.assignment.num_replicas
        is_divided = self.replication.input_mode is not InputMode.BROADCAST and replicas > 1
        modes = [mode for mode in self.inputs if is_divided and not self.replication.runs_on_cpu(mode)]
        batches = [self.replication.batch_size(mode) or 0 for mode in modes]
        sizes = range(1, slices + 1)
        return [size for size in sizes if all(batch % (replicas // slices * size) == 0 for batch in batches)]

    def to_status(self) -> dict[str, Any]:
        """`status.replication`."""
        status: dict[str, Any] = {
            "replicas": self.assignment.num_replicas,
            "coresPerReplica": self.assignment.cores_per_replica,
            "replicasPerHost": self.assignment.replicas_per_host,
            "computationShape": list(self.assignment.computation_shape),
        }
        for mode, inputs in self.inputs.items():
            status[mode.value] = {
                "inputCalls": len(inputs.calls),
                "inputBatchSize": inputs.input_batch_size,
                "modelBatchSize": inputs.model_batch_size,
            }
        return {key: value for key, value in status.items() if value is not None}


def plan_replication(replication: Replication, topology: Topology) -> ReplicationPlan:
    """Raises `InvalidSpec` if what was asked for does not fit the topology."""
    assignment = _assign(replication, topology)
    inputs = {
        mode: plan_mode(replication, assignment, mode)
        for mode in (Mode.TRAIN, Mode.EVAL, Mode.PREDICT)
        if replication.batch_size(mode) is not None
    }
    idle = topology.num_devices - assignment.num_replicas * assignment.cores_per_replica
    warning = (
        f"replication.replicas is 1, so one core works and the other {idle} are idle. "
        "Leave replicas out to use them all."
    )
    return ReplicationPlan(replication, assignment, inputs, (warning,) if idle else ())


def plan_mode(replication: Replication, assignment: DeviceAssignment, mode: Mode) -> InputPlan:
    """Raises `InvalidSpec` if this mode cannot run as asked."""
    batch = replication.batch_size(mode)
    if replication.runs_on_cpu(mode):
        return plan_cpu_inputs(batch)

    key = f"replication.{mode.value}BatchSize"
    broadcast = replication.input_mode is InputMode.BROADCAST
    replicas, hosts = assignment.num_replicas, assignment.topology.num_hosts
    if batch is None and mode is not Mode.TRAIN:
        raise InvalidSpec(f"The {mode.value} mode needs a batch size on the TPU. Set {key}.")
    if batch is not None and batch % replicas and not broadcast:
        below = batch - batch % replicas
        nearest = listed([size for size in (below, below + replicas) if size], "or")
        raise InvalidSpec(
            f"{key} is {batch}, which does not divide among {replicas} replicas. Use {nearest}."
        )
    if mode is not Mode.TRAIN and hosts > 1 and not (broadcast or replication.allow_multi_host_eval):
        raise InvalidSpec(
            f"{key} asks for {mode.value} on {hosts} hosts, each of which would see only part of the data. "
            "Set inputMode: Broadcast, or allowMultiHostEval: true if the program combines the parts."
        )
    return plan_inputs(assignment, replication.input_mode, mode, batch)


def _assign(replication: Replication, topology: Topology) -> DeviceAssignment:
    if replication.computation_shape:
        assignment = DeviceAssignment.in_ring_order(topology, replication.computation_shape)
    elif replication.cores_per_replica:
        assignment = DeviceAssignment.in_ring_order(topology, _block(replication.cores_per_replica, topology))
    else:
        assignment = DeviceAssignment.in_host_order(topology, 1 if replication.replicas == 1 else None)
    if replication.replicas not in (None, assignment.num_replicas):
        raise InvalidSpec(
            f"replication.replicas is {replication.replicas}, but {topology.num_devices} cores at "
            f"{assignment.cores_per_replica} a replica make {assignment.num_replicas}. "
            f"Set it to {assignment.num_replicas}, or leave it out."
        )
    return assignment


def _block(cores: int, topology: Topology) -> Extent:
    mesh = topology.mesh_shape
    if block := block_for(cores, mesh):
        return block
    available = math.prod(mesh)
    cause = (
        f"a slice has only {available}"
        if cores > available
        else f"that does not divide a slice's {available}"
    )
    usable = listed([count for count in CORES_PER_REPLICA if block_for(count, mesh)], "or")
    raise InvalidSpec(f"replication.coresPerReplica is {cores}, but {cause} cores. Use {usable}.")


def _is_count(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and value > 0


def _checked(key: str, value: Any) -> Any:
    """A field's value in its proper type. Specs also come from files and from Python, which no CRD guards."""
    if key == "inputMode":
        names = [mode.value for mode in InputMode]
        if value in names:
            return InputMode(value)
        expected = listed(names, "or")
    elif key in ("evalOnTPU", "allowMultiHostEval"):
        if isinstance(value, bool):
            return value
        expected = "true or false"
    elif value is None:
        return None
    elif key in ("computationShape", "inputPartitionDims"):
        counts = isinstance(value, list | tuple) and len(value) > 0 and all(map(_is_count, value))
        if counts and (key == "inputPartitionDims" or len(value) == AXES):
            return tuple(value)
        expected = "four positive numbers: x, y, z, core" if key == "computationShape" else "positive numbers"
    elif key == "coresPerReplica":
        if _is_count(value) and value in CORES_PER_REPLICA:
            return value
        expected = f"{listed(CORES_PER_REPLICA, 'or')}, or set computationShape instead"
    elif _is_count(value):
        return value
    else:
        expected = "a positive whole number"
    raise InvalidSpec(f"replication.{key} cannot be {quoted(value)}. Use {expected}.")
