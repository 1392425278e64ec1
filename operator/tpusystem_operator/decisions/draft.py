"""A decision in the making. Each policy reads the snapshot through it and adds what it wants done."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from tpusystem.api.common import Metadata
from tpusystem.api.run import RunStatus, TPURun
from tpusystem.api.system_status import LaunchStatus, PodSet, ShapeStatus, Slice
from tpusystem.model.shape import Shape
from tpusystem_operator.decisions.snapshot import Event, NewPod, Offer, RunWrite, Snapshot, Ungate
from tpusystem_operator.facts import Pod, Remark
from tpusystem_operator.placement.demand import takes_whole_pools
from tpusystem_operator.resolved_spec import ResolvedSpec, resolve_spec, shape_of


class RunsDraft:
    """The part that runs need even when their system does not exist."""

    def __init__(self, now: float) -> None:
        # Status keeps milliseconds, and a time must read back as it was written.
        self.now = round(now, 3)
        self.wake_at: float | None = None
        self.run_writes: dict[str, RunWrite] = {}
        self.expired_runs: list[Metadata] = []
        self.events: list[Event] = []

    def due(self, time: float) -> bool:
        """Whether the time has come. If not, the system is woken when it does."""
        if self.now >= time:
            return True
        self.wake_at = min(self.wake_at or time, time)
        return False

    def status_of(self, run: TPURun) -> RunStatus:
        write = self.run_writes.get(run.metadata.uid)
        return write.status if write else run.status


class Draft(RunsDraft):
    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot.now)
        self.snapshot = snapshot
        self.system = snapshot.system
        self.spec = snapshot.system.spec
        self.status = snapshot.system.status
        self.memory = snapshot.memory
        self.deletions: list[Pod] = []
        self.creations: list[NewPod] = []
        self.ungates: list[Ungate] = []
        self.unplaced: Remark | None = None
        """Why the system is Pending, when it is."""
        self.waiting: Remark | None = None
        """What it is waiting for otherwise."""
        self.hosts_ready = 0

    @cached_property
    def wish(self) -> ResolvedSpec:
        return resolve_spec(self.system)

    @cached_property
    def offer(self) -> Offer:
        return self.snapshot.offer()

    @property
    def pods(self) -> PodSet:
        assert self.status.pods
        return self.status.pods

    @property
    def launch(self) -> LaunchStatus:
        assert self.status.launch
        return self.status.launch

    @property
    def size(self) -> ShapeStatus:
        assert self.status.shape
        return self.status.shape

    @property
    def shape(self) -> Shape:
        """Of the pods, which an edit of the spec may have left behind."""
        return shape_of(self.size)

    @property
    def hosts(self) -> int:
        return self.shape.hosts * self.size.slices if self.status.shape else 0

    @property
    def slices(self) -> tuple[Slice, ...]:
        return self.status.slices or ()

    @property
    def needs_pools(self) -> bool:
        return takes_whole_pools(self.status)

    def set(self, **changes: Any) -> None:
        self.status = self.status.model_copy(update=changes)

    def set_pods(self, **changes: Any) -> None:
        self.set(pods=self.pods.model_copy(update=changes))

    def set_launch(self, **changes: Any) -> None:
        self.set(launch=self.launch.model_copy(update=changes))

    def set_recovery(self, **changes: Any) -> None:
        self.set(recovery=self.status.recovery.model_copy(update=changes))

    def set_slice(self, slice_id: int, entry: Slice) -> None:
        self.set(slices=(*self.slices[:slice_id], entry, *self.slices[slice_id + 1 :]))

    def remember(self, **changes: Any) -> None:
        self.memory = replace(self.memory, **changes)

    def say(self, reason: str, message: str, warning: bool = False) -> None:
        self.events.append(Event(self.system, reason, message, warning))
