"""What status and the counters say of the chips' time. Each system here has 8 chips."""

import pytest

from tests.operator.simulation.world import team
from tpusystem.model.reports import Evidence, Fault, Reason

WRONG_ANSWER = Fault(Reason.CHECK_FAILED, Evidence.OWN, "gave 5", check="Arithmetic")


def totals(world):
    time = world.status("a").chip_time
    periods = [*time.periods, time.latest_period(world.now)]
    return [sum(getattr(one, kind) for one in periods) for kind in ("running", "recovering", "idle")]


def counted(world):
    world.operator.lease.has_led = True
    families = world.operator.reconciler.metrics.registry.collect()
    samples = (one for family in families for one in family.samples)
    return {
        (one.labels["owner"], one.labels["kind"]): one.value
        for one in samples
        if one.name == "tpusystem_chip_seconds_total" and one.value
    }


def test_every_second_of_a_held_chip_is_counted_once():
    world = team("a").after(100).submit("train", "a", owner="x").after(200).exit_programs().after(40)

    world.apply("a", state="Shutdown").after(1000)

    assert totals(world) == [8 * 200, 0, 8 * 140]
    assert counted(world) == {("x", "running"): 8 * 200, ("", "idle"): 8 * 140}
    [record] = world.runs["train"].status.history
    assert (record.chips, record.end - record.start, record.simulated) == (8, 200, True)


def test_recovery_is_lost_time():
    world = team("a", recovery={"maxAttempts": 50})
    world.faults["pool-a-1"] = WRONG_ANSWER

    world.apply("a", initializeToken="again").after(100)

    assert totals(world) == [0, pytest.approx(8 * 100, rel=0.25), pytest.approx(0, abs=8 * 20)]
    assert counted(world)["", "lost"] == pytest.approx(8 * 100, rel=0.25)


def test_a_run_that_ended_while_the_operator_was_away_has_lost_the_rest():
    world = team("a").submit("train", "a").after(100).exit_programs().away(500).settle()

    [record] = world.runs["train"].status.history
    assert (record.end - record.start, record.lost_seconds) == (600, 500)


def test_the_account_stays_small_and_whole_and_is_finest_near_the_present():
    world = team("a", checks={"intervalSeconds": 0})
    started = world.now
    for number in range(40):
        world.submit(f"run-{number}", "a", ttlSecondsAfterFinished=0).settle().step(7200)
        world.exit_programs().settle().step(3600)

    periods = world.status("a").chip_time.periods
    assert (len(periods), periods[0].start) == (32, started)
    assert totals(world) == [8 * 40 * 7200, 0, 8 * 40 * 3600]
    assert periods[-1].end - periods[-1].start <= 7200 < periods[0].end - periods[0].start


def test_a_system_at_rest_writes_nothing():
    world = team("a").submit("train", "a").settle().exit_programs().after(10)

    assert world.writes == world.after(7200).writes
