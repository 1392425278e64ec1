"""When a run on fewer slices is worth a restart, to take in those that have returned."""

from itertools import pairwise

from tpusystem.api.run import RunStatus, Stdin
from tpusystem_operator.decisions.runs import queue
from tpusystem_operator.decisions.slices import fitness, set_up, sizes
from tpusystem_operator.decisions.slices.fitness import Fitness
from tpusystem_operator.decisions.state import deadlines
from tpusystem_operator.decisions.state.draft import Draft

_REMEMBERED_SECONDS = 2 * 3600
_MOST_DOUBLINGS = 5
# An attempt runs for this many times as long as it took to start, so growing costs it at most a fifth.
_TIMES_ITS_START = 5


def is_due(draft: Draft) -> bool:
    run = draft.active_run if draft.is_shrunk else None
    # A session would lose what it holds in memory, and a piped run its input.
    if run is None or run.spec.session or run.spec.stdin is Stdin.PIPE:
        return False
    status, other = draft.status_of(run), queue.next_run(draft)
    # The other run would take the system, and this one has not agreed to be preempted.
    if status.paused or not status.accounting or (other and other.spec.priority > run.spec.priority):
        return False
    wait = draft.spec.recovery.grow_after_seconds * 2 ** min(
        _recent_growths(status, draft.now), _MOST_DOUBLINGS
    )
    program = set_up.program_for(draft)
    stayed = sum(
        one.fitness is Fitness.READY
        and not one.is_busy
        and (program is None or one.spare.set_up_for == program.uid)
        and draft.deadlines.passed(deadlines.GROWTH, one.spare.ready_since or draft.now, wait)
        for one in fitness.spares(draft)
        if one.spare
    )
    size = draft.size.slices
    if not any(size < larger <= size + stayed for larger in sizes.usable_by(draft, run)):
        return False
    worked = max(wait, _TIMES_ITS_START * _seconds_to_start(status))
    return draft.deadlines.passed(deadlines.GROWTH, status.accounting.since, worked)


def _recent_growths(status: RunStatus, now: float) -> int:
    pairs = pairwise(status.history or ())
    return sum(new.slices > old.slices and now - new.start < _REMEMBERED_SECONDS for old, new in pairs)


def _seconds_to_start(status: RunStatus) -> int:
    if not (status.time and status.accounting):
        return 0
    time, before = status.time, status.accounting.before
    return time.starting + time.compiling - before.starting - before.compiling
