"""Which processes count. The result must not depend on how the events fall into readings."""

import pytest

from tpusystem_agent.ipc import events
from tpusystem_agent.supervisor.monitoring.exits.ledger import Ledger, updated


def uses(pid, time, use=events.JOIN, started_at=None, ancestors=()):
    return events.UsesJax(
        use, "train.py", events.RUNNING, started_at or time - 0.5, ancestors, pid=pid, time=time
    )


def exits(pid, time, status):
    return events.Exited(status, pid=pid, time=time)


CASES = {
    "a second try": ([uses(1, 1), exits(1, 2, 3), uses(2, 4)], {2: 0}, 3),
    "a second step": ([uses(1, 1), exits(1, 2, 0), uses(2, 4)], {2: 0}, None),
    "a second try after a kill": ([uses(1, 1), uses(2, 4)], {2: 0}, 0),
    "one that failed while the other started": (
        [uses(1, 1), exits(1, 3, 3), uses(2, 4, started_at=2)],
        {1: 3, 2: 0},
        None,
    ),
    "one that failed after the other joined": ([uses(1, 1), uses(2, 4), exits(1, 5, 3)], {1: 3, 2: 0}, None),
    "a plot after a trainer": ([uses(1, 1), exits(1, 2, 3), uses(2, 4, events.IMPORT)], {1: 3, 2: 0}, None),
    "a data loader": (
        [uses(2, 1), uses(1, 2, events.OPEN_CHIPS, ancestors=(2,)), exits(1, 3, 3)],
        {2: 0},
        None,
    ),
    "an exec": ([uses(1, 1), events.Reached(events.REPLACED, "train.py", pid=1, time=2)], {}, None),
}


@pytest.mark.parametrize(("history", "statuses", "superseded"), CASES.values(), ids=CASES)
def test_process_1_ends_and_process_2_lives(history, statuses, superseded):
    for cut in range(len(history)):
        early, late = history[:cut], history[cut:]
        empty = Ledger()

        ledger = updated(empty, early, set() if any(one.pid == 1 for one in late) else {1}, set())
        ledger = updated(ledger, late, {1}, set())

        assert {note.pid: note.status for note in ledger.notes} == statuses
        assert (ledger.superseded and ledger.superseded.status) == superseded
        assert empty == Ledger()
