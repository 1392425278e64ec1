"""An epoch that has not been told to stop: its checks, its run, and when it must stop."""

from collections.abc import Sequence
from dataclasses import replace

from tpusystem.api.suspect import Witness
from tpusystem.api.system_status import StopCause, Stopping
from tpusystem.api.watching import Diagnosis
from tpusystem.model.reports import Evidence, Reason
from tpusystem_operator.decisions.checks import deep, deep_results, rounds, verification
from tpusystem_operator.decisions.diagnosis import hangs
from tpusystem_operator.decisions.diagnosis.blame import Verdict
from tpusystem_operator.decisions.epochs import agent_updates
from tpusystem_operator.decisions.pods import bad_hardware, edits, incidents, recovery, shutdown
from tpusystem_operator.decisions.runs import attempts, findings, monitoring, queue, sessions
from tpusystem_operator.decisions.slices import growth, members
from tpusystem_operator.decisions.state import deadlines
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.decisions.state.system_progress import SystemProgress
from tpusystem_operator.decisions.state.workers import WorkerState
from tpusystem_operator.reasons import RunReason


def advance(draft: Draft, workers: Sequence[WorkerState], verdict: Verdict | None) -> SystemProgress:
    if cause := _cause_to_stop(draft, workers, verdict):
        stop(draft, cause, verdict)
        if cause is StopCause.MAKE_WAY:
            _explain_making_way(draft)
    elif not verdict and draft.status.active_run:
        attempts.note_progress(draft, workers, None)
        _update_findings(draft, workers)
        monitoring.update(draft, workers)
        _stop_if_hung(draft, workers)
    elif not verdict:
        return _advance_without_run(draft, workers)
    return SystemProgress()


def stop(
    draft: Draft,
    cause: StopCause,
    verdict: Verdict | None = None,
    diagnosis: Diagnosis | None = None,
    repeated: bool = False,
) -> None:
    stopping = Stopping(
        cause=cause,
        time=draft.now,
        grace_seconds=_grace_seconds(draft, cause, verdict),
        diagnosis=diagnosis,
        repeated=repeated or None,
    )
    draft.set(launch=draft.launch.model_copy(update={"stopping": stopping}))


def _explain_making_way(draft: Draft) -> None:
    """A run is stopped either for a run with a higher priority, or to start again on more slices."""
    run, stopping = draft.active_run, draft.stopping
    if run and (other := attempts.more_urgent_run(draft, run)):
        message = f"Giving way to {other.metadata.name}, whose priority is {other.spec.priority}."
        draft.add_run_event(run, RunReason.YIELDED, message)
    elif run and stopping:
        marked = stopping.model_copy(update={"grows": True})
        draft.set(launch=draft.launch.model_copy(update={"stopping": marked}))
        draft.add_run_event(run, RunReason.GROWING, "Slices have returned. Stopping, to start again on more.")


def _update_findings(draft: Draft, workers: Sequence[WorkerState]) -> None:
    if run := draft.active_run:
        findings.update(draft, run, workers)
        if findings.fatal(run, draft.status_of(run)):
            stop(draft, StopCause.FINDING)


def _stop_if_hung(draft: Draft, workers: Sequence[WorkerState]) -> None:
    run = draft.active_run
    if run is None or draft.stopping or draft.status_of(run).paused:
        return
    if monitoring.records_are_settled(draft, workers) and (diagnosis := hangs.to_stop_for(workers)):
        if attempts.has_done_its_work(workers):
            message = f"The program had returned on every worker, and did not exit. {diagnosis.message}"
            diagnosis = diagnosis.model_copy(update={"reason": Reason.NEVER_EXITED.value, "message": message})
        repeated = hangs.is_repeated(diagnosis, draft.status_of(run))
        stop(draft, StopCause.HUNG, hangs.verdict_of(diagnosis, workers, repeated), diagnosis, repeated)
        if repeated:
            recovery.clear_failure(draft, diagnosis.reason)


def _cause_to_stop(draft: Draft, workers: Sequence[WorkerState], verdict: Verdict | None) -> StopCause | None:
    running = draft.status.active_run is not None
    if running and attempts.has_succeeded(workers):
        return StopCause.FINISHED
    if draft.status.stand_down and not (running and verdict):
        return StopCause.STAND_DOWN
    if verdict:
        return StopCause.FAULT if has_all_evidence(draft, workers, verdict) else None
    if running:
        return attempts.cause_to_stop(draft, workers) or (
            StopCause.MAKE_WAY if growth.is_due(draft) else None
        )
    if edits.is_outdated(draft) or agent_updates.reason_to_wait(draft):
        return StopCause.UPDATE
    if edits.has_new_token(draft):
        return StopCause.REINITIALIZE
    if bad_hardware.can_leave(draft, members.replaceable(draft) if draft.snapshot.suspicions else 0):
        return StopCause.UPDATE
    return StopCause.MAKE_WAY if members.is_wrong_size(draft) else None


def has_all_evidence(draft: Draft, workers: Sequence[WorkerState], verdict: Verdict) -> bool:
    """The other workers get a moment to report their own faults, because stopping them would hide those."""
    since = draft.memory.trouble_since or draft.now
    if verdict.evidence is Evidence.OUTSIDE:
        # No evidence outranks a killed process. Updates of pods and nodes arrive one by one, and the best
        # evidence often comes last.
        return verdict.reason is Reason.RUNTIME_CRASHED or draft.deadlines.passed(deadlines.EVIDENCE, since)
    if all(worker.report and (worker.report.fault or worker.report.ended) for worker in workers):
        return True
    if verdict.reason is Reason.PROGRAM_FAILED:
        return draft.deadlines.passed(deadlines.EVIDENCE_AGAINST_A_PROGRAM, since)
    deadline = deadlines.EVIDENCE if verdict.culprits else deadlines.EVIDENCE_WITHOUT_A_CULPRIT
    return draft.deadlines.passed(deadline, since)


def verify(draft: Draft, workers: Sequence[WorkerState]) -> SystemProgress:
    """Publishes the topology once every host has passed the checks, or stops the epoch."""
    if draft.epoch_is_verified:
        return SystemProgress()
    passed = sum(map(verification.has_passed, workers))
    if passed < len(workers):
        _stop_if_late(draft, workers, draft.launch.time)
        return verification.progress(draft, passed)
    if isinstance(observed := verification.observe(draft, workers), Verdict):
        stop(draft, StopCause.FAULT)
    else:
        verification.publish(draft, workers, observed)
    return SystemProgress(hosts_passed=passed)


def follow_deep_check(draft: Draft, workers: Sequence[WorkerState], must_give_way: bool) -> None:
    """One that has given way begins again when the system is free."""
    order = draft.launch.deep_check
    assert order
    allowed = order.seconds + draft.spec.timeouts.initialize_seconds
    finished = deep.count_finished(workers)
    if finished == len(workers):
        result = deep.publish_results(draft, workers)
        for chip in result.wrong_chips or ():
            how_often = f"{chip.wrong_steps} of {result.steps} steps"
            detail = f"The chip at {deep_results.name_of(chip.chip)} was wrong in {how_often}."
            incidents.add_for_hosts(draft, "WrongChip", Witness.CHECKS, [chip.host], detail)
        if result.hosts_in_doubt and not result.wrong_chips:
            incidents.add_for_disagreement(draft)
        for link in result.slow_links or ():
            ends = (
                f"{deep_results.name_of(at)} of {host.node}"
                for at, host in zip(link.chips, link.hosts, strict=True)
            )
            times = f"{link.seconds:.3g} s, where others take {link.usual_seconds:.3g} s"
            detail = f"The link between {' and '.join(ends)} took {times}."
            incidents.add_for_hosts(draft, "SlowLink", Witness.CHECKS, link.hosts, detail)
        stop(draft, StopCause.UPDATE)
    elif not finished and (must_give_way or deep.is_withdrawn(draft)):
        # Hosts finish together, so once one has, the result is a moment away and may name a wrong chip.
        stop(draft, StopCause.MAKE_WAY)
    elif draft.deadlines.passed(deadlines.DEEP_CHECK, order.time, allowed):
        stop(draft, StopCause.TIMEOUT)


def _advance_without_run(draft: Draft, workers: Sequence[WorkerState]) -> SystemProgress:
    """A round of checks that is requested or due goes before the next run."""
    progress = verify(draft, workers)
    if not draft.epoch_is_verified:
        return progress
    is_trusted = not deep.doubt(draft)
    if draft.launch.deep_check:
        follow_deep_check(draft, workers, must_give_way=is_trusted and queue.next_run(draft) is not None)
        return replace(progress, can_start_run=is_trusted)
    rounds.update_rounds(draft, workers)
    if not rounds.round_is_finished(draft, workers):
        if draft.memory.round_since:
            _stop_if_late(draft, workers, draft.memory.round_since)
        return progress
    shutdown.update(draft)
    run = queue.next_run(draft) if is_trusted else None
    can_start_run = all(worker.in_contact for worker in workers)
    if draft.status.stand_down:
        stop(draft, StopCause.STAND_DOWN)
    elif run and run.spec.start.opens_the_chips:
        stop(draft, StopCause.MAKE_WAY)
    elif run and can_start_run:
        attempts.start(draft, run)
    elif can_start_run:
        deep.begin_if_wanted(draft)
    return replace(progress, can_start_run=can_start_run and is_trusted)


def _stop_if_late(draft: Draft, workers: Sequence[WorkerState], since: float) -> None:
    if draft.pods.verified:
        # A verified system is not stopped for silence: an agent that is out of contact may have passed.
        if not all(worker.in_contact for worker in workers):
            return
        since = max(since, *(worker.last.since for worker in workers if worker.last))
    if draft.deadlines.passed(deadlines.INITIALIZATION, since, draft.spec.timeouts.initialize_seconds):
        stop(draft, StopCause.TIMEOUT)


def _grace_seconds(draft: Draft, cause: StopCause, verdict: Verdict | None) -> int:
    run = draft.active_run
    if run and (sessions.wants_restart(draft, run) or findings.forbids_saving(run, draft.status_of(run))):
        return 0
    if draft.status.active_run:
        return attempts.grace_seconds(draft, verdict)
    # jax.distributed.shutdown is a barrier, which hangs unless every host has joined and is healthy.
    is_whole = draft.epoch_is_verified and not verdict and not deep.is_under_way(draft)
    return draft.spec.timeouts.shutdown_seconds if is_whole and cause is not StopCause.TIMEOUT else 0
