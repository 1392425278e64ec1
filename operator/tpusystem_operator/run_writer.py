"""Writes the runs' part of a decision, and keeps track of the runs whose status the API server refuses."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from tpusystem.api.run import TPURun
from tpusystem.api.system import TPUSystem
from tpusystem_operator.decisions.state.decision import Decision, NewEvent
from tpusystem_operator.kube.client import ApiError
from tpusystem_operator.kube.events import Events
from tpusystem_operator.kube.writer import ApiWriter
from tpusystem_operator.reasons import EventReason
from tpusystem_operator.refusals import Refusals


@dataclass(frozen=True)
class RunWriter:
    writer: ApiWriter
    events: Events
    clock: Callable[[], float]

    async def write(self, decision: Decision, refusals_of: Callable[[TPURun], Refusals]) -> Decision:
        """Returns the decision less what was not written. Only an essential write can end the pass."""
        unwritten = set()
        for write in decision.run_writes:
            uid, refusals = write.run.metadata.uid, refusals_of(write.run)
            if self.clock() < refusals.run_retry_at.get(uid, 0):
                unwritten.add(uid)
                continue
            try:
                await self.writer.write_run_status(write.run, write.status)
                refusals.forget_run(uid)
            except ApiError as error:
                if error.is_refusal:
                    was_writable = uid not in refusals.run_retry_at
                    refusals.note_run_refused(uid, self.clock())
                    if was_writable and uid in refusals.run_retry_at:
                        self.events.add(status_refused(write.run, error))
                if write.essential or not (error.is_refusal or error.is_conflict or error.is_missing):
                    raise
                unwritten.add(uid)
        return replace(
            decision,
            run_writes=[write for write in decision.run_writes if write.run.metadata.uid not in unwritten],
            events=[event for event in decision.events if event.about.metadata.uid not in unwritten],
        )


def status_refused(resource: TPUSystem | TPURun, error: ApiError) -> NewEvent:
    message = f"The API server refuses its status, so that is stale, and nothing new starts for it: {error}"
    return NewEvent(resource, EventReason.STATUS_REFUSED, message, warning=True)
