"""Lets a run take over an earlier one's name and output folder, so that no two write there at once.

The runs of one name form a chain. A newcomer first writes itself into the status of the chain's last run, and
that write's precondition lets only one win. Once it sees its name there, it notes what it has taken over.
"""

from collections.abc import Sequence

from tpusystem.api.queue import awaits_predecessors, has_yet_to_take_over
from tpusystem.api.resuming import Resumes
from tpusystem.api.run import RunPhase, TPURun
from tpusystem.api.system_status import ActiveRun
from tpusystem_operator.decisions.runs import queue, waiting
from tpusystem_operator.decisions.runs.run_status import amend
from tpusystem_operator.decisions.state.draft import RunsDraft
from tpusystem_operator.decisions.state.snapshot import Neighbours
from tpusystem_operator.reasons import EventReason, Remark, RunReason

# The earlier run may be another system's, whose changes do not wake this one.
_LOOK_AGAIN_SECONDS = 1
_AFTER_THE_CLAIM_SECONDS = 0.01


def take_over(draft: RunsDraft, active: ActiveRun | None, neighbours: Neighbours) -> None:
    for run in queue.waiting_runs(draft, active) if neighbours.runs else ():
        status = draft.status_of(run)
        if has_yet_to_take_over(run.spec, status) and not awaits_predecessors(run.spec, status):
            _advance(draft, run, neighbours)


def _advance(draft: RunsDraft, run: TPURun, neighbours: Neighbours) -> None:
    name = run.spec.resume_from
    earlier = next((one for one in neighbours.runs if one.metadata.name == name), None)
    if earlier is None or earlier.metadata.uid == run.metadata.uid:
        queue.fail(draft, run, Remark(RunReason.CANNOT_RESUME, f"There is no other TPURun {name} to resume."))
    elif obstacle := _obstacle(draft, run, earlier, neighbours.runs):
        queue.fail(draft, run, Remark(RunReason.CANNOT_RESUME, f"{name} cannot be resumed: {obstacle}"))
    elif cause := _cause_to_wait(earlier, neighbours):
        waiting.explain(draft, run, Remark(RunReason.WAITING_TO_RESUME, f"It waits {cause}."))
        draft.deadlines.look_again_at(draft.now + _LOOK_AGAIN_SECONDS)
    elif earlier.status.resumed_by == run.reference:
        amend(draft, run, resumes=(resumes := _after(earlier)))
        message = f"It has taken over from {name}, and goes on under the name {resumes.first.name}."
        draft.add_run_event(run, EventReason.RESUMED, message)
    else:
        amend(draft, earlier, resumed_by=run.reference)
        draft.deadlines.look_again_at(draft.now + _AFTER_THE_CLAIM_SECONDS)


def _obstacle(draft: RunsDraft, run: TPURun, earlier: TPURun, runs: Sequence[TPURun]) -> str | None:
    status, name = earlier.status, earlier.metadata.name
    if _leads_back_to(run, earlier, runs):
        return f"it waits to resume {run.metadata.name} in its turn."
    if not status.finished:
        return None
    if status.phase is RunPhase.SUCCEEDED:
        return "it has succeeded, and its outputs stay as they are."
    if earlier.spec.resume_from and not status.resumes:
        return f"it never took over from {earlier.spec.resume_from}. Resume that one."
    if later := _successor(draft, run, earlier, runs):
        return f"{later.metadata.name} has taken over from it. Resume that one once it has ended."
    if status.lost_outputs:
        return status.lost_outputs
    if status.held_outputs and not status.storage and run.spec.system != earlier.system:
        return f"its outputs are only on the pods of {earlier.system}. Resume {name} on that system."
    return None


def _leads_back_to(run: TPURun, earlier: TPURun | None, runs: Sequence[TPURun]) -> bool:
    by_name = {one.metadata.name: one for one in runs if has_yet_to_take_over(one.spec, one.status)}
    while earlier and (earlier := by_name.pop(earlier.metadata.name, None)):
        if earlier.spec.resume_from == run.metadata.name:
            return True
        earlier = by_name.get(earlier.spec.resume_from or "")
    return False


def _successor(draft: RunsDraft, run: TPURun, earlier: TPURun, runs: Sequence[TPURun]) -> TPURun | None:
    """A claim lapses if its run is deleted, or ends before it has taken over."""
    chain, claim = _after(earlier), draft.status_of(earlier).resumed_by
    later = [
        one
        for one in runs
        if (own := one.status.resumes) and own.first == chain.first and own.number >= chain.number
    ]
    if later:
        return max(later, key=lambda one: one.status.resumes.number if one.status.resumes else 0)
    claimants = (one for one in runs if one.reference == claim and not one.status.finished)
    return next((one for one in claimants if one.metadata.uid != run.metadata.uid), None)


def _cause_to_wait(earlier: TPURun, neighbours: Neighbours) -> str | None:
    name = earlier.metadata.name
    if not earlier.status.finished:
        return f"for {name} to fail or to be cancelled"
    # Whoever took over from it and was deleted may have been on any system.
    was_resumed = earlier.status.resumed_by is not None
    if earlier.status.system_uid in neighbours.stopping_systems or (
        was_resumed and neighbours.stopping_systems
    ):
        return "for the pods of a deleted system to stop"
    return "for a deleted run to stop" if was_resumed and neighbours.has_stopping_run else None


def _after(earlier: TPURun) -> Resumes:
    """What a run takes over that resumes this one."""
    status, before = earlier.status, earlier.status.resumes
    resumes = Resumes(first=earlier.reference, number=1)
    resumes = before.model_copy(update={"number": before.number + 1}) if before else resumes
    if resumes.in_storage or not status.attempt:
        return resumes
    own = {"in_storage": status.storage is not None, "ranks_with_files": status.ranks_with_files}
    return resumes.model_copy(update=own | {"outputs_of": earlier.reference})
