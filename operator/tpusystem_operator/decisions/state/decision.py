"""What comes out of a decision: the writes, the orders and the changes to pods."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tpusystem.api.common import Metadata
from tpusystem.api.run import RunStatus, TPURun
from tpusystem.api.system import TPUSystem
from tpusystem.api.system_status import DynamicSlice, SystemStatus
from tpusystem.model.orders import Order
from tpusystem_operator.decisions.state.memory import Memory
from tpusystem_operator.dispatch.availability import Availability
from tpusystem_operator.facts import GkeSlice, Pod
from tpusystem_operator.manifests.pinning import Ungate
from tpusystem_operator.manifests.pods import NewPod
from tpusystem_operator.reasons import AnyReason


@dataclass(frozen=True)
class NewEvent:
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
    fast_deletions: Sequence[Pod] = ()
    """Pods that are being deleted, and now get a short grace period."""
    creations: Sequence[NewPod] = ()
    ungates: Sequence[Ungate] = ()
    reclaims: Sequence[Pod] = ()
    """Pods that get their labels and their owner reference back."""
    creates_spares: bool = False
    """A pass creates either members' or spares' pods, so that it is clear whose pod was refused."""


@dataclass(frozen=True)
class Decision:
    """The reconciler carries this out in order: the runs, the status, the orders, and then the rest."""

    run_writes: Sequence[RunWrite] = ()
    status: SystemStatus = field(default_factory=SystemStatus)
    orders: Mapping[str, Order] = field(default_factory=dict)
    """By the pod's UID. An agent that already knows its order has none here."""
    pods: PodChanges = PodChanges()
    new_slices: Sequence[DynamicSlice] = ()
    unwanted_slices: Sequence[GkeSlice] = ()
    expired_runs: Sequence[Metadata] = ()
    delete_system: bool = False
    events: Sequence[NewEvent] = ()
    memory: Memory = field(default_factory=Memory)
    wake_at: float | None = None
    availability: Availability | None = None
    """None for a system that no selector gets."""
    bound_run: TPURun | None = None
    """The offered run, if one of the writes binds it."""
