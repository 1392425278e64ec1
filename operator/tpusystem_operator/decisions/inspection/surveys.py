"""Asks every worker for its record as it is now: for `why` and `top`, and to confirm a suspicion."""

from collections.abc import Sequence

from tpusystem.api.watching import Readings, Survey, SurveyedWorker
from tpusystem.model import labels
from tpusystem.model.records import TEXT_LIMIT, ProcessState, Record, Usage
from tpusystem_operator.decisions.inspection import outliers, situation
from tpusystem_operator.decisions.state import deadlines
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.decisions.state.workers import WorkerState

_NO_RUN = "No run is on the workers."


def unanswered_request(draft: Draft) -> str:
    request = draft.system.metadata.annotations.get(labels.SURVEY_REQUEST, "")[:TEXT_LIMIT]
    return "" if draft.status.survey and draft.status.survey.request == request else request


def ask(draft: Draft) -> None:
    if not draft.memory.survey:
        draft.remember(survey=f"{draft.now:.3f}", surveyed_at=draft.now)
        draft.deadlines.look_again_at(draft.now + deadlines.SURVEY.seconds)


def is_answered(draft: Draft, workers: Sequence[WorkerState]) -> bool:
    """True for one pass, in which the records are as fresh as they can be."""
    survey = draft.memory.survey
    awaited = (w.last.report.survey for w in workers if w.last and w.in_contact and not w.restarted)
    return bool(survey) and (
        all(answered in (survey, None) for answered in awaited)
        or draft.deadlines.passed(deadlines.SURVEY, draft.memory.surveyed_at)
    )


def update(draft: Draft, workers: Sequence[WorkerState]) -> None:
    request = unanswered_request(draft)
    if request and draft.memory.survey != request:
        draft.remember(survey=request, surveyed_at=draft.now)
    if is_answered(draft, workers):
        if request:
            draft.set(survey=_answer(draft, workers, request))
        draft.remember(survey="")


def _answer(draft: Draft, workers: Sequence[WorkerState], request: str) -> Survey:
    answered = [worker.report is not None and worker.report.survey == request for worker in workers]
    run = draft.active_run
    message, diagnosis = (
        situation.of(workers, run, draft.status_of(run), all(answered)) if run else (_NO_RUN, None)
    )
    median, rows = outliers.rank(
        [_row(*pair) for pair in zip(workers, answered, strict=True)], diagnosis.culprits if diagnosis else ()
    )
    return Survey(
        request=request,
        run=run.metadata.name if run else None,
        message=message,
        diagnosis=diagnosis,
        findings=draft.status_of(run).findings if run else None,
        warning=situation.of_silence(workers, answered),
        hosts=len(workers),
        median=median,
        workers=rows,
    )


def _row(worker: WorkerState, answered: bool) -> SurveyedWorker:
    report = worker.report if answered else None
    record, usage = (report and report.record) or Record(), (report and report.usage) or Usage()
    is_recorded = record.state not in (ProcessState.ABSENT, ProcessState.UNRECORDED)
    step, late = record.step_seconds, record.late_share
    readings = Readings(
        launches=record.launches if is_recorded else None,
        step_seconds=step,
        late_seconds=None if step is None or late is None else round(step * late, 6),
        **vars(usage),
    )
    return SurveyedWorker(**dict(worker.culprit), answered=answered, readings=readings)
