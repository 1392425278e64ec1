"""A decision in the making: what will be written or ordered, beside read-only views of the snapshot.

Steps do not pass information to each other through the draft. They return what they found.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Final, Unpack

from tpusystem.api.common import Metadata
from tpusystem.api.queue import rank
from tpusystem.api.run import RunPhase, RunStatus, TPURun
from tpusystem.api.system_status import LaunchStatus, PodSet, ShapeStatus, Slice, Stopping, Worker
from tpusystem.model.shape import Shape
from tpusystem_operator import names
from tpusystem_operator.decisions.state.changes import (
    MemoryChanges,
    PodSetChanges,
    RecoveryChanges,
    StatusChanges,
)
from tpusystem_operator.decisions.state.deadlines import RECONNECT_SECONDS, Deadlines
from tpusystem_operator.decisions.state.decision import NewEvent, RunWrite
from tpusystem_operator.decisions.state.snapshot import Snapshot
from tpusystem_operator.facts import Pod
from tpusystem_operator.placement.demand import assumptions_of
from tpusystem_operator.placement.offer import Offer
from tpusystem_operator.reasons import AnyReason, Remark, SystemReason
from tpusystem_operator.resolved_spec import resolve_replication
from tpusystem_operator.run_index import RunIndex
from tpusystem_operator.spare_view import pods_by_spare


@dataclass(frozen=True, slots=True)
class PodSlot:
    """The place that status gives a worker, with the pod that fills it."""

    slice_index: int
    """The slice's place among the members. It differs from the slice's id once a spare has joined."""
    worker_id: int
    name: str
    pod: Pod | None


class RunsDraft:
    """The writes to runs. These are needed even when the runs' system does not exist."""

    def __init__(
        self, now: float, runs: Sequence[TPURun], unwritable: Collection[str], index: RunIndex
    ) -> None:
        # Status keeps milliseconds, and a time must read back as it was written.
        self.now = round(now, 3)
        self.deadlines = Deadlines(self.now)
        self.runs = {run.metadata.uid: run for run in runs}
        self.unwritable_runs = unwritable
        self.index = index
        self.run_writes: dict[str, RunWrite] = {}
        self.expired_runs: list[Metadata] = []
        self.events: list[NewEvent] = []
        self.recent_owners: Sequence[str] = ()

    @cached_property
    def runs_in_order(self) -> list[TPURun]:
        """The runs that were unfinished when the pass began, the most urgent first."""
        unfinished = (run for run in self.runs.values() if not run.status.finished)
        return sorted(unfinished, key=lambda run: rank(run, self.recent_owners))

    def status_of(self, run: TPURun) -> RunStatus:
        write = self.run_writes.get(run.metadata.uid)
        return write.status if write else run.status

    def add_run_event(self, run: TPURun, reason: AnyReason, message: str, warning: bool = False) -> None:
        self.events.append(NewEvent(run, reason, message, warning))


class Draft(RunsDraft):
    """The decision about a system's member slices. Each spare gets a draft of its own."""

    is_spare = False

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot.now, snapshot.runs, snapshot.unwritable_runs, snapshot.index)
        self.status = snapshot.system.status
        self.memory = snapshot.memory

        # The steps only read the rest, which follows from the snapshot.
        self.snapshot = snapshot
        """It leaves out the spares' pods."""
        self.all_pods = snapshot.pods
        self._split_pods()
        self.deadlines = Deadlines(self.now, snapshot.listening_since, _agents_are_missing(self.snapshot))
        self.system = snapshot.system
        self.spec = snapshot.system.spec
        self.resolved = snapshot.spec
        self.replication = resolve_replication(self.spec.replication, self.resolved.size)
        self.spec_problem: Final = (
            self.resolved.problem or self.replication.problem or _dry_run_problem(snapshot)
        )
        self.recent_owners = self.status.recent_owners or ()

    def _split_pods(self) -> None:
        self.pods_by_spare = pods_by_spare(self.status, self.all_pods)
        if self.snapshot.pods is not self.pods_by_spare[None]:
            self.snapshot = replace(self.snapshot, pods=self.pods_by_spare[None])
        self._slots: tuple[object, list[PodSlot]] = None, []

    @property
    def slots(self) -> list[PodSlot]:
        """The slots by rank. There may be thousands, so they are rebuilt only when their names change."""
        pods = self.status.pods
        ids = self.status.member_ids if pods else ()
        naming = (pods.serial, pods.replaced, self.status.shape, ids) if pods else None
        if naming != self._slots[0]:
            slots = [
                PodSlot(slice_index, worker_id, name, self.snapshot.pods.get(name))
                for slice_index, slice_id in enumerate(ids)
                for worker_id, name in enumerate(self.pod_names(slice_id))
            ]
            self._slots = naming, slots
        return self._slots[1]

    def pod_names(self, slice_id: int) -> Iterator[str]:
        """The names of a member's or a spare's pods."""
        metadata, pods = self.system.metadata, self.pods
        return (names.pod_name(metadata, pods, slice_id, worker) for worker in range(self.shape.hosts))

    @property
    def offer(self) -> Offer | None:
        """Placement's offer, or None if the system has changed since it was made."""
        offer = self.snapshot.offer
        assumptions = assumptions_of(self.system.metadata, self.status, self.snapshot.pods.values())
        return offer if offer and offer.assumptions == assumptions else None

    @property
    def pods(self) -> PodSet:
        assert self.status.pods
        return self.status.pods

    @property
    def launch(self) -> LaunchStatus:
        assert self.status.launch
        return self.status.launch

    @property
    def stopping(self) -> Stopping | None:
        return self.status.launch.stopping if self.status.launch else None

    @property
    def epoch_is_verified(self) -> bool:
        return self.status.verified_epoch == self.status.epoch

    @property
    def pods_match_spec(self) -> bool:
        return self.resolved.spec_hash == self.pods.spec_hash

    @property
    def active_run(self) -> TPURun | None:
        """The run that status names as active, unless it was deleted or already has this attempt's result."""
        active = self.status.active_run
        run = self.runs.get(active.uid) if active else None
        if active is None or run is None:
            return None
        status = self.status_of(run)
        return run if status.phase is RunPhase.RUNNING and status.attempt == active.attempt else None

    @property
    def is_shrunk(self) -> bool:
        return self.status.pods is not None and self.size.slices < self.max_slices

    @property
    def size(self) -> ShapeStatus:
        """The pods' shape, with as many slices as are members now."""
        size = self.status.world
        assert size
        return size

    @property
    def max_slices(self) -> int:
        assert self.status.shape
        return self.status.shape.slices

    @property
    def shape(self) -> Shape:
        """The pods' shape, which can differ from that of an edited spec."""
        return self.size.resolve()

    @property
    def hosts(self) -> int:
        return self.shape.hosts * self.size.slices if self.status.shape else 0

    @property
    def slices(self) -> tuple[Slice, ...]:
        return self.status.slices or ()

    @property
    def workers(self) -> list[Worker]:
        """The workers of the latest epoch, by rank."""
        return [worker for entry in self.slices for worker in entry.workers or ()]

    def set(self, **changes: Unpack[StatusChanges]) -> None:
        self.status = self.status.model_copy(update=changes)
        if (
            "spares" in changes
            and {None, *(one.id for one in self.status.spares or ())} != self.pods_by_spare.keys()
        ):
            self._split_pods()

    def set_pods(self, **changes: Unpack[PodSetChanges]) -> None:
        self.set(pods=self.pods.model_copy(update=changes))

    def set_recovery(self, **changes: Unpack[RecoveryChanges]) -> None:
        self.set(recovery=self.status.recovery.model_copy(update=changes))

    def set_slice(self, slice_index: int, entry: Slice) -> None:
        entry = entry.model_copy(update={"id": self.slices[slice_index].id})
        self.set(slices=(*self.slices[:slice_index], entry, *self.slices[slice_index + 1 :]))

    def remember(self, **changes: Unpack[MemoryChanges]) -> None:
        self.memory = replace(self.memory, **changes)

    def add_event(self, reason: AnyReason, message: str, warning: bool = False) -> None:
        self.events.append(NewEvent(self.system, reason, message, warning))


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
