import pytest

from tests.client.api_server import ApiServer
from tpusystem.client.errors import Conflict, NotFound, WaitTimeout
from tpusystem.model import labels

STUCK = {"reason": "HostStuck", "message": "Worker 2 is stuck.", "culprits": [{"slice": 0, "worker": 2}]}
FAILURE = {
    "reason": "HostLeft",
    "message": "It left.",
    "attempt": 1,
    "slice": 0,
    "worker": 1,
    "output": "bye",
}


@pytest.fixture
def api():
    api = ApiServer()
    api.system(run="train")
    api.run()
    api.surveys["demo"] = {"run": "train", "message": STUCK["message"], "diagnosis": STUCK, "hosts": 4}
    return api


@pytest.mark.parametrize("name", ["train", "demo"])
def test_a_running_run_is_explained_by_its_workers(api, name):
    api.run(warning="A thread died.\nAnother did.")
    api.surveys["demo"]["warning"] = "One agent is old."

    answer = api.client.why(name)

    assert (answer.system, answer.run, answer.reason, answer.surveyed) == ("demo", "train", "HostStuck", True)
    assert [culprit.worker for culprit in answer.culprits] == [2]
    assert answer.warnings == ("One agent is old.", "A thread died.", "Another did.")
    assert api.client.top(name).hosts == 4


def test_an_earlier_answer_is_not_taken_and_a_silent_operator_is_named(api):
    api.system(run="train", survey={"request": "earlier", "run": "train", "message": "All is well."})
    api.surveys.clear()

    with pytest.raises(WaitTimeout, match="older than this client never answers"):
        api.client.why("train", timeout=0.02)


def test_the_answer_to_a_later_request_serves(api):
    metadata = api.objects["tpusystems"]["demo"]["metadata"]
    api.when_asked = lambda: metadata.update(annotations={labels.SURVEY_REQUEST: "later"})

    assert api.client.top("demo").request == "later"


@pytest.mark.parametrize(
    ("status", "reason", "culprits"),
    [
        ({"phase": "Queued", "reason": "Behind", "attempt": 0}, "Behind", []),
        ({"phase": "Queued", "reason": "SystemNotReady", "failure": FAILURE}, "SystemNotReady", []),
        ({"phase": "Running", "reason": "Stopping", "failure": FAILURE}, "HostLeft", [1]),
        ({"phase": "Failed", "reason": "HostLeft", "failure": FAILURE}, "HostLeft", [1]),
        ({"phase": "Succeeded", "attempt": 2, "failure": FAILURE}, "Succeeded", []),
        ({"phase": "Cancelled", "failure": FAILURE, "diagnosis": STUCK}, "Cancelled", []),
    ],
)
def test_any_other_run_is_explained_by_its_status_alone(api, status, reason, culprits):
    api.run(**status)

    answer = api.client.why("train")

    assert (answer.phase, answer.reason) == (status["phase"], reason)
    assert [culprit.worker for culprit in answer.culprits] == culprits
    assert answer.output == ("bye" if culprits else None)
    assert not api.asked


def test_another_runs_survey_is_not_presented_as_this_ones(api):
    api.surveys["demo"]["run"] = "next"
    api.when_asked = lambda: api.run(phase="Succeeded")

    answer = api.client.why("train")
    assert (answer.run, answer.reason, answer.culprits, answer.surveyed) == ("train", "Succeeded", (), False)

    api.run()
    with pytest.raises(Conflict, match=r"not on the workers.*Succeeded"):
        api.client.top("train")


def test_a_run_that_waits_to_start_its_program_is_not_called_well(api):
    api.run(reason="Starting", message="It is waiting for its code.")
    api.surveys["demo"] = {"run": "train", "message": "All is well."}

    assert api.client.why("demo").message == "It is waiting for its code."


def test_a_run_whose_system_is_gone_is_explained_by_its_status(api):
    api.objects["tpusystems"].clear()

    assert api.client.why("train").message == "It is Running."


@pytest.mark.parametrize(("phase", "reason"), [("Shutdown", "Idle"), ("Pending", "Unschedulable")])
def test_a_system_that_is_not_up_says_why(api, phase, reason):
    api.system(phase=phase, reason=reason)

    answer = api.client.why("demo")

    assert (answer.run, answer.phase, answer.reason, api.asked) == (None, phase, reason, [])


def test_top_needs_workers_and_both_need_a_known_name(api):
    api.system(phase="Shutdown")

    with pytest.raises(Conflict, match="has no workers"):
        api.client.top("demo")
    with pytest.raises(NotFound, match="no TPURun or TPUSystem dmeo"):
        api.client.why("dmeo")
