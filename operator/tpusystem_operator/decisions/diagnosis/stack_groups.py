"""Groups the workers whose Python stacks are equal."""

from collections import defaultdict
from collections.abc import Sequence

from tpusystem.api.common import StackGroup
from tpusystem.model.reports import STACK_LIMIT
from tpusystem_operator.decisions.state.text import as_text
from tpusystem_operator.decisions.state.workers import WorkerState, label_ranges

_MOST_GROUPS = 12
_NO_ANSWER = "(no answer)"


def group_stacks(workers: Sequence[WorkerState], stacks: Sequence[str | None]) -> tuple[StackGroup, ...]:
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
        # The most common stack and the rarest ones say the most.
        middle = [worker for _, group in ordered[1 : 2 - _MOST_GROUPS] for worker in group]
        ordered[1 : 2 - _MOST_GROUPS] = [("(various other stacks)", middle)]
    return tuple(
        StackGroup(workers=label_ranges(group), count=len(group), stack=text) for text, group in ordered
    )


def reported_stacks(workers: Sequence[WorkerState]) -> tuple[StackGroup, ...] | None:
    texts = [
        (w.report.record and w.report.record.stack) or w.report.stack if w.report else None for w in workers
    ]
    return group_stacks(workers, texts) if any(texts) else None
