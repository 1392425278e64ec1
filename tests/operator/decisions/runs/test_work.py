"""Each first attempt trains for 100 s at a step a second, and then fails."""

import pytest

from tests.operator.simulation.records import report_records, stepping, training, waiting
from tests.operator.simulation.world import World, ready
from tpusystem.api.usage_record import UsageRecord
from tpusystem.client.diagnostics.usage import add_up
from tpusystem.model.reports import Evidence, Fault, Reason
from tpusystem.model.training import UNKNOWN_STEP, SavedCheckpoint, StepMark, Training

ORBAX = {"can_save": True}


def saved(step, worked=None, **more):
    worked = step if worked is None else worked
    return ORBAX | {"checkpoint": SavedCheckpoint(step, worked, int(worked), 1_000_000 + worked, **more)}


def steps(first, last, began=0):
    return {"first_report": StepMark(first, first - began), "last_report": StepMark(last, last - began)}


def attempt(world, seconds, code, **seen):
    """As with Orbax, one worker alone sees the saves."""
    for worker in range(2):
        world.agent(worker).running.update_report(record=stepping(1000))
    if seen:
        world.agent(1).running.update_report(training=Training(worked=seconds, **seen))
    world.after(seconds)
    if code is not None:
        world.exit_programs(code).settle()
    for _ in range(20 if code else 0):
        if not world.programs():
            world.step(1).settle()
    return world.runs["train"].status


def started(**spec):
    return ready("2x4").submit("train", maxRestarts=5, **spec).settle()


@pytest.mark.parametrize(
    ("first", "second", "repeated"),
    [
        (saved(60), ORBAX | {"restored": (60,)}, 40),
        (saved(99, in_memory=True), ORBAX | {"restored": (99,)}, 1),
        (saved(99, in_memory=True), ORBAX | {"restored": (20,)}, 80),
        (saved(60), ORBAX | {"restored": (90,)}, 10),
        (saved(UNKNOWN_STEP, 60), ORBAX | {"restored": (UNKNOWN_STEP,)}, 40),
        (saved(1060, 60) | {"restored": (1000,)}, ORBAX | {"restored": (1030,)}, 70),
        (saved(60) | {"restored": (5000,)}, ORBAX | {"restored": (60, 5000)}, 40),
        (steps(1, 95), steps(61, 200, began=60), 40),
        (steps(10, 90), steps(100, 200, began=95), 5),
        (steps(1, 95) | saved(60), steps(1, 200) | ORBAX | {"restored": (60,)}, 100),
    ],
    ids=[
        "from the last checkpoint",
        "from memory",
        "from an older one in storage",
        "from one whose save nobody reported",
        "from a folder that names no step",
        "in a run that itself began from a checkpoint",
        "beside pretrained weights",
        "by the steps alone",
        "by steps that are reported now and then",
        "restored, and yet the steps start over",
    ],
)
def test_what_lies_between_the_restored_state_and_the_failure_is_repeated(first, second, repeated):
    world = started()
    attempt(world, 100, 1, **first)

    status = attempt(world, 200, 0, **second)

    assert (status.time.repeated, status.time.running, status.time.unknown) == (repeated, 300 - repeated, 0)
    assert [record.repeated_seconds for record in status.history] == [None, repeated]
    assert ("started from nothing" in (status.warning or "")) == (repeated == 100)


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        (ORBAX, ORBAX, "No checkpoint was seen"),
        (ORBAX | {"restored": (5000,)}, ORBAX | {"restored": (5000,)}, "No checkpoint was seen"),
        (saved(60), ORBAX, "It restored none of the run's checkpoints"),
        (steps(1, 100), steps(1, 200), "No checkpoint was seen"),
        (saved(0), ORBAX | {"restored": (0,)}, "Its last checkpoint is of its start"),
    ],
    ids=["killed before its first save", "a fine-tune", "it never restores", "without Orbax", "only step 0"],
)
def test_a_run_that_starts_from_nothing_is_told_what_that_costs(first, second, cause):
    world = started()
    attempt(world, 100, 1, **first)

    status = attempt(world, 200, None, **second)

    assert status.time.repeated == 100
    assert f"Attempt 2 started from nothing, and repeats 100 s of training (0.2 chip-hours). {cause}." in (
        status.warning
    )


def test_where_nothing_shows_where_it_went_on_from_the_time_is_unknown():
    world = started()
    attempt(world, 100, 1)

    status = attempt(world, 300, 0)

    assert (status.time.running, status.time.unknown, status.time.repeated) == (300, 100, 0)
    assert (status.time.checkpointing, status.checkpoint, status.warning) == (None, None, None)


def test_a_run_that_keeps_falling_back_is_useful_only_as_far_as_it_has_come():
    world = started()
    attempt(world, 100, 1, **saved(20))
    attempt(world, 50, 2, **ORBAX, restored=(20,))

    status = attempt(world, 100, 0, **ORBAX, restored=(20,))

    assert (status.time.running, status.time.repeated) == (120, 130)


def test_a_checkpoint_outlasts_the_only_worker_that_saw_it_and_the_operator():
    world = started()
    attempt(world, 100, None, **saved(60))
    world.kill_agent(world.agent(1).pod_uid)
    world.restart_operator().after(60)
    assert world.runs["train"].status.attempt == 2

    status = attempt(world, 200, 0, **ORBAX, restored=(60,))

    assert (status.checkpoint.step, status.checkpoint.attempt) == (60, 1)
    assert 40 <= status.time.repeated <= 100 and not status.warning


def test_a_checkpoint_in_storage_shows_at_once_and_those_in_memory_cost_no_writes():
    world = started()
    attempt(world, 40, None, **saved(10))
    assert attempt(world, 6, None, **saved(45)).checkpoint.step == 45
    writes = world.writes

    for step in range(46, 50):
        attempt(world, 1, None, **saved(step, in_memory=True))

    assert world.writes == writes
    assert attempt(world, 30, None, **saved(70, in_memory=True)).checkpoint.in_memory


def test_beside_a_checkpoint_in_memory_status_keeps_the_last_in_storage_over_a_restart():
    world = started()
    attempt(world, 100, 1, **saved(90, in_memory=True), stored=saved(20)["checkpoint"])

    status = attempt(world, 100, 1, **saved(150, 60, in_memory=True), restored=(90,))

    assert (status.checkpoint.step, status.checkpoint.in_storage.step) == (150, 20)


def test_by_reported_steps_a_run_starts_from_nothing_even_if_its_first_steps_were_not_sampled():
    world = started()
    attempt(world, 100, 1, first_report=StepMark(1, 1), last_report=StepMark(100, 100))

    status = attempt(world, 200, None, first_report=StepMark(3, 2), last_report=StepMark(200, 199))

    assert "Attempt 2 started from nothing" in status.warning


@pytest.mark.parametrize("loses_its_record", [False, True])
def test_neither_compiling_nor_the_wait_for_a_dead_host_is_training(loses_its_record):
    records = [stepping(), *[waiting(seconds=40)] * 3]
    world = report_records(training().after(140), records, compiling_seconds=30)

    if loses_its_record:
        world.api.store("pods", world.raw("pods", world.agent(0).pod_name), deleted=True)
    else:
        world.agent(0).running.end(fault=Fault(Reason.RUNTIME_CRASHED, Evidence.OWN, "was killed"))
    for _ in range(30):
        world.settle().step(1)

    time = world.runs["train"].status.accounting.before
    assert time.compiling == 30 and 70 <= time.running <= 72 and time.lost >= 40


def test_status_usage_and_the_metrics_count_each_kind_apart():
    world = started(owner="user-a")
    attempt(world, 110, 1, **saved(60), blocked_seconds=10)
    status = attempt(world, 200, 0, **ORBAX, restored=(60,), blocked_seconds=5)

    report = add_up(UsageRecord(), [world.runs["train"]], [world.systems["demo"]], "owner", None, world.now)
    row = next(row for row in report.rows if row.name == "user-a")
    world.operator.lease.has_led = True
    sample = world.operator.reconciler.metrics.registry.get_sample_value
    for kind, seconds in {"running": 255, "checkpointing": 15, "repeated": 40}.items():
        labels = {"namespace": "default", "system": "demo", "owner": "user-a", "kind": kind}
        assert (
            getattr(status.time, kind)
            == sample("tpusystem_finished_run_seconds_total", {"kind": kind})
            == seconds
        )
        assert getattr(row, kind) * 3600 == pytest.approx(8 * seconds, abs=8)
        assert sample("tpusystem_chip_seconds_total", labels) == pytest.approx(8 * seconds, abs=8)


@pytest.mark.parametrize(
    ("labels", "seen", "is_warned"),
    [
        ({"cloud.google.com/gke-spot": "true"}, {}, True),
        ({"cloud.google.com/gke-spot": "true"}, saved(100), True),
        ({"cloud.google.com/gke-spot": "true"}, saved(1000), False),
        ({}, {}, False),
    ],
)
def test_a_run_on_spot_nodes_is_told_what_a_preemption_would_cost(labels, seen, is_warned):
    world = World()
    world.add_pool("a", topology="2x4", labels=labels)
    world.apply(topology="2x4").settle().submit("train").settle()

    warning = attempt(world, 2000, None, **seen).warning or ""

    assert warning.count("on Spot nodes, and no checkpoint has been seen for 30 minutes") == is_warned
