"""Answers a request for the workers' Python stacks."""

from collections.abc import Sequence

from tpusystem.api.system_status import Stacks
from tpusystem.model import labels
from tpusystem_operator.decisions.diagnosis.stack_groups import group_stacks
from tpusystem_operator.decisions.state import deadlines
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.decisions.state.workers import WorkerState


def unanswered_request(draft: Draft) -> str:
    request = draft.system.metadata.annotations.get(labels.STACKS_REQUEST, "")[:253]
    return "" if draft.status.stacks and draft.status.stacks.request == request else request


def answer_request(draft: Draft, workers: Sequence[WorkerState]) -> None:
    request = unanswered_request(draft)
    if not request:
        return
    if draft.memory.stack_request != request:
        draft.remember(stack_request=request, stack_request_since=draft.now)
    stacks = [w.report.stack if w.report and w.report.stack_request == request else None for w in workers]
    if None not in stacks or draft.deadlines.passed(deadlines.STACKS, draft.memory.stack_request_since):
        draft.set(stacks=Stacks(request=request, groups=group_stacks(workers, stacks)))
