from tests.operator.simulation.world import ready


def reporting(world, worker=0, **numbers):
    world.agent(worker).worker.update_report(numbers=numbers)
    return world.settle().runs["train"].status.reported


def test_a_new_name_is_written_at_once_a_new_value_after_a_pause_and_the_last_always():
    world = ready().submit("train").settle()

    assert reporting(world, loss="2.5") == {"loss": "2.5"}
    assert reporting(world, loss="1.5") == {"loss": "2.5"}
    assert world.after(10).runs["train"].status.reported == {"loss": "1.5"}

    reporting(world, loss="nan")
    assert world.exit_programs().settle().runs["train"].status.reported == {"loss": "nan"}


def test_any_worker_may_report_and_process_0_wins():
    world = ready().submit("train").settle()
    first = next(rank for rank, worker in enumerate(world.workers()) if worker.process_index == 0)

    reporting(world, first, loss="1")

    assert reporting(world, first ^ 1, loss="2", hbm="3") == {"hbm": "3", "loss": "1"}


def test_an_earlier_attempts_numbers_stay_until_they_are_replaced():
    world = ready().submit("train", maxRestarts=1).settle()
    reporting(world, loss="2", step="7")

    world.exit_programs(1).after(20)

    assert reporting(world, loss="1") == {"loss": "1", "step": "7"}
