"""The little that decisions need to know of nodes, pods and agents."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic.alias_generators import to_camel

from tpusystem.api.run import RunSpec, Start
from tpusystem.api.system import TPUSystem
from tpusystem.api.system_status import MountedClaim
from tpusystem.model import cubes, labels
from tpusystem.model.reports import Report
from tpusystem.model.wire import POLL_SECONDS
from tpusystem_operator.reasons import Remark

TERMINATION_TAINT = "cloud.google.com/impending-node-termination"
MAINTENANCE_TIME = "cloud.google.com/scheduled-maintenance-time"
ACTIVE_MAINTENANCE = "cloud.google.com/active-node-maintenance"
NODE_SHUTDOWN = "NodeShutdown"

CONTACT_SECONDS = POLL_SECONDS + 10

_BEYOND_A_PLAIN_RUN = (
    *("requirements", "setup", "secrets", "own_secrets"),
    *("stdin", "post_mortem", "session", "min_slices", "resume_from", "fail_on_findings"),
    *("after", "serve", "large_files"),
)
"""Any new field of a run that an agent has to obey belongs here."""


class Key(NamedTuple):
    """A system's name. Runs may use it while no such system exists."""

    namespace: str
    name: str


class Owner(NamedTuple):
    """The system that a pod says it belongs to. An owner is always in the pod's own namespace."""

    namespace: str
    uid: str


def key_of(system: TPUSystem) -> Key:
    return Key(system.metadata.namespace, system.metadata.name)


def owner_of(system: TPUSystem) -> Owner:
    return Owner(system.metadata.namespace, system.metadata.uid)


def fields_that_need_a_current_agent(spec: RunSpec) -> list[str]:
    """The run's fields that an older agent might ignore. A plain run has none."""
    fields = [to_camel(name) for name in _BEYOND_A_PLAIN_RUN if getattr(spec, name)]
    fields += ["$(TPUSYSTEM_...)"] * any("$(TPUSYSTEM_" in word for word in spec.command)
    # Unlike a Primed run, it cannot start Fresh instead: its program may rely on having joined already.
    return fields or (["start: Warm"] if spec.start is Start.WARM else [])


@dataclass(frozen=True, slots=True)
class Taint:
    key: str
    value: str
    effect: str


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    labels: Mapping[str, str]
    chips: int = 0
    taints: tuple[Taint, ...] = ()
    ready: bool = True
    cordoned: bool = False
    shutting_down: bool = False
    machine: str = ""
    """What tells its machine from a later one of the same name."""
    created_at: float = 0

    @property
    def is_in_a_cube(self) -> bool:
        return cubes.is_in_a_cube(self.labels)

    @property
    def pool(self) -> str | None:
        return self.labels.get(labels.NODE_POOL)

    @property
    def in_maintenance(self) -> bool:
        return self.labels.get(ACTIVE_MAINTENANCE) == "ONGOING" or any(
            taint.key == TERMINATION_TAINT for taint in self.taints
        )

    @property
    def is_going_down(self) -> bool:
        return self.in_maintenance or self.shutting_down


@dataclass(frozen=True, slots=True)
class GkeSlice:
    """A `Slice` resource, whoever made it."""

    name: str
    uid: str
    partitions: tuple[str, ...]
    owner: Owner | None = None
    state: str = ""
    message: str = ""
    is_deleted: bool = False
    """It holds its partitions until GKE has taken it apart."""
    workload: tuple[str | None, str | None] = (None, None)
    """The namespace and the name of the Kueue Workload that it was formed for."""

    @property
    def is_active(self) -> bool:
        return self.state in (cubes.ACTIVE, cubes.ACTIVE_DEGRADED) and not self.is_deleted


@dataclass(frozen=True, slots=True)
class Disruption:
    """Why Kubernetes, or Kueue, says that a pod must go."""

    reason: str
    message: str = ""


@dataclass(frozen=True, slots=True)
class Pod:
    name: str
    uid: str
    slice_id: int
    """The id of its slice, which need not be that slice's index in an epoch."""
    worker_id: int
    node: str | None = None
    address: str | None = None
    gated: bool = False
    """Behind our own scheduling gate."""
    other_gates: tuple[str, ...] = ()
    pinned_to: str | None = None
    """The Slice or else the pool that it selects."""
    pinned_node: str | None = None
    keeps_off: frozenset[str] = frozenset()
    unschedulable: str | None = None
    trouble: Remark | None = None
    """Why its containers do not start."""
    running: bool = False
    """The agent's container is running."""
    exited: bool = False
    """The agent's container has run, and is not running now."""
    out_of_memory: bool = False
    """The agent's container last ended because it ran out of memory."""
    exited_at: float | None = None
    """When the agent's container last ended, by the node's clock."""
    restarts: int = 0
    backing_off: bool = False
    """The kubelet has said that it waits before it starts the agent's container again."""
    disruption: Disruption | None = None
    deletion_deadline: float | None = None
    grace_seconds: int = 0
    """The grace period of its deletion."""
    finished: bool = False
    gone: bool = False
    """Deleted. It is remembered for a while, as evidence and so that its name is not used again."""
    marked_as: str | None = None
    """Its system's label, unless any of our labels or its owner reference has been changed."""
    image: str = ""
    agent: str = ""
    spec_hash: str | None = None
    """The first release's pods have none."""
    claim: MountedClaim | None = None
    queue: str | None = None
    group: str | None = None
    requested: tuple[str, ...] = ()
    """In a Kueue group: the kinds of resource that its containers ask for, injected sidecars included."""
    has_finalizers: bool = False
    tolerations: Sequence[Mapping[str, Any]] = ()
    """Kept only for a slice's first pod. Admission adds some, as GKE does for a compute class."""
    admitted_with: Mapping[str, Any] = field(default_factory=dict)
    """In a Kueue group: its nodeSelector and tolerations, to which Kueue adds the flavor's."""

    @property
    def is_queued(self) -> bool:
        """The scheduler has yet to look at it."""
        return not (self.node or self.gated or self.other_gates or self.unschedulable or self.leaving)

    @property
    def awaits_a_late_restart(self) -> bool:
        """The kubelet restarts a container at once the first time, and then after 10 s to 5 minutes."""
        return self.backing_off or (self.exited and self.restarts > 0)

    @property
    def leaving(self) -> bool:
        return self.gone or self.finished or self.deletion_deadline is not None


@dataclass(frozen=True, slots=True)
class LastReport:
    report: Report
    at: float
    since: float
    """Since when the agent has been in contact without a break."""
    hung_up: bool = False

    def in_contact(self, now: float) -> bool:
        return not self.hung_up and now - self.at < CONTACT_SECONDS
