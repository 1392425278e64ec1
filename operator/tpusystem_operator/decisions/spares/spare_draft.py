"""The decision about one spare. It starts from the members' draft, and is merged back into that."""

from dataclasses import replace
from typing import Unpack

from tpusystem.api.system_status import Spare, SparePhase
from tpusystem.model.orders import Program
from tpusystem.model.reports import MESSAGE_LIMIT, Reason
from tpusystem_operator.decisions.checks import deep
from tpusystem_operator.decisions.state.changes import SpareChanges
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.decisions.state.memory import Memory
from tpusystem_operator.decisions.state.system_progress import SystemProgress
from tpusystem_operator.decisions.state.text import as_line
from tpusystem_operator.reasons import EventReason
from tpusystem_operator.spare_view import as_a_system


class SpareDraft(Draft):
    is_spare = True

    def __init__(self, members: Draft, spare: Spare, set_up: Program | None) -> None:
        snapshot = members.snapshot
        super().__init__(
            replace(
                snapshot,
                system=as_a_system(members.system, members.status, spare),
                pods=members.pods_by_spare[spare.id],
                runs=(),
                run_offer=None,
                offer=snapshot.spare_offers.get(spare.id),
                dry_run=None,
                pod_refusal=snapshot.spare_pod_refusal,
                memory=members.memory.spares.get(spare.id, Memory()),
            )
        )
        launch = members.status.launch
        self.spare = spare
        self.set_up = set_up
        self.may_be_needed = launch is None or not members.pods.verified
        self.members_are_steady = launch is not None and members.pods.verified and not launch.stopping

    def set_spare(self, **changes: Unpack[SpareChanges]) -> None:
        self.spare = self.spare.model_copy(update=changes)

    def merge_into(self, members: Draft, progress: SystemProgress) -> None:
        self._store(progress)
        others = members.status.spares or ()
        members.set(
            spares=tuple(self.spare if one.id == self.spare.id else one for one in others),
            pod_serial=self.status.pod_serial,
            unfiled_incidents=self.status.unfiled_incidents,
        )
        members.set_pods(replaced=self.pods.replaced)
        recovery = self.status.recovery
        members.set_recovery(
            avoided=recovery.avoided,
            node_failures=recovery.node_failures,
            coordinator_moves=recovery.coordinator_moves,
        )
        members.remember(spares={**members.memory.spares, self.spare.id: self.memory})
        if self.deadlines.next_at:
            members.deadlines.look_again_at(self.deadlines.next_at)
        for event in self.events:
            if event.reason is not EventReason.INITIALIZING:
                # Under its own reason, it would pass for a failure of the system.
                reason = EventReason.SPARE_FAILED if isinstance(event.reason, Reason) else event.reason
                members.add_event(reason, f"Spare {self.spare.id}: {event.message}", event.warning)

    def _store(self, progress: SystemProgress) -> None:
        status, pods, old = self.status, self.pods, self.spare
        if pods.verified and old.ready_since is None:
            self.add_event(EventReason.SPARE_READY, "It has passed the checks.")
        failure = as_line(status.last_failure.message, MESSAGE_LIMIT) if status.last_failure else old.failure
        self.set_spare(
            node_pools=self.slices[0].node_pools,
            dynamic=self.slices[0].dynamic,
            deep_check=status.deep_check,
            workers=self.slices[0].workers,
            ready_since=(old.ready_since or self.now) if pods.verified else None,
            set_up_for=old.set_up_for if pods.verified else None,
            setup_failure=old.setup_failure if pods.verified else None,
            failure=None if pods.verified else failure,
            attempts=status.recovery.attempts,
            not_before=status.recovery.not_before,
            epoch=status.epoch,
            verified_epoch=status.verified_epoch,
            launch=status.launch,
            coordinator=status.coordinator if status.launch else None,
            waiting_since=pods.waiting_since,
            unfilled_since=pods.unfilled_since,
            refused=pods.refused,
        )
        if self.deadlines.agents_are_back:
            phase, message = self._summary(progress)
            self.set_spare(phase=phase, message=message[:MESSAGE_LIMIT])

    def _summary(self, progress: SystemProgress) -> tuple[SparePhase, str]:
        spare, remark = self.spare, progress.obstacle
        if spare.ready_since is None:
            doing = remark.message if remark else "Starting the runtimes."
            phase = (
                SparePhase.PENDING
                if progress.unplaced
                else SparePhase.FAILING
                if spare.failure
                else SparePhase.CHECKING
            )
            return phase, f"{doing} Its last failure: {spare.failure}" if spare.failure else doing
        if spare.launch and spare.launch.deep_check:
            return SparePhase.READY, "It is in a deep check, which gives way when it is needed."
        if spare.waiting_since:
            return SparePhase.CHECKING, "Waiting to hear from its agents."
        if deep.faults_on(spare.deep_check, spare.workers or ()) and spare.deep_check:
            return (
                SparePhase.READY,
                f"It is the last choice, after its deep check. {spare.deep_check.message}",
            )
        if spare.setup_failure:
            return SparePhase.READY, f"The run could not be set up on it. {spare.setup_failure}"
        if self.set_up is None:
            return SparePhase.READY, "It has passed the checks."
        is_set_up = spare.set_up_for == self.set_up.uid
        return (
            SparePhase.READY,
            f"It has passed the checks, and is {'' if is_set_up else 'being '}set up for the run.",
        )
