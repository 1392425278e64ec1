"""Gathers the workers' Python stacks, equal ones together."""

from collections import defaultdict
from collections.abc import Sequence

from tpusystem.api.common import StackGroup
from tpusystem.api.system_status import Stacks
from tpusystem.model import labels
from tpusystem.model.reports import STACK_LIMIT
from tpusystem.model.worker_ranges import as_ranges
from tpusystem_operator.decisions.state import deadlines
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.decisions.state.text import as_text
from tpusystem_operator.decisions.state.workers import WorkerState

_MOST_GROUPS = 12
_NO_ANSWER = "(no answer)"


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
        draft.set(stacks=Stacks(request=request, groups=grouped(workers, stacks)))


def grouped(workers: Sequence[WorkerState], stacks: Sequence[str | None]) -> tuple[StackGroup, ...]:
    by_stack = defaultdict(list)
    for worker, stack in zip(workers, stacks, strict=True):
        text = (
            _NO_ANSWER
            if stack is None
            else as_text(stack[:STACK_LIMIT], STACK_LIMIT) or "(no Python process)"
        )
        by_stack[text].append(worker)
    ordered = sorted(by_stack.items(), key=lambda item: -len(item[1]))
    if len(ordered) > _MOST_GROUPS:
        # The usual place and the rarest ones say the most.
        middle = [worker for _, group in ordered[1 : 2 - _MOST_GROUPS] for worker in group]
        ordered[1 : 2 - _MOST_GROUPS] = [("(various other stacks)", middle)]
    several_slices = bool(workers) and workers[-1].slice_id > 0
    return tuple(
        StackGroup(workers=ranges(group, several_slices), count=len(group), stack=text)
        for text, group in ordered
    )


def ranges(group: Sequence[WorkerState], several_slices: bool) -> str:
    places = sorted((worker.slice_id, worker.status.id) for worker in group)
    return as_ranges(f"{slice_id}/{worker}" if several_slices else str(worker) for slice_id, worker in places)
