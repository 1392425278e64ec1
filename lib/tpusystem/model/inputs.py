"""Who calls the input function in a mode, which replicas each call feeds, and with how large a batch."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from tpusystem.model.assignment import DeviceAssignment


class Mode(str, Enum):
    TRAIN = "train"
    EVAL = "eval"
    PREDICT = "predict"
    EXPORT = "export"
    """Prediction on the CPU, to save a model for serving."""


class InputMode(str, Enum):
    PER_CORE = "PerCore"
    PER_HOST = "PerHost"
    PER_HOST_ITERATOR = "PerHostIterator"
    BROADCAST = "Broadcast"


@dataclass(frozen=True)
class InputCall:
    """One call of the input function, which receives this as its argument."""

    host: int
    """The process index of the host that makes the call."""
    index: int
    """The call's number among the calls of all hosts, counted from 0."""
    total: int
    """The number of calls on all hosts. Call `index` should read that share of the data."""
    replicas: tuple[int, ...]
    """The replicas that the call feeds."""
    batch_size: int | None
    """Examples in each batch that the call yields. None when no global batch size is set."""


@dataclass(frozen=True)
class InputPlan:
    input_mode: InputMode
    """The input mode in effect. PerCore may have become PerHost."""
    calls: tuple[InputCall, ...]
    model_batch_size: int | None

    @property
    def input_batch_size(self) -> int | None:
        # On every TPU shape, all feeding hosts have the same number of replicas.
        return self.calls[0].batch_size


def plan_inputs(
    assignment: DeviceAssignment, input_mode: InputMode, mode: Mode, batch: int | None
) -> InputPlan:
    """The plan for a mode on the TPU. Unless it is broadcast, `batch` must divide by the replicas."""
    if input_mode is InputMode.PER_CORE and (mode is not Mode.TRAIN or assignment.cores_per_replica > 1):
        input_mode = InputMode.PER_HOST

    feeds: list[tuple[int, tuple[int, ...]]]
    if input_mode is InputMode.BROADCAST:
        feeds = [(0, tuple(range(assignment.num_replicas)))]
    elif input_mode is InputMode.PER_CORE:
        feeds = [(cores[0].host, (replica,)) for replica, cores in enumerate(assignment.replicas)]
    else:
        feeds = list(assignment.replicas_by_feeding_host.items())

    shared = input_mode is InputMode.BROADCAST
    model_batch = batch if batch is None or shared else batch // assignment.num_replicas

    def call_batch(replicas: tuple[int, ...]) -> int | None:
        if model_batch is not None and input_mode is InputMode.PER_HOST:
            return model_batch * len(replicas)
        return model_batch

    calls = tuple(
        InputCall(host, index, len(feeds), replicas, call_batch(replicas))
        for index, (host, replicas) in enumerate(feeds)
    )
    return InputPlan(input_mode, calls, model_batch)


def plan_cpu_inputs(batch: int | None) -> InputPlan:
    """On the CPU there is one copy of the model, on the first host, and it takes the whole batch."""
    return InputPlan(InputMode.PER_HOST, (InputCall(0, 0, 1, (0,), batch),), batch)
