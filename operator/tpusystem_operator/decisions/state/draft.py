"""A decision in the making. A function either changes it and returns nothing, or only reads it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Unpack

from tpusystem.api.common import Metadata
from tpusystem.api.queue import rank
from tpusystem.api.run import RunStatus, TPURun
from tpusystem.api.system_status import LaunchStatus, PodSet, ShapeStatus, Slice, StopCause, Worker
from tpusystem.model.shape import Shape
from tpusystem_operator import names
from tpusystem_operator.decisions.state.changes import (
    MemoryChanges,
    PodSetChanges,
    RecoveryChanges,
    StatusChanges,
)
from tpusystem_operator.decisions.state.deadlines import RECONNECT_SECONDS, Deadlines
from tpusystem_operator.decisions.state.snapshot import Event, RunWrite, Snapshot
from tpusystem_operator.facts import Pod
from tpusystem_operator.placement.demand import standing_of
from tpusystem_operator.placement.offer import Offer
from tpusystem_operator.reasons import AnyReason, Remark, SystemReason
from tpusystem_operator.resolved_spec import resolve_replication
from tpusystem_operator.spare_view import pods_by_spare


@dataclass(frozen=True, slots=True)
class PodSlot:
    """The place that status gives a worker, with the pod that fills it."""

    slice_id: int
    """The slice's number among the members."""
    worker_id: int
    name: str
    pod: Pod | None


class RunsDraft:
    """The part that runs need even when their system does not exist."""

    def __init__(self, now: float, runs: Sequence[TPURun], unwritable: Collection[str]) -> None:
        # Status keeps milliseconds, and a time must read back as it was written.
        self.now = round(now, 3)
        self.deadlines = Deadlines(self.now)
        self.runs = {run.metadata.uid: run for run in runs}
        self.unwritable_runs = unwritable
        self.run_writes: dict[str, RunWrite] = {}
        self.expired_runs: list[Metadata] = []
        self.events: list[Event] = []
        self.recent_owners: Sequence[str] = ()

    @cached_property
    def runs_in_order(self) -> list[TPURun]:
        """Those that were unfinished when the pass began."""
        unfinished = (run for run in self.runs.values() if not run.status.finished)
        return sorted(unfinished, key=lambda run: rank(run, self.recent_owners))

    def status_of(self, run: TPURun) -> RunStatus:
        write = self.run_writes.get(run.metadata.uid)
        return write.status if write else run.status


class Draft(RunsDraft):
    """Of the members. Each spare gets a draft of its own."""

    is_spare = False

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot.now, snapshot.runs, snapshot.unwritable_runs)
        self.status = snapshot.system.status
        self.whole = snapshot
        """With the spares' pods too."""
        self._share_out_pods()
        self.deadlines = Deadlines(self.now, snapshot.listening_since, _agents_are_missing(self.snapshot))
        self.system = snapshot.system
        self.spec = snapshot.system.spec
        self.resolved = snapshot.spec
        self.replication = resolve_replication(self.spec.replication, self.resolved.size)
        self.problem = self.resolved.problem or self.replication.problem or _dry_run_problem(snapshot)
        """The mistake in the spec, if there is one."""
        self.memory = snapshot.memory
        self.recent_owners = self.status.recent_owners or ()
        self.could_start_a_run = False
        self.ended_by: StopCause | None = None
        """Why an epoch ended in this pass."""
        self.unplaced: Remark | None = None
        """Why the system is Pending, when it is."""
        self.waiting: Remark | None = None
        """What it is waiting for otherwise."""
        self.hosts_ready = 0

    def _share_out_pods(self) -> None:
        self.pods_by_spare = pods_by_spare(self.status, self.whole.pods)
        self.snapshot = (
            replace(self.whole, pods=self.pods_by_spare[None]) if self.status.spares else self.whole
        )
        self._slots: tuple[object, list[PodSlot]] = None, []

    @property
    def slots(self) -> list[PodSlot]:
        """By rank. There may be thousands, so they are made again only when their names change."""
        pods = self.status.pods
        ids = self.status.member_ids if pods else ()
        naming = (pods.serial, pods.replaced, self.status.shape, ids) if pods else None
        if naming != self._slots[0]:
            slots = [
                PodSlot(number, worker_id, name, self.snapshot.pods.get(name))
                for number, slice_id in enumerate(ids)
                for worker_id, name in enumerate(self.pod_names(slice_id))
            ]
            self._slots = naming, slots
        return self._slots[1]

    def pod_names(self, slice_id: int) -> Iterator[str]:
        """Of a member or a spare, by its identity."""
        metadata, pods = self.system.metadata, self.pods
        return (names.pod_name(metadata, pods, slice_id, worker) for worker in range(self.shape.hosts))

    @property
    def offer(self) -> Offer | None:
        """None until placement has seen the system as it now stands."""
        offer = self.snapshot.offer
        standing = standing_of(self.system.metadata, self.status, self.snapshot.pods.values())
        return offer if offer and offer.standing == standing else None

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
        """With as many slices as are members."""
        size = self.status.world
        assert size
        return size

    @property
    def max_slices(self) -> int:
        assert self.status.shape
        return self.status.shape.slices

    @property
    def shape(self) -> Shape:
        """Of the pods, which an edit of the spec may have left behind."""
        return self.size.resolve()

    @property
    def hosts(self) -> int:
        return self.shape.hosts * self.size.slices if self.status.shape else 0

    @property
    def slices(self) -> tuple[Slice, ...]:
        return self.status.slices or ()

    @property
    def workers(self) -> list[Worker]:
        """Of the latest epoch, by rank."""
        return [worker for entry in self.slices for worker in entry.workers or ()]

    def set(self, **changes: Unpack[StatusChanges]) -> None:
        self.status = self.status.model_copy(update=changes)
        if (
            "spares" in changes
            and {None, *(one.id for one in self.status.spares or ())} != self.pods_by_spare.keys()
        ):
            self._share_out_pods()

    def set_pods(self, **changes: Unpack[PodSetChanges]) -> None:
        self.set(pods=self.pods.model_copy(update=changes))

    def set_recovery(self, **changes: Unpack[RecoveryChanges]) -> None:
        self.set(recovery=self.status.recovery.model_copy(update=changes))

    def set_slice(self, slice_id: int, entry: Slice) -> None:
        entry = entry.model_copy(update={"id": self.slices[slice_id].id})
        self.set(slices=(*self.slices[:slice_id], entry, *self.slices[slice_id + 1 :]))

    def remember(self, **changes: Unpack[MemoryChanges]) -> None:
        self.memory = replace(self.memory, **changes)

    def add_event(self, reason: AnyReason, message: str, warning: bool = False) -> None:
        self.events.append(Event(self.system, reason, message, warning))


def _dry_run_problem(snapshot: Snapshot) -> Remark | None:
    dry_run = snapshot.dry_run
    if dry_run is None or dry_run.refusal is None or dry_run.spec_hash != snapshot.spec.spec_hash:
        return None
    message = (
        f"The API server would refuse this spec's pods: {dry_run.refusal.rstrip('.')}. Fix spec.template."
    )
    return Remark(SystemReason.INVALID_SPEC, message)


def _agents_are_missing(snapshot: Snapshot) -> bool:
    def is_missing(pod: Pod) -> bool:
        last = snapshot.reports.get(pod.uid)
        heard = last is not None and (last.at >= snapshot.listening_since or last.in_contact(snapshot.now))
        return pod.running and not (heard or pod.gone or pod.finished) and pod.node in snapshot.nodes

    is_early = snapshot.now < snapshot.listening_since + RECONNECT_SECONDS
    return is_early and any(map(is_missing, snapshot.pods.values()))
