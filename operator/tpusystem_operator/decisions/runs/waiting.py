"""Tells each run that waits what it is waiting for."""

from collections.abc import Sequence

from tpusystem.api.queue import awaits_predecessors
from tpusystem.api.run import RunPhase, TPURun
from tpusystem.api.system_status import Phase, StandDownCause
from tpusystem.model.errors import listed
from tpusystem_operator.decisions.runs import held_outputs
from tpusystem_operator.decisions.runs.queue import next_run, startable_runs, waiting_runs
from tpusystem_operator.decisions.runs.run_status import write
from tpusystem_operator.decisions.state.draft import Draft, RunsDraft
from tpusystem_operator.decisions.state.workers import WorkerState
from tpusystem_operator.reasons import Remark, RunReason

# A burst of new runs must not hold back the system's own status.
_WRITES_PER_PASS = 20


def explain_missing_system(draft: RunsDraft, name: str) -> None:
    message = f"There is no TPUSystem {name} in this namespace. The run waits for one."
    why = Remark(RunReason.SYSTEM_NOT_FOUND, message)
    runs = [
        run for run in waiting_runs(draft, None) if not awaits_predecessors(run.spec, draft.status_of(run))
    ]
    _explain(draft, runs, why, why)


def explain_queue(draft: Draft, workers: Sequence[WorkerState]) -> None:
    status = draft.status
    runs = startable_runs(draft, status.active_run)
    if not runs:
        return
    behind = Remark(RunReason.BEHIND, f"Other runs on {draft.system.metadata.name} come first.")
    if needs_action := _needs_user_action(draft):
        _explain(draft, runs, needs_action, needs_action)
    elif status.active_run or _another_is_offered(draft):
        _explain(draft, runs, behind, behind)
    else:
        # The details change often, and each change would be a write for every run in the queue.
        also = f"{behind.message} The system is waiting for nodes." if status.phase is Phase.PENDING else None
        _explain(draft, runs, _why_not_yet(draft, workers), Remark(behind.reason, also or behind.message))


def explain(draft: RunsDraft, run: TPURun, why: Remark) -> None:
    status = draft.status_of(run)
    said = status.phase, status.reason, status.message, status.observed_generation
    # Most passes find every run as it should be, and building its status to see that is slow.
    if said != (RunPhase.QUEUED, why.reason.value, why.message, run.metadata.generation):
        write(draft, run, RunPhase.QUEUED, why)


def has_written_enough(draft: RunsDraft) -> bool:
    """If so, the next pass follows at once."""
    is_enough = len(draft.run_writes) >= _WRITES_PER_PASS + len(draft.unwritable_runs)
    if is_enough:
        draft.deadlines.look_again_at(draft.now + 0.001)
    return is_enough


def _another_is_offered(draft: Draft) -> bool:
    run = next_run(draft) if draft.snapshot.run_offer else None
    return run is not None and run.metadata.uid not in draft.runs


def _needs_user_action(draft: Draft) -> Remark | None:
    """Why no run can start until somebody changes the system."""
    name, stand_down = draft.system.metadata.name, draft.status.stand_down
    cause = stand_down.cause if stand_down else None
    waits_for_outputs = draft.status.held_outputs and draft.status.held_outputs.message
    if waits_for_outputs and cause in (StandDownCause.RELEASED, StandDownCause.REQUESTED):
        return _not_ready(draft)
    if cause is StandDownCause.RELEASED:
        message = f"The system {name} has released its nodes. Set its afterChecks to Hold."
        return Remark(RunReason.SYSTEM_RELEASED, message)
    if cause is StandDownCause.REQUESTED:
        advice = f"Start it with `kubectl tpu init {name}`, or set its state to Initialized."
        return Remark(RunReason.SYSTEM_NOT_READY, f"The system {name} is Shutdown. {advice}")
    if draft.status.phase is Phase.FAILED:
        return _not_ready(draft)
    if held := held_outputs.why_the_edit_waits(draft):
        return Remark(RunReason.SYSTEM_NOT_READY, f"The system {name} was edited. {held}")
    return None


def _why_not_yet(draft: Draft, workers: Sequence[WorkerState]) -> Remark:
    name = draft.system.metadata.name
    if draft.status.phase is not Phase.READY:
        return _not_ready(draft)
    silent = [worker.status.node for worker in workers if not worker.in_contact]
    if silent and draft.deadlines.agents_are_back:
        message = f"The system {name} is waiting to hear from its agent on {listed(silent, limit=3)}."
        advice = "A Warm run needs every agent. Deleting a silent agent's pod replaces it."
        return Remark(RunReason.SYSTEM_NOT_READY, f"{message} {advice}")
    return Remark(RunReason.STARTING, f"The system {name} is getting ready for this run.")


def _not_ready(draft: Draft) -> Remark:
    status, ready = draft.status, draft.status.condition("Ready")
    assert status.phase and ready
    message = f"The system {draft.system.metadata.name} is {status.phase.value}: {ready.message}"
    return Remark(RunReason.SYSTEM_NOT_READY, message)


def _explain(draft: RunsDraft, runs: Sequence[TPURun], first: Remark, later: Remark) -> None:
    why = first
    for run in runs:
        if has_written_enough(draft):
            return
        explain(draft, run, why)
        why = why if run.metadata.uid in draft.unwritable_runs else later
