"""What goes into a decision: all that the operator knows of one system at one moment."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from tpusystem.api.run import TPURun
from tpusystem.api.system import TPUSystem
from tpusystem_operator.channels import Settings
from tpusystem_operator.decisions.state.memory import Memory
from tpusystem_operator.dispatch.availability import RunOffer
from tpusystem_operator.facts import GkeSlice, LastReport, Node, Pod
from tpusystem_operator.hardware.suspicions import Suspicions
from tpusystem_operator.namespace_storage import NamespaceStorage
from tpusystem_operator.placement.offer import Offer
from tpusystem_operator.resolved_spec import ResolvedSpec
from tpusystem_operator.run_index import RunIndex


@dataclass(frozen=True)
class Defaults:
    image: str
    agent: str
    """The SHA-256 of this operator's agent."""
    idle_shutdown_seconds: int | None = None
    notifications: Settings = field(default_factory=Settings)


@dataclass(frozen=True)
class DryRun:
    """The API server's answer to a dry run of one spec's pod."""

    spec_hash: str
    refusal: str | None = None
    may_select_a_pool: bool = True


@dataclass(frozen=True)
class CubeFacts:
    """What a system needs to know of dynamic slicing."""

    are_present: bool = False
    """The cluster has cubes that could form its shape."""
    are_for_it: bool = False
    """Its new pods are to run on them."""
    slices: Mapping[str, GkeSlice] | None = None
    """All of the cluster's Slices, by name. None if the operator does not watch them."""
    refusal: str | None = None
    """Why the API server refused its last Slice."""


@dataclass(frozen=True)
class Neighbours:
    """The rest of the namespace. It is filled in only while a run waits to resume another."""

    runs: Sequence[TPURun] = ()
    stopping_systems: Collection[str] = ()
    """The UIDs of deleted systems whose pods may still be running."""
    has_stopping_run: bool = False
    """A system is still stopping a run that has been deleted."""


@dataclass(frozen=True)
class Snapshot:
    now: float
    system: TPUSystem
    spec: ResolvedSpec
    defaults: Defaults
    pods: Mapping[str, Pod] = field(default_factory=dict)
    """The system's own pods, by name."""
    nodes: Mapping[str, Node] = field(default_factory=dict)
    reports: Mapping[str, LastReport] = field(default_factory=dict)
    """By the pod's UID."""
    runs: Sequence[TPURun] = ()
    storage: NamespaceStorage | None = None
    """The namespace's claim, if it has one."""
    offer: Offer | None = None
    spare_offers: Mapping[int, Offer] = field(default_factory=dict)
    dry_run: DryRun | None = None
    pod_refusal: str | None = None
    """Why the API server refused the last pod."""
    spare_pod_refusal: str | None = None
    unwritable_runs: Collection[str] = ()
    """The UIDs of the runs whose status the API server refuses."""
    memory: Memory = field(default_factory=Memory)
    listening_since: float = 0
    """Since when agents have been able to reach this operator."""
    pod_placed_at: float = 0
    """When a pod of any system last got its node."""
    run_offer: RunOffer | None = None
    was_unwritable: bool = False
    """The API server has lately refused the system's status."""
    former_systems: Collection[str] = ()
    """The UIDs of deleted systems that had one of its runs, and whose pods are still there."""
    neighbours: Neighbours = Neighbours()
    index: RunIndex = field(default_factory=RunIndex)
    """All of the namespace's runs."""
    cubes: CubeFacts = CubeFacts()
    suspicions: Suspicions = field(default_factory=lambda: Suspicions(()))
