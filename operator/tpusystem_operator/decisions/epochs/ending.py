"""An epoch that has been told to stop: waits for its processes, and then records how it ended."""

from collections.abc import Sequence
from dataclasses import replace

from tpusystem.api.suspect import Witness
from tpusystem.api.system_status import StopCause, Stopping
from tpusystem.model.reports import Evidence, Fault, Reason
from tpusystem_operator.decisions.checks import deep, verification
from tpusystem_operator.decisions.diagnosis import blame, hangs, postmortem
from tpusystem_operator.decisions.diagnosis.blame import Verdict
from tpusystem_operator.decisions.diagnosis.faults import reported_fault
from tpusystem_operator.decisions.pods import edits, incidents, recovery
from tpusystem_operator.decisions.runs import attempts, findings, outcomes
from tpusystem_operator.decisions.slices import members
from tpusystem_operator.decisions.state import deadlines
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.decisions.state.system_progress import SystemProgress
from tpusystem_operator.decisions.state.workers import WorkerState
from tpusystem_operator.reasons import Remark, SystemReason

_ON_PURPOSE = (StopCause.STAND_DOWN, StopCause.UPDATE)
_FOUND_BY_COMPARISON = (Reason.HOST_STUCK, Reason.HOST_LEFT, Reason.PROGRAMS_DIVERGED)
_CLOCK_SKEW_SECONDS = 1


def advance(
    draft: Draft, workers: Sequence[WorkerState], stopping: Stopping, verdict: Verdict | None
) -> SystemProgress:
    is_explained = not _awaits_the_kubelet(draft, workers, stopping)
    ended = is_explained and all(worker.stopped for worker in workers)
    # The kubelet may yet show that the program itself failed, and that is not recorded against the system.
    is_open = draft.status.active_run and not is_explained
    verdict = None if is_open else _best_verdict(draft, workers, stopping, verdict, ended)
    failed = verdict is not None and not attempts.is_programs_own(draft, verdict)
    if verdict and failed and (ended or verdict.evidence is not Evidence.VICTIM):
        recovery.record_verdict(draft, verdict)
    elif failed or stopping.cause is StopCause.TIMEOUT:
        recovery.begin(draft)
    if stopping.cause is StopCause.REINITIALIZE:
        edits.apply_token(draft)

    if not ended:
        attempts.note_progress(draft, workers, verdict)
        message = f"Stopping the processes of epoch {draft.status.epoch}."
        return SystemProgress(waiting=Remark(SystemReason.STOPPING, message))
    # A program that was stopped may have left the chips in any state, so they are checked.
    was_preempted = draft.status.active_run and stopping.cause is StopCause.MAKE_WAY
    ended_by = StopCause.CANCELLED if was_preempted else stopping.cause
    culprits = [worker.culprit for worker in verdict.culprits] if verdict else []
    run, was_a_run = draft.active_run, draft.status.active_run is not None
    if was_a_run:
        may_move = failed and recovery.may_leave(draft, culprits, members.replaceable(draft))
        outcomes.finish(draft, workers, stopping.cause, verdict, may_move)
    if run and (differing := findings.of_replicas(draft.status_of(run))):
        # The next run waits for the checks. Passing proves little, so a blamed node is also noted.
        ended_by = StopCause.FINDING
        recovery.count_against_nodes(draft, differing.culprits)
        incidents.add_for_hosts(draft, differing.reason, Witness.RUN, differing.culprits)
    if failed and verdict:
        deep.note_failure(draft, verdict)
    draft.set(launch=None)
    if not all(worker.surely_stopped for worker in workers):
        # A process on a node that comes back would dial the coordinator with a rank that is still valid.
        draft.set_recovery(coordinator_moves=draft.status.recovery.coordinator_moves + 1)
    if failed and not draft.status.stand_down:
        recovery.escalate(draft, culprits, members.replaceable(draft), was_a_run)
    return SystemProgress(ended_by=ended_by)


def _awaits_the_kubelet(draft: Draft, workers: Sequence[WorkerState], stopping: Stopping) -> bool:
    unexplained = [worker for worker in workers if worker.has_unexplained_exit]
    if not unexplained or stopping.cause in _ON_PURPOSE:
        return False
    # An agent may take its grace period to go, and the kubelet says nothing until it has.
    grace = 0 if all(worker.restarted for worker in unexplained) else stopping.grace_seconds
    return not draft.deadlines.passed(deadlines.EXIT_REASON, stopping.time, grace)


def _best_verdict(
    draft: Draft, workers: Sequence[WorkerState], stopping: Stopping, verdict: Verdict | None, ended: bool
) -> Verdict | None:
    if stopping.cause in _ON_PURPOSE:
        return _failure_before_the_stop(draft, workers, stopping)
    if stopping.diagnosis:
        hang = hangs.verdict_of(stopping.diagnosis, workers, bool(stopping.repeated))
        return verdict if verdict and _explains_the_hang(verdict, hang) else hang
    if verdict and verdict.reason is Reason.POD_DELETED:
        verdict = _before_our_deletion(draft, workers, stopping, verdict)
    if verdict and verdict.evidence is not Evidence.VICTIM:
        return verdict
    if stopping.cause is StopCause.TIMEOUT:
        # An agent reports how far it had come when it confirms the order to stop.
        if not ended and not draft.deadlines.passed(deadlines.EVIDENCE_WITHOUT_A_CULPRIT, stopping.time):
            return None
        was_up = draft.epoch_is_verified
        reason = Reason.WORKER_UNRESPONSIVE if was_up else Reason.INITIALIZATION_TIMED_OUT
        return blame.verdict_on_timeout(workers, reason, draft.spec.timeouts.initialize_seconds)
    if stopping.cause is not StopCause.FAULT:
        return None
    if verdict is None and not draft.status.active_run and all(map(verification.has_passed, workers)):
        observed = verification.observe(draft, workers)
        verdict = observed if isinstance(observed, Verdict) else None
    if verdict is None and ended:
        # The evidence has gone again, as when a lost node returns.
        message = f"The epoch was stopped for a fault that has since gone away. {blame.NO_CULPRIT}"
        return Verdict(Reason.NODE_LOST, Evidence.VICTIM, message)
    return verdict


def _explains_the_hang(verdict: Verdict, hang: Verdict) -> bool:
    """We cause most faults after the stop ourselves, for example by deleting a pod that will not stop."""
    if verdict.evidence is Evidence.VICTIM or verdict.reason is Reason.POD_DELETED or not verdict.culprits:
        return False
    # A hung worker aborts once its coordinator has stopped, and the records then only show the hang again.
    if verdict.reason in _FOUND_BY_COMPARISON or postmortem.is_an_abort(verdict):
        return False
    return verdict.evidence is Evidence.OUTSIDE or verdict.culprits[0] in hang.culprits


def _failure_before_the_stop(
    draft: Draft, workers: Sequence[WorkerState], stopping: Stopping
) -> Verdict | None:
    """A program that failed before we stopped it has still failed. One that lost a stopped peer has not."""
    stopped_at = (w.report.ended_at for w in workers if w.report and w.report.stopping)
    limit = min([max(stopping.time, draft.snapshot.listening_since), *filter(None, stopped_at)])

    def early_fault(worker: WorkerState) -> Fault | None:
        report = worker.report
        ended_at = report.ended_at if report and not report.stopping else None
        return reported_fault(worker) if ended_at and ended_at < limit - _CLOCK_SKEW_SECONDS else None

    own = blame.verdict_on(workers, early_fault)
    return own if own and own.culprits and attempts.is_programs_own(draft, own) else None


def _before_our_deletion(
    draft: Draft, workers: Sequence[WorkerState], stopping: Stopping, deletion: Verdict
) -> Verdict:
    """We delete the pod of an agent that is silent or does not stop, so that deletion is not the cause."""
    recorded = draft.status.last_failure
    if recorded and recorded.epoch == draft.status.epoch:
        ours = recorded.reason == Reason.WORKER_UNRESPONSIVE
        return (
            replace(deletion, reason=Reason.WORKER_UNRESPONSIVE, message=recorded.message)
            if ours
            else deletion
        )
    own = blame.verdict_on(workers, reported_fault)
    is_late = draft.now >= stopping.time + stopping.grace_seconds + deadlines.STOP.seconds
    return own if is_late and own and own.culprits else deletion
