"""Copies the numbers that a program gives to `tpusystem.report` into its run's status."""

from collections.abc import Sequence

from tpusystem.api.run import TPURun
from tpusystem.model.curves import MOST_NUMBERS
from tpusystem_operator.decisions.runs.run_status import amend
from tpusystem_operator.decisions.state import deadlines
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.decisions.state.workers import WorkerState


def update(draft: Draft, run: TPURun, workers: Sequence[WorkerState], is_last: bool = False) -> None:
    """Where workers disagree, JAX process 0 wins, and then the lowest rank."""
    status = draft.status_of(run)
    old, numbers = status.reported or {}, dict[str, str]()
    reporters = [worker for worker in workers if worker.report and worker.report.numbers]
    for worker in sorted(reporters, key=lambda worker: worker.status.pod != status.output_pod):
        assert worker.report
        numbers = worker.report.numbers | numbers
    names = [*sorted(numbers), *sorted(old.keys() - numbers.keys())][:MOST_NUMBERS]
    new = {name: numbers[name] if name in numbers else old[name] for name in names}
    if new == old:
        return
    is_news = is_last or new.keys() != old.keys()
    if is_news or draft.deadlines.passed(deadlines.REPORTED_NUMBERS, draft.memory.reported_at):
        amend(draft, run, reported=new)
        draft.remember(reported_at=draft.now)
