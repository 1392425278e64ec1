"""The active run's attempt: its start, its progress, and when to stop it.

A run's status is always written before the system's. So the system names a run as active only after the run
counts that attempt, and clears it only after the run has the result.
"""

from collections.abc import Sequence

from tpusystem.api.common import INT32_MAX, Culprit
from tpusystem.api.queue import after_a_turn
from tpusystem.api.run import RunFailure, RunPhase, RunStatus, TPURun
from tpusystem.api.system_status import ActiveRun, StopCause
from tpusystem.model.errors import listed
from tpusystem.model.orders import GRACE_SECONDS
from tpusystem.model.reports import MESSAGE_LIMIT, OUTPUT_LIMIT, Evidence, Reason
from tpusystem.model.run_folders import worker_name
from tpusystem_operator.decisions.diagnosis.blame import MOST_CULPRITS, Verdict
from tpusystem_operator.decisions.diagnosis.faults import reported_fault
from tpusystem_operator.decisions.runs import files, history, queue, reported, serving, sessions, warnings
from tpusystem_operator.decisions.runs.run_status import amend, remark_of, write, write_before_the_system
from tpusystem_operator.decisions.state import deadlines
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.decisions.state.text import as_line, as_text
from tpusystem_operator.decisions.state.workers import WorkerState
from tpusystem_operator.facts import LastReport
from tpusystem_operator.reasons import EventReason, Remark, RunReason

GRACE_AFTER_OWN_FAILURE = 5

_PROGRAMS_OWN = (
    Reason.PROGRAM_FAILED,
    Reason.START_FAILED,
    Reason.OUT_OF_MEMORY,
    Reason.OUT_OF_DISK,
    Reason.PEER_LOST,
    Reason.JOINED_TWICE,
    Reason.NEVER_EXITED,
)


def has_its_outcome(status: RunStatus) -> bool:
    """Whether a run that waits again has recorded how its latest attempt ended."""
    is_recorded = status.failure is not None and status.failure.attempt == status.attempt
    return status.phase is RunPhase.QUEUED and is_recorded


def reports_about(draft: Draft, run: TPURun) -> list[LastReport]:
    """The reports of the agents that have taken up the run's latest attempt."""
    latest = run.metadata.uid, run.status.attempt
    reports = draft.snapshot.reports.values()
    return [last for last in reports if (one := last.report.attempt) and (one.uid, one.number) == latest]


def is_programs_own(draft: Draft, verdict: Verdict) -> bool:
    return draft.status.active_run is not None and (
        verdict.reason in _PROGRAMS_OWN or verdict.is_programs_own
    )


def grace_seconds(draft: Draft, verdict: Verdict | None) -> int:
    assert draft.status.active_run
    chosen = draft.status.active_run.grace_period_seconds
    own = verdict and is_programs_own(draft, verdict) and verdict.evidence is not Evidence.VICTIM
    return chosen if chosen is not None else GRACE_AFTER_OWN_FAILURE if own else GRACE_SECONDS


def has_succeeded(workers: Sequence[WorkerState]) -> bool:
    all_exited_0 = all(w.attempt and w.attempt.succeeded for w in workers)
    return all_exited_0 or sessions.ending(workers) is not None


def has_done_its_work(workers: Sequence[WorkerState]) -> bool:
    """Every worker's main thread has returned, so starting the run again would repeat all of it."""
    attempts = (worker.attempt for worker in workers)
    return all(attempt and (attempt.returned or attempt.succeeded) for attempt in attempts)


def start(draft: Draft, run: TPURun) -> None:
    status = draft.status_of(run)
    # A crash between the two writes leaves the run counting an attempt that never began.
    counted = status.phase is RunPhase.RUNNING and status.system_uid == draft.system.metadata.uid
    attempt = status.attempt if counted and not reports_about(draft, run) else status.attempt + 1
    first = next((worker for worker in draft.workers if worker.process_index == 0), draft.workers[0])
    _activate(draft, run, attempt, first.pod)
    if run.system not in ("", draft.system.metadata.name):
        _note_move(draft, run, status)
    elif loss := files.lost_with_its_storage(draft, run, status):
        warnings.add(draft, run, [Remark(EventReason.FILES_LOST, loss)])
    draft.add_run_event(run, EventReason.STARTED, _running(draft, attempt).message)


def adopt(draft: Draft, run: TPURun, attempt: int) -> None:
    """For an attempt that the agents began, and that status has forgotten."""
    status = draft.status_of(run)
    is_known = status.attempt == attempt and status.output_pod
    _activate(draft, run, attempt, status.output_pod if is_known else draft.workers[0].pod)


def cause_to_stop(draft: Draft, workers: Sequence[WorkerState]) -> StopCause | None:
    run = draft.active_run
    if run is None or queue.is_cancelled(run) or sessions.wants_restart(draft, run):
        return StopCause.CANCELLED
    if queue.is_overdue(draft, run):
        return StopCause.RUN_TIMED_OUT
    # Many programs print only on process 0, so one quiet worker means nothing.
    attempts = [worker.attempt for worker in workers]
    if all(attempt and (attempt.quiet or attempt.succeeded) for attempt in attempts):
        return StopCause.STALLED
    if more_urgent_run(draft, run):
        return StopCause.MAKE_WAY
    seconds = draft.spec.timeouts.initialize_seconds
    for worker in _yet_to_start(workers):
        if worker.last and draft.deadlines.passed(deadlines.INITIALIZATION, worker.last.at, seconds):
            return StopCause.TIMEOUT
    return None


def more_urgent_run(draft: Draft, run: TPURun) -> TPURun | None:
    """The run that the active one must give way to."""
    other = queue.next_run(draft, only_if_assigned=True) if run.spec.preemptible else None
    return other if other and other.spec.priority > run.spec.priority else None


def note_progress(draft: Draft, workers: Sequence[WorkerState], verdict: Verdict | None) -> None:
    """A failure is shown at once, while the other workers are still stopping."""
    run = draft.active_run
    if run is None:
        return
    serving.note_readiness(draft, run, workers, is_ending=bool(verdict or draft.stopping))
    status = draft.status_of(run)
    remark, failure = remark_of(status), status.failure
    paused = _paused(workers)
    if verdict and verdict.evidence is not Evidence.VICTIM:
        failure = failure_of(verdict, status.attempt, workers)
        remark = Remark(RunReason.STOPPING, f"{failure.message} Stopping the rest.")
    elif draft.stopping and draft.stopping.grows:
        remark = Remark(RunReason.STOPPING, "It is stopping, to start again on more slices.")
    elif draft.stopping and draft.stopping.cause is StopCause.MAKE_WAY:
        remark = Remark(RunReason.STOPPING, "It is giving way to a run with a higher priority.")
    elif not draft.stopping:
        remark = (
            _pause_remark(run, paused)
            if paused
            else _why_starting(workers, status.attempt)
            or _running(draft, status.attempt, serving.in_words(status.serving))
        )
    if remark.reason is RunReason.PAUSED and status.reason != remark.reason.value:
        draft.add_run_event(run, remark.reason, remark.message)
    named = tuple(worker.culprit for worker, _ in paused[:MOST_CULPRITS])
    write(draft, run, RunPhase.RUNNING, remark, failure=failure, paused=named or None)
    attempts = (worker.attempt for worker in workers)
    if seconds := next((one.import_seconds for one in attempts if one and one.import_seconds), 0):
        amend(draft, run, import_seconds=min(seconds, INT32_MAX))
    files.note_files(draft, run, workers)
    warnings.update(draft, run, workers)
    reported.update(draft, run, workers)


def _pause_remark(run: TPURun, paused: Sequence[tuple[WorkerState, str]]) -> Remark:
    first, place = paused[0]
    others = (
        f" So {'is 1 other' if len(paused) == 2 else f'are {len(paused) - 1} others'}." if paused[1:] else ""
    )
    where = f"{first.title} is paused in {as_line(place, MESSAGE_LIMIT)}.{others}"
    return Remark(RunReason.PAUSED, f"{where} To attach: kubectl tpu debug {run.metadata.name}")


def output_rank(draft: Draft, run: TPURun) -> int:
    pod = draft.status_of(run).output_pod
    return next((rank for rank, worker in enumerate(draft.workers) if worker.pod == pod), 0)


def _paused(workers: Sequence[WorkerState]) -> list[tuple[WorkerState, str]]:
    attempts = ((worker, worker.attempt) for worker in workers)
    return [(worker, attempt.paused_at) for worker, attempt in attempts if attempt and attempt.paused_at]


def failure_of(verdict: Verdict, attempt: int, workers: Sequence[WorkerState]) -> RunFailure:
    fault = verdict.fault
    culprit = verdict.culprits[0].culprit.model_dump() if verdict.culprits else {}
    return RunFailure(
        reason=verdict.reason.value,
        message=as_text(verdict.message, OUTPUT_LIMIT),
        attempt=attempt,
        exit_code=fault.exit_code % 256 if fault and fault.exit_code is not None else None,
        signal=as_text(fault.signal, 16) if fault and fault.signal else None,
        output=as_text(fault.output, OUTPUT_LIMIT) or None if fault else None,
        output_from=_author_of(fault.output, [*verdict.culprits, *workers])
        if fault and fault.output
        else None,
        stacks=verdict.stacks,
        launch=verdict.launch,
        place=verdict.place,
        **culprit,
    )


def _author_of(output: str, workers: Sequence[WorkerState]) -> Culprit | None:
    """The culprit of a hang has no error of its own, and libtpu may blame one host in the log of another."""
    return next((w.culprit for w in workers if (own := reported_fault(w)) and own.output == output), None)


def _activate(draft: Draft, run: TPURun, attempt: int, output_pod: str | None) -> None:
    draft.runs[run.metadata.uid] = run
    write(
        draft,
        run,
        RunPhase.RUNNING,
        _running(draft, attempt),
        attempt=attempt,
        start_time=draft.status_of(run).start_time or draft.now,
        system=draft.system.metadata.name,
        system_uid=draft.system.metadata.uid,
        slices=draft.size.slices,
        output_pod=output_pod,
        storage=files.storage(draft, run),
    )
    amend(
        draft,
        run,
        output_worker=worker_name(*divmod(output_rank(draft, run), draft.shape.hosts), draft.size.slices),
    )
    history.note_start(draft, run)
    write_before_the_system(draft, run)
    active = ActiveRun(
        name=run.metadata.name,
        uid=run.metadata.uid,
        attempt=attempt,
        grace_period_seconds=run.spec.grace_period_seconds,
    )
    owners = after_a_turn(draft.status.recent_owners or (), run.spec.owner)
    draft.set(active_run=active, idle_since=None, recent_owners=owners)
    draft.set_pods(used=True)


def _note_move(draft: Draft, run: TPURun, before: RunStatus) -> None:
    message = f"The run has moved from {run.system} to {draft.system.metadata.name}."
    draft.add_run_event(run, EventReason.MOVED, message)
    if loss := files.lost_in_a_move(draft, run, before):
        warnings.add(draft, run, [Remark(EventReason.FILES_LOST, loss)])
    amend(draft, run, ranks_with_files=None)


def _yet_to_start(workers: Sequence[WorkerState]) -> list[WorkerState]:
    """The workers that fell silent before they had taken up the attempt."""
    return [w for w in workers if w.last and not w.in_contact and not w.attempt]


def _running(draft: Draft, attempt: int, more: str = "") -> Remark:
    size, most = draft.size.slices, draft.max_slices
    fewer = f", with {size} of its {most} slices" if size < most else ""
    message = f"Attempt {attempt} is running on {draft.system.metadata.name}{fewer}.{more}"
    return Remark(RunReason.RUNNING, message)


def _why_starting(workers: Sequence[WorkerState], attempt: int) -> Remark | None:
    if silent := _yet_to_start(workers):
        nodes = listed((worker.status.node for worker in silent), limit=3)
        return Remark(RunReason.STARTING, f"Attempt {attempt} is waiting to hear from the agent on {nodes}.")
    attempts = (worker.attempt for worker in workers)
    if what := next((one.waiting_for for one in attempts if one and one.waiting_for), None):
        return Remark(RunReason.STARTING, f"Attempt {attempt} is waiting for {as_text(what, MESSAGE_LIMIT)}.")
    return None
