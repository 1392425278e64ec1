"""What a run's user should know although it stops nothing: `status.warning`, one on each line."""

from collections.abc import Iterable, Iterator, Sequence

from tpusystem.api.run import Start, TPURun
from tpusystem.model.reports import MESSAGE_LIMIT, NEW_PODS, NoticeReason
from tpusystem_operator.decisions.draft import Draft
from tpusystem_operator.decisions.epochs.workers import WorkerState
from tpusystem_operator.decisions.failures.blame import title
from tpusystem_operator.decisions.runs.run_status import amend
from tpusystem_operator.decisions.snapshot import Event
from tpusystem_operator.decisions.status.text import as_line
from tpusystem_operator.facts import PRIMING
from tpusystem_operator.reasons import EventReason, Remark

OLD_AGENTS = f"These pods have the agent of an earlier release, which has no flight recorder. {NEW_PODS}"

_MOST_WARNINGS = 8
# The agent repeats this one with a longer list each time that it finds another variable.
_OF_VARIABLES = "The run set "


def has_old_agent(worker: WorkerState) -> bool:
    return worker.report is not None and worker.report.survey is None


def update(draft: Draft, run: TPURun, workers: Sequence[WorkerState]) -> None:
    shown = (draft.status_of(run).warning or "").splitlines()
    add(
        draft,
        run,
        [
            *_remarks(run, workers, shown),
            *_on_storage(draft, run, workers),
            *_on_preload(draft, run, workers),
        ],
    )


def add(draft: Draft, run: TPURun, remarks: Iterable[Remark]) -> None:
    lines = (draft.status_of(run).warning or "").splitlines()
    for remark in remarks:
        line = as_line(remark.message, MESSAGE_LIMIT)
        of_variables = (at for at, old in enumerate(lines) if old.startswith(_OF_VARIABLES))
        if line.startswith(_OF_VARIABLES) and (at := next(of_variables, None)) is not None:
            lines[at] = line
        elif line not in lines and len(lines) < _MOST_WARNINGS:
            lines.append(line)
            draft.events.append(Event(run, remark.reason, line, warning=True))
    amend(draft, run, warning="\n".join(lines) or None)


def _on_storage(draft: Draft, run: TPURun, workers: Sequence[WorkerState]) -> Iterator[Remark]:
    if not draft.spec.runs_folder:
        return
    if any(worker.report and worker.report.protocol < 1 for worker in workers):
        message = f"runsFolder has no effect: these pods have the agent of an earlier release. {NEW_PODS}"
        yield Remark(EventReason.NOT_STORED, message)
    elif not draft.status_of(run).storage:
        message = "This attempt does not use runsFolder: the system's pods were made for a spec without it."
        yield Remark(EventReason.NOT_STORED, message)


def _on_preload(draft: Draft, run: TPURun, workers: Sequence[WorkerState]) -> Iterator[Remark]:
    is_wanted = draft.spec.preload and run.spec.start is Start.WARM
    if is_wanted and any(worker.report and worker.report.protocol < PRIMING for worker in workers):
        message = f"preload has no effect: these pods have the agent of an earlier release. {NEW_PODS}"
        yield Remark(EventReason.NOT_PRELOADED, message)


def _remarks(run: TPURun, workers: Sequence[WorkerState], shown: Sequence[str]) -> Iterator[Remark]:
    attempts = [(w, w.report.attempt) for w in workers if w.report and w.report.attempt]
    if warning := next((attempt.warning for _, attempt in attempts if attempt.warning), None):
        yield Remark(EventReason.VARIABLE_IGNORED, warning)
    if run.spec.hang_timeout_seconds and any(map(has_old_agent, workers)):
        yield Remark(EventReason.RECORDER_OFF, f"hangTimeoutSeconds has no effect. {OLD_AGENTS}")
    for reason in NoticeReason:
        lines = [
            as_line(f"{title(worker, workers[-1].slice_id > 0)} {notice.message.rstrip('.')}.", MESSAGE_LIMIT)
            for worker, attempt in attempts
            for notice in attempt.notices
            if notice.reason is reason
        ]
        # Often every worker has the same to say, and one of them is enough.
        if lines and set(lines).isdisjoint(shown):
            yield Remark(EventReason(reason.value), lines[0])
