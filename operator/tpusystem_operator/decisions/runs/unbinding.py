"""Gives a run with a selector back to the namespace's queue, when its system will not start it again soon.

The run stays until its attempt is surely over. Otherwise two systems could run it at once.
"""

from collections.abc import Collection

from tpusystem.api.run import RunPhase, TPURun
from tpusystem.api.system_status import StandDownCause
from tpusystem_operator.decisions.runs import attempts, queue
from tpusystem_operator.decisions.runs.run_status import write
from tpusystem_operator.decisions.runs.unbound import waiting_for_any
from tpusystem_operator.decisions.state import deadlines
from tpusystem_operator.decisions.state.draft import Draft, RunsDraft

_LOOK_FOR_PODS_SECONDS = 1


def unbind_runs(draft: Draft, is_unplaced: bool) -> None:
    for run in queue.waiting_runs(draft, draft.status.active_run):
        if run.spec.system or _stays_with_its_outputs(draft, run, is_unplaced):
            continue
        if (is_unplaced or not _is_about_to_start(draft, run)) and _attempt_is_over(draft, run):
            _unbind(draft, run, draft.snapshot.former_systems)


def unbind_all(draft: RunsDraft, former_systems: Collection[str]) -> None:
    """For the runs of a system that is gone."""
    for run in queue.waiting_runs(draft, None):
        if not run.spec.system:
            _unbind(draft, run, former_systems)


def _unbind(draft: RunsDraft, run: TPURun, former_systems: Collection[str]) -> None:
    if run.status.system_uid in former_systems and not attempts.has_its_outcome(draft.status_of(run)):
        draft.deadlines.look_again_at(draft.now + _LOOK_FOR_PODS_SECONDS)
    else:
        write(draft, run, RunPhase.QUEUED, waiting_for_any(run), system=None)


def _stays_with_its_outputs(draft: Draft, run: TPURun, is_unplaced: bool) -> bool:
    """No other system has the run's checkpoints, so it leaves only if this one has lost nodes or given up."""
    status, selector, stand_down = draft.status_of(run), run.spec.system_selector, draft.status.stand_down
    is_broken = is_unplaced or (stand_down and stand_down.cause is StandDownCause.FAILED)
    is_selected = selector is not None and selector.matches(draft.system.metadata.labels)
    return bool(status.held_outputs) and not status.storage and is_selected and not is_broken


def _is_about_to_start(draft: Draft, run: TPURun) -> bool:
    status = draft.status
    if status.active_run or status.stand_down or queue.next_run(draft) is not run:
        return False
    is_sound = status.pods is not None and status.pods.verified
    return not _has_waited(
        draft, run, deadlines.RESTART_IN_PLACE if is_sound else deadlines.RECOVERY_IN_PLACE
    )


def _attempt_is_over(draft: Draft, run: TPURun) -> bool:
    snapshot, reports = draft.snapshot, attempts.reports_about(draft, run)
    if attempts.has_its_outcome(draft.status_of(run)):
        # Right after the operator's return, a silent agent may still be running the attempt.
        return draft.deadlines.agents_are_back and all(
            last.report.ended or not last.in_contact(draft.now) for last in reports
        )
    # Status has lost track of the attempt, as after a restore, but the agents may still be running it.
    running = (pod for pod in draft.all_pods.values() if pod.running and not (pod.gone or pod.finished))
    heard = (snapshot.reports.get(pod.uid) for pod in running if pod.node in snapshot.nodes)
    all_have_told = all(last and last.in_contact(draft.now) for last in heard)
    return all_have_told and not reports and _has_waited(draft, run, deadlines.RECOVERY_IN_PLACE)


def _has_waited(draft: Draft, run: TPURun, deadline: deadlines.Deadline) -> bool:
    accounting = draft.status_of(run).accounting
    return draft.deadlines.passed(deadline, accounting.since if accounting else 0)
