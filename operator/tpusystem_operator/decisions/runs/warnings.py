"""What a run's user should know although it stops nothing: `status.warning`, one on each line."""

from collections.abc import Iterable, Iterator, Sequence

from tpusystem.api.run import TPURun
from tpusystem.api.storage import runs_folder_of
from tpusystem.api.system_status import StopCause
from tpusystem.model.orders import EXIT_BARRIER_SECONDS
from tpusystem.model.reports import MESSAGE_LIMIT, NoticeReason, Stage
from tpusystem_operator.decisions.diagnosis import comparison, diagnoses, flight_records
from tpusystem_operator.decisions.runs import findings
from tpusystem_operator.decisions.runs.run_status import amend
from tpusystem_operator.decisions.state import agent_versions, deadlines
from tpusystem_operator.decisions.state.draft import Draft, RunsDraft
from tpusystem_operator.decisions.state.text import as_line
from tpusystem_operator.decisions.state.workers import WorkerState
from tpusystem_operator.reasons import EventReason, Remark

_MOST_WARNINGS = 16
_FINISHED = "after the first of the others finished"
_POD_KILLED = "was still running when its pod's grace period ended, and was killed with it"
# The agent repeats this one with a longer list each time that it finds another variable.
_OF_VARIABLES = "The run set "


def was_cut_short(workers: Sequence[WorkerState]) -> bool:
    attempts = (worker.attempt for worker in workers if worker.attempt)
    return any(notice.reason is NoticeReason.CUT_SHORT for attempt in attempts for notice in attempt.notices)


def update(draft: Draft, run: TPURun, workers: Sequence[WorkerState]) -> None:
    shown = (draft.status_of(run).warning or "").splitlines()
    add(
        draft,
        run,
        [
            *_remarks(workers, shown, _skipped(draft, run)),
            *_on_old_agents(draft),
            *_on_storage(draft, run),
            *_on_working_alone(draft, workers, shown),
            *_on_killed_pods(draft, workers, shown),
        ],
    )


def add(draft: RunsDraft, run: TPURun, remarks: Iterable[Remark]) -> None:
    lines = (draft.status_of(run).warning or "").splitlines()
    for remark in remarks:
        line = as_line(remark.message, MESSAGE_LIMIT)
        of_variables = (at for at, old in enumerate(lines) if old.startswith(_OF_VARIABLES))
        if line.startswith(_OF_VARIABLES) and (at := next(of_variables, None)) is not None:
            lines[at] = line
        elif line not in lines and len(lines) < _MOST_WARNINGS:
            lines.append(line)
            # A worker that goes on alone, as for a long export, is normal.
            is_alarm = remark.reason is not EventReason.WORKING_ALONE
            draft.add_run_event(run, remark.reason, line, warning=is_alarm)
    amend(draft, run, warning="\n".join(lines) or None)


def _on_old_agents(draft: Draft) -> Iterator[Remark]:
    if message := agent_versions.why_old(draft):
        yield Remark(EventReason.OLD_AGENT, message)


def _on_storage(draft: Draft, run: TPURun) -> Iterator[Remark]:
    if runs_folder_of(draft.spec, draft.status.pods) and not draft.status_of(run).storage:
        message = (
            "This attempt does not use runsFolder, and keeps its results only on the pods' disks: the "
            "system's spec has a mistake, or its pods were made without the folder."
        )
        yield Remark(EventReason.NOT_STORED, message)


def _on_working_alone(draft: Draft, workers: Sequence[WorkerState], shown: Sequence[str]) -> Iterator[Remark]:
    since, records = draft.memory.left_since, flight_records.comparable(workers)
    if not since or not records or draft.stopping or any(_FINISHED in line for line in shown):
        return
    rest = [rank for rank, record in enumerate(records) if not comparison.has_left(record)]
    if rest and draft.deadlines.passed(deadlines.WORKING_ALONE, since):
        place = records[rest[0]].place
        message = (
            f"{diagnoses.named(workers, rest)} {'are' if rest[1:] else 'is'} still running"
            f"{f', in {place},' if place else ''} {deadlines.WORKING_ALONE.seconds} s {_FINISHED}. "
            f"The run goes on until all have finished, for {EXIT_BARRIER_SECONDS // 3600} hours at most."
        )
        yield Remark(EventReason.WORKING_ALONE, message)


def _on_killed_pods(draft: Draft, workers: Sequence[WorkerState], shown: Sequence[str]) -> Iterator[Remark]:
    """The kubelet kills the agent too, so the agent cannot report this itself."""
    if any(_POD_KILLED in line for line in shown):
        return
    for worker in workers:
        pod, report = worker.pod, worker.report
        if not (pod and report and report.terminating and report.stage is Stage.RUNNING) or report.ended:
            continue
        deadline = pod.deletion_deadline
        if pod.finished or (deadline and draft.deadlines.passed(deadlines.POD_GRACE, deadline)):
            message = (
                f"{worker.title} {_POD_KILLED}, so it may not have saved. Have it save sooner after SIGTERM, "
                "or raise terminationGracePeriodSeconds in the system's template."
            )
            yield Remark(EventReason.CUT_SHORT, message)
            return


def _skipped(draft: Draft, run: TPURun) -> Sequence[NoticeReason]:
    """A program that hangs, or that waits for a peer which has failed, could not have saved in any time.

    One whose state is spoilt is not meant to.
    """
    status, stopping = draft.status_of(run), draft.stopping
    is_unwanted = stopping is not None and stopping.cause in (StopCause.HUNG, StopCause.STALLED)
    is_unwanted |= findings.forbids_saving(run, status)
    failure = status.failure if status.failure and status.failure.attempt == status.attempt else None
    return [NoticeReason.CUT_SHORT] if is_unwanted or (failure and failure.exit_code is not None) else []


def _remarks(
    workers: Sequence[WorkerState], shown: Sequence[str], skipped: Sequence[NoticeReason]
) -> Iterator[Remark]:
    attempts = [(w, w.attempt) for w in workers if w.attempt]
    if warning := next((attempt.warning for _, attempt in attempts if attempt.warning), None):
        yield Remark(EventReason.VARIABLE_IGNORED, warning)
    for reason in NoticeReason:
        lines = [
            as_line(f"{worker.title} {notice.message.rstrip('.')}.", MESSAGE_LIMIT)
            for worker, attempt in attempts
            for notice in attempt.notices
            if notice.reason is reason
        ]
        # Often every worker sends the same notice, and one is enough.
        if lines and reason not in skipped and set(lines).isdisjoint(shown):
            yield Remark(EventReason(reason.value), lines[0])
