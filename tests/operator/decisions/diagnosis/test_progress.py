from dataclasses import replace

from tests.operator.simulation.records import one_odd, report_records, stepping, still, training, waiting
from tests.operator.simulation.world import ready
from tpusystem.model.reports import Notice, NoticeReason


def run(world):
    return world.runs["train"].status


def test_progress_is_written_at_most_twice_a_minute():
    world, seen = training(), set()

    for second in range(1, 121):
        report_records(world.step(1), [stepping(2 * second)] * 4)
        seen.add(run(world).progress.launches)

    assert len(seen) == 1 + 4
    assert (run(world).progress.program, run(world).progress.step_seconds) == ("train_step", 0.5)


def test_time_is_accounted_for_over_all_attempts():
    costs = {"starting_seconds": 10, "compiling_seconds": 30}
    world = training(hangTimeoutSeconds=70).after(240)
    report_records(world, one_odd(still(4), waiting(5)), overdue=True, **costs)
    assert run(world.after(4)).attempt == 2

    report_records(world.after(100), [stepping(**costs)] * 4).exit_programs().settle()

    time = run(world).time
    assert (time.starting, time.compiling) == (20, 60)
    assert 70 <= time.lost <= 74
    assert time.starting + time.compiling + time.running + time.unknown + time.lost == 344
    # Nothing shows where the second attempt went on from.
    assert (time.running, time.unknown) == (130, 64)


def test_a_hang_counts_as_lost_while_it_lasts_and_after_it_is_over():
    world = report_records(training().after(100), one_odd(still(4), waiting(5)))
    assert run(world).time.lost == 70

    report_records(world.after(20), [stepping()] * 4).after(100).exit_programs().settle()

    assert (run(world).time.lost, run(world).time.running) == (90, 130)


def test_the_wait_for_the_system_is_queued_time():
    world = ready().submit("first").submit("train").after(100).exit_programs().settle()

    assert 90 <= run(world).time.queued <= 100


def test_a_thread_that_dies_on_many_hosts_is_one_warning():
    world = training()
    notices = (Notice(NoticeReason.THREAD_DIED, "had an uncaught exception in the thread saver: OSError"),)

    for worker in (2, 0, 3):
        attempt = replace(world.agent(worker).worker.report.attempt, notices=notices)
        world.agent(worker).running.update_report(attempt=attempt)
        world.settle()

    [line] = run(world).warning.splitlines()
    assert line.startswith("Worker 2 ")
    assert [event.message for event in world.events if event.reason.value == "ThreadDied"] == [line]
