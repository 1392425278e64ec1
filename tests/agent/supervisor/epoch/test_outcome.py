import pytest

from tpusystem_agent.failures.diagnosis import Ending
from tpusystem_agent.failures.exit_note import Note
from tpusystem_agent.ipc.events import ENDED
from tpusystem_agent.supervisor.epoch.outcome import (
    Facts,
    FailedBehindAWrapper,
    FailedWithStatus,
    Succeeded,
    outcome_of,
)

TRAINER = Note(7, "python train.py", True, ENDED, status=3)
NEVER_JOINED = TRAINER._replace(joined=False)
RAISED = Ending(3, "ValueError", "", wait_failed=False, last_launch_is_known=True)
RETURNED = Ending(0, "", "", wait_failed=False, last_launch_is_known=True)
ALIVE = frozenset([7])

AFTER_AN_EXIT = {
    "exit 0": (Facts(0), Succeeded()),
    "an exit code": (Facts(2), FailedWithStatus(2)),
    "a signal": (Facts(-9), FailedWithStatus(-9)),
    "exit 0 after a fault": (Facts(0, has_fault=True), None),
    "a runtime that exits 0": (Facts(0, has_started=False), FailedWithStatus(0)),
    "a wrapper hides a failure": (Facts(0, hidden_failure=TRAINER), FailedBehindAWrapper(TRAINER)),
    "it hides a failed start": (Facts(0, hidden_failure=NEVER_JOINED), FailedBehindAWrapper(NEVER_JOINED)),
    "a wrapper's own exit code": (Facts(2, hidden_failure=TRAINER), FailedWithStatus(2)),
    "a host leaves a session": (Facts(0, is_session=True), FailedWithStatus(0)),
    "a session ends": (Facts(0, is_session=True, session_has_ended=True), Succeeded()),
    "it crashes as it ends": (Facts(-6, is_session=True, session_has_ended=True), Succeeded()),
}
AFTER_A_STOP = {
    "a healthy program": (Facts(None, recorded_pid=7, living=ALIVE), None),
    "a runtime": (Facts(None, has_started=False), None),
    "a session": (Facts(None, is_session=True, session_has_ended=True), None),
    "it is still failing": (Facts(None, ending=RAISED, recorded_pid=7, living=ALIVE), FailedWithStatus(3)),
    "it has returned": (Facts(None, ending=RETURNED, recorded_pid=7, living=ALIVE), None),
    "the script has gone on": (Facts(None, ending=RAISED, recorded_pid=7, living=frozenset([6])), None),
    "its trainer has died": (Facts(None, hidden_failure=TRAINER), FailedBehindAWrapper(TRAINER)),
    "its trainer still lives": (Facts(None, hidden_failure=TRAINER, living=ALIVE), None),
    "something else has died": (Facts(None, hidden_failure=NEVER_JOINED), None),
}


@pytest.mark.parametrize(("facts", "expected"), AFTER_AN_EXIT.values(), ids=AFTER_AN_EXIT)
def test_an_exit_succeeds_only_if_nothing_failed(facts, expected):
    assert outcome_of(facts) == expected


@pytest.mark.parametrize(("facts", "expected"), AFTER_A_STOP.values(), ids=AFTER_A_STOP)
def test_a_stop_is_a_failure_only_if_the_program_was_failing_before_it(facts, expected):
    assert outcome_of(facts) == expected
