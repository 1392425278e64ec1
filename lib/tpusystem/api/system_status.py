"""What the operator publishes about a TPUSystem.

This is also all that the operator remembers: after a restart it carries on from here.
"""

from enum import Enum
from functools import lru_cache
from typing import Any

from pydantic import Field

from tpusystem.api.common import Conditioned, Culprit, Model, StackGroup, Timestamp
from tpusystem.api.deep_check import DeepCheck, DeepCheckOrder
from tpusystem.api.notifications import Notifications
from tpusystem.api.outputs import SystemOutputs
from tpusystem.api.run import RunPhase
from tpusystem.api.suspect import UnfiledIncident
from tpusystem.api.system_spec import Platform
from tpusystem.api.usage import ChipTime
from tpusystem.api.watching import Diagnosis, Survey
from tpusystem.model.shape import Shape, resolve_shape

_resolve_shape = lru_cache(maxsize=256)(resolve_shape)
_ATOMIC_MAP: dict[str, Any] = {"x-kubernetes-map-type": "atomic"}


class Phase(str, Enum):
    PENDING = "Pending"
    INITIALIZING = "Initializing"
    READY = "Ready"
    RECOVERING = "Recovering"
    RELEASED = "Released"
    SHUTTING_DOWN = "ShuttingDown"
    SHUTDOWN = "Shutdown"
    FAILED = "Failed"


class ShapeStatus(Model):
    accelerator: str
    """The generation's short name."""
    topology: str
    """One slice's chips."""
    chips_per_host: int
    """Chips on each host."""
    slices: int
    """The number of slices."""

    def resolve(self) -> Shape:
        """One slice's shape."""
        return _resolve_shape(self.accelerator, self.topology, self.chips_per_host)


class TopologyStatus(Model):
    mesh_shape: tuple[int, ...]
    """One slice's devices as `[x, y, z, core]`."""
    host_shape: tuple[int, ...]
    """One host's devices as `[x, y, z, core]`."""
    hosts: int
    """Hosts in all slices."""
    chips: int
    """Chips in all slices."""
    cores: int
    """TensorCores in all slices. On v4 and v5p, one JAX device has two."""
    devices: int
    """JAX devices in all slices."""
    devices_per_host: int
    """JAX devices on each host."""
    device_kind: str
    """JAX's name for the device."""


class Worker(Model):
    id: int
    """`TPU_WORKER_ID`: the worker's number within its slice."""
    node: str
    """Its node."""
    pod: str
    """Its pod."""
    address: str
    """The pod's IP address."""
    boot: str
    """Names the start of the agent that takes part in this epoch."""
    process_index: int | None = None
    """`jax.process_index()`, once the checks have passed."""
    origin: tuple[int, ...] | None = None
    """The `[x, y, z]` of its first chip, once the checks have passed."""


class DynamicSlice(Model):
    name: str
    """The name of GKE's `Slice` resource."""
    partitions: tuple[str, ...]
    """The ids of its cubes, or of its part of one."""
    claimed_at: Timestamp
    """When they were claimed."""
    state: str | None = None
    """What GKE says of it. Absent until it has been created."""
    formed: bool | None = None
    """True once it has been active."""


class Slice(Model):
    id: int | None = None
    """The number in its pods' names and labels. Absent when that is its place in `slices`."""
    node_pools: tuple[str, ...] | None = None
    """The node pool that the slice is on, or its cubes'. A multi-host slice holds a whole pool to itself."""
    dynamic: DynamicSlice | None = None
    """On a cluster of cubes: the Slice that the operator has GKE form for it."""
    topology_proto: str | None = None
    """Every device's place, as a base64 TopologyProto. Its tasks are in the order of the process indexes."""
    workers: tuple[Worker, ...] | None = None
    """The workers of the latest epoch, by id."""

    @property
    def place(self) -> dict[str, Any]:
        """The fields that say where it is."""
        return {"node_pools": self.node_pools, "dynamic": self.dynamic}


class CheckResult(Model):
    name: str
    """Arithmetic, Matmul, AllReduce or RingPermute."""
    passed: bool
    """Whether every device gave the known answer."""
    unit: str | None = None
    """The unit of the rates."""
    median: float | None = None
    """The median of the hosts' rates."""
    lowest: float | None = None
    """The slowest host's rate."""
    stragglers: tuple[Culprit, ...] | None = None
    """Hosts that are far slower than the median."""


class Failure(Model):
    reason: str
    """The kind of failure. The manual's page of reasons explains each."""
    message: str
    """What happened, for people."""
    epoch: int
    """The epoch that it ended."""
    time: Timestamp
    """When it was noticed."""
    culprits: tuple[Culprit, ...] = ()
    """The workers at fault, up to 32. Empty when the evidence singles out none."""
    output: str | None = None
    """The end of the first culprit's output."""
    stack: str | None = None
    """Its Python stack, if it hung."""


class ModePlan(Model):
    input_calls: int
    """How often the input function is called, over all hosts."""
    input_batch_size: int | None = None
    """The batch for one call."""
    model_batch_size: int | None = None
    """The batch that one replica sees."""


class ReplicationStatus(Model):
    replicas: int
    """The number of replicas."""
    cores_per_replica: int
    """JAX devices in each."""
    replicas_per_host: int | None = None
    """Absent when a replica spans hosts."""
    computation_shape: tuple[int, ...] | None = None
    """A replica's block as `[x, y, z, core]`."""
    train: ModePlan | None = None
    """The plan for training."""
    eval: ModePlan | None = None
    """The plan for evaluation."""
    predict: ModePlan | None = None
    """The plan for prediction."""


class ActiveRun(Model):
    name: str
    """The TPURun's name."""
    uid: str
    """Its UID."""
    attempt: int
    """The attempt that is running."""
    grace_period_seconds: int | None = None
    """The run's own setting, kept for when the run has been deleted."""


class UnwrittenResult(Model):
    uid: str
    """The TPURun's UID."""
    attempt: int
    """The attempt that ended."""
    phase: RunPhase
    """The phase that the run is to have."""
    reason: str
    """Why, in one word."""
    message: str
    """The same for people."""
    restarts: int
    """How much of `maxRestarts` is spent."""
    interruptions: int
    """How much of `maxInterruptions` is spent."""
    exit_code: int | None = None
    """The attempt's exit code."""
    time: Timestamp
    """When it ended."""


class StopCause(str, Enum):
    FAULT = "Fault"
    TIMEOUT = "Timeout"
    FINISHED = "Finished"
    CANCELLED = "Cancelled"
    RUN_TIMED_OUT = "RunTimedOut"
    STALLED = "Stalled"
    HUNG = "Hung"
    FINDING = "Finding"
    MAKE_WAY = "MakeWay"
    REINITIALIZE = "Reinitialize"
    UPDATE = "Update"
    STAND_DOWN = "StandDown"


class Stopping(Model):
    cause: StopCause
    """Why the epoch is ending."""
    time: Timestamp
    """When that was decided."""
    grace_seconds: int
    """How long its processes get before they are killed."""
    diagnosis: Diagnosis | None = None
    """The hang for which it is ending."""
    repeated: bool | None = None
    """True when the run's last attempt hung at the same launch and line."""
    grows: bool | None = None
    """True when the run is to start again on more slices."""


class LaunchStatus(Model):
    time: Timestamp
    """When the epoch began."""
    fresh: bool = False
    """True when its processes are a Fresh run's and not runtimes."""
    stopping: Stopping | None = None
    """Set once the workers have been told to stop."""
    deep_check: DeepCheckOrder | None = None
    """Set once they have been told to run a deep check. The epoch ends with it."""


class SparePhase(str, Enum):
    PENDING = "Pending"
    CHECKING = "Checking"
    READY = "Ready"
    FAILING = "Failing"


class Spare(Slice):
    id: int
    """The number in its pods' names and labels."""
    phase: SparePhase = SparePhase.PENDING
    """Only one that is Ready has passed the checks on these very pods."""
    message: str = ""
    """What it is doing or waiting for, for people."""
    ready_since: Timestamp | None = None
    """Since when it has been Ready."""
    checked_at: Timestamp | None = None
    """When it last passed the checks."""
    deep_check: DeepCheck | None = None
    """Its latest deep check."""
    set_up_for: str | None = None
    """A hash of the code and the requirements that it has been given ahead of time."""
    setup_failure: str | None = None
    """Why those could not be installed."""
    failure: str | None = None
    """Its latest failure, until it passes the checks again."""
    attempts: int = 0
    """Its failures in a row."""
    not_before: Timestamp | None = None
    """Its next checks wait until then."""
    epoch: int = 0
    """Counts its own launches, on from the system's."""
    verified_epoch: int = 0
    """The last of them that passed the checks."""
    launch: LaunchStatus | None = None
    """Present while it is checked or set up. In between it has no process."""
    coordinator: str | None = None
    """The address of its own JAX coordinator."""
    waiting_since: Timestamp | None = None
    """As in `pods`."""
    unfilled_since: Timestamp | None = None
    """As in `pods`."""
    refused: bool | None = None
    """As in `pods`."""


class MountedClaim(Model):
    uid: str
    """The UID of the PersistentVolumeClaim `tpusystem-runs`."""
    bucket: bool = False
    """True when it is a Cloud Storage bucket, which needs GKE's sidecar."""


class FormedBy(str, Enum):
    OPERATOR = "Operator"
    ADMISSION_CHECK = "AdmissionCheck"


class PodSet(Model):
    image: str
    """The image that the pods use."""
    agent: str
    """The SHA-256 of the agent that they start with."""
    agent_updates: bool | None = None
    """True if that agent updates itself after an upgrade of the operator."""
    agent_version: str | None = None
    """The version of the agents that they run. Absent if the operator does not know it, as for older pods."""
    platform: Platform
    """Their platform."""
    spec_hash: str
    """A hash of the fields whose edit replaces the pods."""
    queue: str | None = None
    """Their Kueue queue."""
    serial: int
    """Makes the pods' names unique."""
    replaced: dict[str, int] = Field(default={}, json_schema_extra=_ATOMIC_MAP)
    """Later serials, by slice (`1`) or worker (`1/3`)."""
    verified: bool = False
    """True when these pods passed the checks and nothing has failed since."""
    waiting_since: Timestamp | None = None
    """Since when all pods have been placed while agents are missing."""
    unfilled_since: Timestamp | None = None
    """Since when pods have been waiting for nodes in a pool that the system holds."""
    refused: bool | None = None
    """True while the API server refuses some of them. Until all exist, they take no node."""
    used: bool | None = None
    """True once a run has started on them, and so may have changed their packages."""
    claim: MountedClaim | None = None
    """The namespace's storage, if they mount it. It is chosen once for all of them."""
    slices_formed_by: FormedBy | None = None
    """On a cluster of cubes: who has GKE form their Slices."""
    pinned_by_node: bool | None = None
    """True if GKE refuses pods that select a node pool, so that each names its node."""


class StandDownCause(str, Enum):
    REQUESTED = "Requested"
    RELEASED = "Released"
    IDLE = "Idle"
    FAILED = "Failed"


class StandDown(Model):
    cause: StandDownCause
    """Why the system holds no nodes, or is giving them up."""
    spec_hash: str
    """The hash of the pods' fields at that time."""


class Avoided(Model):
    node_pool: str | None = None
    """The pool to keep off."""
    node: str | None = None
    """The node to keep off, for a system that holds no whole pool."""
    partition: str | None = None
    """The cube, or the part of one, that is taken only if nothing else is free."""
    until: Timestamp
    """When it may be used again."""


class NodeFailure(Model):
    node: str
    """The node that was at fault."""
    time: Timestamp
    """When."""


class RecoveryStatus(Model):
    attempts: int = 0
    """Failures in a row."""
    since: Timestamp | None = None
    """When the first of them was noticed."""
    not_before: Timestamp | None = None
    """The next epoch waits until then."""
    avoided: tuple[Avoided, ...] = ()
    """Where the system will not be placed for now."""
    coordinator_moves: int = 0
    """How often the coordinator's port has moved, to shut out processes on lost nodes."""
    node_failures: tuple[NodeFailure, ...] | None = None
    """The latest failures that were a node's own. A node with three in a day is left for another."""


class Stacks(Model):
    request: str
    """The value of the `tpusystem.dev/stacks` annotation that this answers."""
    groups: tuple[StackGroup, ...] = ()
    """The workers' stacks, equal ones together."""


class SystemStatus(Conditioned):
    """What the operator has observed."""

    phase: Phase | None = None
    """A summary of the conditions."""
    hosts_ready: str | None = None
    """Hosts that have passed the checks, out of all."""
    epoch: int = 0
    """Counts launches of processes on all workers together. It only grows."""
    verified_epoch: int = 0
    """The last epoch in which every worker passed the checks."""
    simulated: bool = False
    """True whenever CPU devices stand in for chips."""
    coordinator: str | None = None
    """The address of JAX's coordinator."""
    shape: ShapeStatus | None = None
    """The shape that was asked for, in its usual spelling."""
    topology: TopologyStatus | None = None
    """What the runtimes saw."""
    slices: tuple[Slice, ...] | None = None
    """The members of the JAX world, by their numbers in it: each one's pool, devices and workers."""
    spares: tuple[Spare, ...] | None = None
    """The slices that are not members: `spareSlices` of them, and any that a run is doing without."""
    min_slices: int | None = None
    """The fewest with which the active or the next run can work, when that is not all."""
    checks: tuple[CheckResult, ...] | None = None
    """The latest checks. Rates are rewritten only when they move by a quarter or a check was requested."""
    deep_check: DeepCheck | None = None
    """The latest deep check."""
    suspects: tuple[str, ...] | None = None
    """The TPUSuspects, up to 16, of the hardware that the members are on."""
    unfiled_incidents: tuple[UnfiledIncident, ...] | None = None
    """Failures that are on their way into TPUSuspects."""
    replication: ReplicationStatus | None = None
    """The plan that follows from `spec.replication`."""
    last_failure: Failure | None = None
    """The latest failure. It stays after the system has recovered."""
    active_run: ActiveRun | None = None
    """The run that holds the system."""
    unwritten_results: tuple[UnwrittenResult, ...] | None = None
    """The results of runs whose own status the API server refuses, until it takes them."""
    held_outputs: SystemOutputs | None = None
    """Runs' outputs that are only on the pods' disks, and that nobody has fetched."""
    idle_since: Timestamp | None = None
    """Since when the system has been ready with no run."""
    recent_owners: tuple[str, ...] | None = None
    """Hashes of the owners whose runs started here, the latest last. It decides whose turn it is."""
    notifications: Notifications | None = None
    """What its channels have been told."""
    chip_time: ChipTime | None = None
    """Where the time of its chips has gone, for `kubectl tpu usage`."""
    initialize_token: str = ""
    """The `spec.initializeToken` that has been acted on."""
    check_request: str | None = None
    """The value of the `tpusystem.dev/check` annotation that `checks` answers."""
    stacks: Stacks | None = None
    """The answer to the latest request for stacks."""
    survey: Survey | None = None
    """The answer to the latest `kubectl tpu why` or `top`."""
    pods: PodSet | None = None
    """The current pods. Absent when the system wants none."""
    pod_serial: int = 0
    """The last serial given to pods."""
    launch: LaunchStatus | None = None
    """The current epoch. Absent when none of its processes is left."""
    stand_down: StandDown | None = None
    """Present when the system is, or is going, without pods."""
    recovery: RecoveryStatus = RecoveryStatus()
    """The state of recovery."""

    @property
    def forms_slices(self) -> bool:
        return self.pods is not None and self.pods.slices_formed_by is FormedBy.OPERATOR

    @property
    def takes_whole_pools(self) -> bool:
        """Whether each slice needs a node pool to itself. Single hosts share theirs.

        On cubes, the Slice that the operator forms serves as that pool, here and in the properties below.
        """
        if self.pods is None or self.pods.slices_formed_by:
            return self.forms_slices
        return (
            self.pods.platform is Platform.TPU and self.shape is not None and self.shape.resolve().hosts > 1
        )

    def pool_held_by(self, entry: Slice) -> str | None:
        """The pool that a member or a spare holds against other systems, if it holds one."""
        if self.forms_slices:
            return entry.dynamic.name if entry.dynamic else None
        return entry.node_pools[0] if entry.node_pools and self.takes_whole_pools else None

    @property
    def slice_pools(self) -> tuple[str | None, ...]:
        return tuple(map(self.pool_held_by, self.slices or ()))

    @property
    def held_pools(self) -> tuple[str, ...]:
        """The pools that the members and the spares hold."""
        return (*self.member_pools, *filter(None, map(self.pool_held_by, self.spares or ())))

    @property
    def dynamic_slices(self) -> list[DynamicSlice]:
        """The members' and the spares'."""
        entries = (*(self.slices or ()), *(self.spares or ())) if self.forms_slices else ()
        return [entry.dynamic for entry in entries if entry.dynamic]

    @property
    def member_pools(self) -> tuple[str, ...]:
        return tuple(filter(None, self.slice_pools))

    @property
    def member_ids(self) -> tuple[int, ...]:
        """The id of each member slice, which is part of its pods' names."""
        return tuple(number if one.id is None else one.id for number, one in enumerate(self.slices or ()))

    @property
    def world(self) -> ShapeStatus | None:
        """The shape of the JAX world: `shape`, with only the member slices counted."""
        if self.shape and self.slices and len(self.slices) != self.shape.slices:
            return self.shape.model_copy(update={"slices": len(self.slices)})
        return self.shape
