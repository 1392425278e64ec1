import pytest

from tests.operator.simulation.records import one_odd, report_records, stepping, still, training, waiting
from tests.operator.simulation.world import ready
from tpusystem.model import labels
from tpusystem.model.records import ProcessState, Record


def ask(world):
    survey = world.annotate(labels.SURVEY_REQUEST, "now").settle().status().survey
    assert survey.request == "now"
    return survey


def test_a_hang_is_explained_before_it_would_raise_an_alarm():
    world = report_records(training(), one_odd(still(4, seconds=5), waiting(5, seconds=5)))

    survey = ask(world)

    assert (survey.run, survey.diagnosis.reason, survey.workers[0].worker) == ("train", "HostStuck", 2)
    assert world.runs["train"].status.diagnosis is None


def test_hosts_that_are_all_blocked_get_the_answer_that_status_has():
    world = report_records(training(), [still()] * 4)

    assert ask(world).diagnosis.reason == world.runs["train"].status.diagnosis.reason == "AllWaiting"


@pytest.mark.parametrize(
    ("records", "answer"),
    [
        ([stepping()] * 4, "All is well. Every worker has made 100 launches, and a step of train_step takes"),
        (one_odd(stepping(4, compiling=True), waiting()), "Nothing is wrong so far. Compiling: worker 2"),
        (one_odd(stepping(4), waiting()), "Working alone while the others wait: worker 2"),
        ([still(seconds=10)] * 4, "no worker holds up the others. Workers 0-3: in next_batch, train.py:17."),
        ([waiting(seconds=10)] * 4, "Workers 0-3: waiting for a launch to finish"),
        (one_odd(still(0), stepping(0)), "where nothing has been launched for 70 s. Worker 2 (node"),
        ([Record()] * 4, "has not used JAX"),
        ([Record(ProcessState.UNRECORDED)] * 4, "The flight recorder is off"),
    ],
)
def test_a_run_that_nobody_holds_up(records, answer):
    survey = ask(report_records(training(), records))

    assert answer in survey.message
    assert survey.diagnosis is None


def test_what_cannot_be_read_is_absent():
    survey = ask(ready())

    readings = survey.workers[0].readings
    assert (survey.message, survey.hosts) == ("No run is on the workers.", 4)
    assert (readings.cpu_cores, readings.launches, readings.hbm_bytes) == (1, None, None)


def test_a_worker_that_does_not_answer_holds_the_answer_up_for_ten_seconds():
    world = training()
    world.agent(1).reachable = False
    assert world.annotate(labels.SURVEY_REQUEST, "now").after(9).status().survey is None

    survey = world.after(2).status().survey

    assert survey.warning == f"Worker 1 (node {world.workers()[1].node}) did not answer."
    assert [row.worker for row in survey.workers if not row.answered] == [1]


def test_a_system_that_is_stopping_its_run_answers_too():
    world = training(gracePeriodSeconds=600)
    for processes in world.programs():
        processes.stop = lambda *_: None

    survey = ask(world.cancel("train").settle())

    assert (survey.run, survey.hosts) == ("train", 4)
