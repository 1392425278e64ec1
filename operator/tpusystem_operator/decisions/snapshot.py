"""What goes into a decision, and what comes out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from tpusystem.api.common import Metadata
from tpusystem.api.run import RunStatus, TPURun
from tpusystem.api.system import TPUSystem
from tpusystem.api.system_status import SystemStatus
from tpusystem.model.orders import Order
from tpusystem_operator.facts import LastReport, Node, Pod


@dataclass(frozen=True)
class Defaults:
    image: str
    agent: str
    """The SHA-256 of this operator's agent."""
    idle_shutdown_seconds: int | None = None


@dataclass(frozen=True)
class Offer:
    """What the cluster has for one system, once older systems have been served."""

    free: tuple[str, ...] = ()
    """Pools that it may claim now, the best first."""
    excluded: frozenset[str] = frozenset()
    """Pools of its shape that its first pod must keep off."""
    unfit: frozenset[str] = frozenset()
    """Pools that it holds, but which cannot carry a slice just now."""
    gone: frozenset[str] = frozenset()
    """Pools that it holds, but which no longer exist or suit it."""
    give_way: bool = False
    """An older system can start only if this one lets go of its part of what it needs."""
    spare_node: bool = False
    """For a system that holds no whole pool: there is another node to move to."""


@dataclass(frozen=True)
class Memory:
    """Timers that would cost a write each if they were in status. Losing them only delays things."""

    epoch: int = 0
    trouble_since: float | None = None
    check_round: int = 0
    round_since: float | None = None
    checked_at: float | None = None
    check_request: str | None = None
    """The request that the present round will answer. It came before the round began."""
    suspected_round: int | None = None
    stack_request: str = ""
    stack_request_since: float = 0
    pods_released_at: float = 0
    progress_since: float | None = None


@dataclass(frozen=True)
class Snapshot:
    now: float
    system: TPUSystem
    defaults: Defaults
    pods: Mapping[str, Pod] = field(default_factory=dict)
    """The system's own, by name."""
    nodes: Mapping[str, Node] = field(default_factory=dict)
    heard: Mapping[str, LastReport] = field(default_factory=dict)
    """By the pod's UID."""
    runs: Sequence[TPURun] = ()
    offer: Callable[[], Offer] = Offer
    """Worked out only when asked for: it takes a look at every node."""
    refusal: str | None = None
    """Why the API server refused the last pod."""
    memory: Memory = Memory()
    listening_since: float = 0
    """Since when agents have been able to reach this operator."""


@dataclass(frozen=True)
class NewPod:
    name: str
    slice_id: int
    worker_id: int
    pool: str | None = None
    gated: bool = False


@dataclass(frozen=True)
class Ungate:
    """Lets a pod go: to one pool, or to any but some."""

    pod: Pod
    pool: str | None = None
    keep_off: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Event:
    about: TPUSystem | TPURun
    reason: str
    message: str
    warning: bool = False


@dataclass(frozen=True)
class RunWrite:
    run: TPURun
    status: RunStatus


@dataclass(frozen=True)
class Decision:
    """To be carried out in this order: runs, status, orders, then the rest. A conflict ends it."""

    run_writes: Sequence[RunWrite] = ()
    status: SystemStatus = field(default_factory=SystemStatus)
    orders: Mapping[str, Order] = field(default_factory=dict)
    """By the pod's UID, and only where the agent has something to learn."""
    deletions: Sequence[Pod] = ()
    creations: Sequence[NewPod] = ()
    ungates: Sequence[Ungate] = ()
    expired_runs: Sequence[Metadata] = ()
    events: Sequence[Event] = ()
    memory: Memory = Memory()
    wake_at: float | None = None
