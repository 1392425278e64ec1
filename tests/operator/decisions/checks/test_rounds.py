from tests.operator.simulation.world import ready
from tpusystem.model import labels


def test_an_idle_system_is_checked_again_without_a_write_or_a_new_epoch():
    world = ready()
    writes = world.after(1).writes

    world.after(1900)

    assert world.agent(0).worker.report.checked_round == 3
    assert (world.writes, world.status().epoch) == (writes, 1)


def test_checks_wait_for_a_run():
    world = ready().submit("train", start="Warm").settle()

    world.annotate(labels.CHECK_REQUEST, "now").after(1900)
    assert (world.agent(0).worker.report.check_round, world.status().check_request) == (0, None)

    world.exit_programs()
    assert world.settle().status().check_request == "now"


def test_a_request_for_checks_costs_one_write_and_outlives_the_operator():
    world = ready()
    writes = world.annotate(labels.CHECK_REQUEST, "now").writes
    while world.agent(0).worker.report.check_round < 1:
        world.step()

    world.restart_operator()

    assert (world.settle().status().check_request, world.writes) == ("now", writes + 1)


def test_a_request_for_checks_is_not_answered_by_a_round_that_began_before_it():
    world = ready().annotate(labels.CHECK_REQUEST, "first")
    while world.agent(0).worker.report.check_round < 1:
        world.step()

    world.annotate(labels.CHECK_REQUEST, "second").settle()

    assert (world.status().check_request, world.agent(0).worker.report.checked_round) == ("second", 2)


def test_one_slow_reading_names_nobody_but_two_do():
    world = ready()
    world.rates["a-2"] = 1e10
    world.annotate(labels.CHECK_REQUEST, "first")
    while world.agent(2).worker.report.checked_round < 1:
        world.step()
    world.rates.clear()
    assert world.settle().status().holds("Healthy")
    assert "Straggler" not in [event.reason.value for event in world.events]

    world.rates["a-2"] = 1e10
    status = world.annotate(labels.CHECK_REQUEST, "second").settle().status()

    assert (status.condition("Healthy").reason, status.holds("Ready")) == ("Straggler", True)
    assert (status.checks[1].lowest, status.checks[1].median) == (10, 1000)
