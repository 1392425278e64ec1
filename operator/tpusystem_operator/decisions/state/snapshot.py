"""What goes into a decision, and what comes out. All of it is data."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from tpusystem.api.common import Metadata
from tpusystem.api.run import RunStatus, TPURun
from tpusystem.api.system import TPUSystem
from tpusystem.api.system_status import SystemStatus
from tpusystem.model.orders import Order
from tpusystem_operator.dispatch.availability import Availability, RunOffer
from tpusystem_operator.facts import LastReport, Node, Pod
from tpusystem_operator.manifests.pods import NewPod, Ungate
from tpusystem_operator.namespace_storage import Storage
from tpusystem_operator.placement.offer import Offer
from tpusystem_operator.reasons import AnyReason
from tpusystem_operator.resolved_spec import ResolvedSpec


@dataclass(frozen=True)
class Defaults:
    image: str
    agent: str
    """The SHA-256 of this operator's agent."""
    idle_shutdown_seconds: int | None = None


@dataclass(frozen=True)
class DryRun:
    """What the API server made of a pod from one spec."""

    spec_hash: str
    refusal: str | None = None


@dataclass(frozen=True)
class Memory:
    """Timers that would cost a write each if they were in status. Losing them only delays things."""

    last_checked_at: float | None = None
    pods_refused_since: float | None = None
    pods_released_at: float = 0
    progress_since: float | None = None
    unready_since: float | None = None
    """Since when the system has been awake and free, and not ready to start a run."""
    spares: Mapping[int, "Memory"] = field(default_factory=dict)

    epoch: int = 0
    """The fields below are about this epoch alone."""
    trouble_since: float | None = None
    check_round: int = 0
    round_since: float | None = None
    checked_at: float | None = None
    check_request: str | None = None
    """The request that the present round will answer. It came before the round began."""
    suspected_round: int | None = None
    stack_request: str = ""
    stack_request_since: float = 0
    survey: str = ""
    """The one whose answers are awaited."""
    surveyed_at: float = 0
    left_since: float | None = None
    """Since when some of the run's programs have left, and others have not."""
    reported_at: float = 0
    enough_since: float | None = None
    """Since when, after its end, enough slices have been whole for the next run, and not all."""

    def for_epoch(self, epoch: int) -> "Memory":
        if epoch == self.epoch:
            return self
        return Memory(self.last_checked_at, unready_since=self.unready_since, spares=self.spares, epoch=epoch)


@dataclass(frozen=True)
class Snapshot:
    now: float
    system: TPUSystem
    spec: ResolvedSpec
    defaults: Defaults
    pods: Mapping[str, Pod] = field(default_factory=dict)
    """The system's own, by name."""
    nodes: Mapping[str, Node] = field(default_factory=dict)
    reports: Mapping[str, LastReport] = field(default_factory=dict)
    """By the pod's UID."""
    runs: Sequence[TPURun] = ()
    storage: Storage | None = None
    """The namespace's."""
    offer: Offer | None = None
    spare_offers: Mapping[int, Offer] = field(default_factory=dict)
    dry_run: DryRun | None = None
    pod_refusal: str | None = None
    """Why the API server refused the last pod."""
    spare_pod_refusal: str | None = None
    unwritable_runs: Collection[str] = ()
    """The UIDs of the runs whose status the API server refuses."""
    memory: Memory = Memory()
    listening_since: float = 0
    """Since when agents have been able to reach this operator."""
    pod_placed_at: float = 0
    """When a pod of any system last got its node."""
    run_offer: RunOffer | None = None
    was_unwritable: bool = False
    """The API server has lately refused the system's status."""
    former_systems: Collection[str] = ()
    """The UIDs of deleted systems that had one of its runs, and whose pods are still there."""


@dataclass(frozen=True)
class Event:
    about: TPUSystem | TPURun
    reason: AnyReason
    message: str
    warning: bool = False


@dataclass(frozen=True)
class RunWrite:
    run: TPURun
    status: RunStatus
    essential: bool = False
    """It counts an attempt or holds a result, so the system's status may be written only after it."""


@dataclass(frozen=True)
class PodChanges:
    deletions: Sequence[Pod] = ()
    hurried: Sequence[Pod] = ()
    """Deleted already, and now to be given no more time."""
    creations: Sequence[NewPod] = ()
    ungates: Sequence[Ungate] = ()
    reclaims: Sequence[Pod] = ()
    """To get their labels and their owner back."""
    creates_spares: bool = False
    """One pass creates either members' pods or spares', so that a refusal is known to be whose."""


@dataclass(frozen=True)
class Decision:
    """To be carried out in this order: runs, status, orders, then the rest."""

    run_writes: Sequence[RunWrite] = ()
    status: SystemStatus = field(default_factory=SystemStatus)
    orders: Mapping[str, Order] = field(default_factory=dict)
    """By the pod's UID, and only where the agent has something to learn."""
    pods: PodChanges = PodChanges()
    expired_runs: Sequence[Metadata] = ()
    delete_system: bool = False
    events: Sequence[Event] = ()
    memory: Memory = Memory()
    wake_at: float | None = None
    availability: Availability | None = None
    """None for a system that no selector gets."""
    bound_run: TPURun | None = None
    """The offered run, if one of the writes binds it."""
