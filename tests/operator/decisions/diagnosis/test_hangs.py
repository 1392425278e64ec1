from dataclasses import replace

import pytest

from tests.operator.decisions.diagnosis.test_postmortem import ABORTED, LOST
from tests.operator.decisions.runs.test_sessions import SESSION
from tests.operator.simulation.records import (
    STEP,
    one_odd,
    report_records,
    stepping,
    still,
    then_launched,
    training,
    waiting,
)
from tpusystem.model.records import ProcessState, Record
from tpusystem.model.reports import Attempt

STUCK = one_odd(still(4), waiting(5))


def run(world):
    return world.runs["train"].status


def events(world):
    reasons = (event.reason.value for event in world.events)
    return [reason for reason in reasons if reason in ("HostStuck", "DiagnosisWithdrawn")]


def counted_nodes(world):
    return [entry.node for entry in world.status().recovery.node_failures or ()]


def test_a_hang_is_diagnosed_and_taken_back_and_stops_nothing():
    world = report_records(training(), STUCK).after(600)
    node, diagnosis = world.workers()[2].node, run(world).diagnosis

    assert (diagnosis.reason, [(one.worker, one.node) for one in diagnosis.culprits]) == (
        "HostStuck",
        [(2, node)],
    )
    assert diagnosis.message == (
        f"Worker 2 (node {node}) has not made launch 5 (train_step); the other 3 have waited for it "
        "for 70 s. It is in next_batch, train.py:17."
    )

    report_records(world, [stepping(9)] * 4)

    assert (run(world).phase, run(world).attempt, run(world).diagnosis) == ("Running", 1, None)
    assert events(world) == ["HostStuck", "DiagnosisWithdrawn"]


@pytest.mark.parametrize(("launches", "seconds"), [(30, 70), (0, 300)])
def test_hosts_that_are_all_blocked_are_diagnosed_unasked_and_the_time_is_lost(launches, seconds):
    world = report_records(training().after(400), [still(launches, seconds=seconds)] * 4)

    diagnosis = run(world).diagnosis
    assert (diagnosis.reason, diagnosis.place, diagnosis.culprits) == (
        "AllWaiting",
        "next_batch, train.py:17",
        (),
    )
    assert diagnosis.message == (
        f"No worker has launched or compiled anything for {seconds} s. "
        "Workers 0-3: in next_batch, train.py:17."
    )
    assert (run(world).phase, run(world).time.lost) == ("Running", seconds)
    assert run(report_records(world, [stepping(40)] * 4)).diagnosis is None


def test_a_launch_that_one_host_has_got_through_alone_is_not_blamed_for_a_pause():
    logged = then_launched(still(4), replace(STEP, name="norm", signature="norm"))

    diagnosis = run(report_records(training(), one_odd(logged, still(4)))).diagnosis

    assert (diagnosis.reason, diagnosis.culprits) == ("AllWaiting", ())


def test_a_session_may_rest_between_its_cells():
    world = report_records(training(**SESSION), [still(4, seconds=900)] * 4)

    assert (run(world).phase, run(world).diagnosis) == ("Running", None)


def test_a_diagnosis_outlives_the_operator():
    world = report_records(training(), STUCK)
    before = run(world).diagnosis

    world.away(20).settle()

    assert (run(world).diagnosis.culprits, run(world).diagnosis.since) == (before.culprits, before.since)
    assert events(world) == ["HostStuck"]


@pytest.mark.parametrize(
    "records",
    [
        pytest.param(one_odd(still(4, seconds=50), waiting(5, seconds=50)), id="under a minute"),
        pytest.param(one_odd(stepping(4, compiling=True), waiting(5, overdue=True)), id="a long compile"),
        pytest.param([stepping(4), *[waiting(5, overdue=True)] * 3], id="process 0 evaluates alone"),
        pytest.param([still(4, seconds=50)] * 4, id="a short pause on all hosts"),
        pytest.param([still(0, seconds=200)] * 4, id="a download before the first launch"),
        pytest.param(one_odd(still(4, is_busy=True), still(4)), id="one computes on the host"),
        pytest.param(one_odd(still(4), still(4, state=ProcessState.LEAVING)), id="one exports at the end"),
        pytest.param([stepping(10), stepping(40), stepping(25), stepping(41)], id="many launches apart"),
        pytest.param([Record(quiet_seconds=900, suspicious=True, overdue=True)] * 4, id="no JAX"),
        pytest.param(
            one_odd(Record(ProcessState.UNRECORDED, overdue=True), waiting(5, overdue=True)),
            id="one recorder is off",
        ),
    ],
)
def test_no_false_alarm(records):
    world = report_records(training(hangTimeoutSeconds=65), records).after(300)

    assert (run(world).phase, run(world).attempt, run(world).diagnosis) == ("Running", 1, None)
    assert not [event for event in world.events if event.warning]


def test_the_record_of_a_worker_out_of_touch_convicts_nobody():
    world = training(hangTimeoutSeconds=60)
    world.agent(2).running.update_report(record=still(4, overdue=True))
    world.settle().agent(2).reachable = False
    world.after(50)

    for worker in (0, 1, 3):
        world.agent(worker).running.update_report(record=waiting(5, overdue=True))

    assert (run(world.settle()).attempt, run(world).diagnosis, run(world).failure) == (1, None, None)


def test_the_hang_timeout_makes_an_interruption_that_counts_against_the_node():
    world = training(hangTimeoutSeconds=70)
    node = world.workers()[2].node

    status = run(report_records(world, STUCK, overdue=True).after(5))

    failure = status.failure
    assert (failure.reason, failure.worker, failure.launch) == ("HostStuck", 2, 5)
    assert failure.place == "next_batch, train.py:17"
    assert [group.workers for group in failure.stacks] == ["0-1,3", "2"]
    assert (status.attempt, status.interruptions, status.restarts, status.diagnosis) == (2, 1, 0, None)
    assert counted_nodes(world) == [node]


def abort_the_odd_one_when_stopped(world, fault):
    """JAX aborts it once the coordinator has stopped, which can be before it has obeyed its own order."""
    odd = world.agent(2).running

    async def stack():
        odd.end(fault=fault, record=still(4, state=ProcessState.GONE))
        return ""

    odd.stack = stack
    return world


@pytest.mark.parametrize("fault", [LOST, ABORTED], ids=["lost", "aborted"])
def test_a_hung_worker_that_our_stop_brings_down_is_still_started_again(fault):
    world = abort_the_odd_one_when_stopped(training(hangTimeoutSeconds=70), fault)
    node, records = world.workers()[2].node, one_odd(still(4, holds_gil=True), waiting(5))

    status = run(report_records(world, records, overdue=True).after(5))

    assert (status.phase, status.interruptions, counted_nodes(world)) == ("Running", 1, [node])
    assert "train.py:17, in native code that holds Python's GIL" in status.failure.message


def test_a_node_that_keeps_hanging_is_left():
    world = training(pools=("a", "b"), hangTimeoutSeconds=70)
    [first] = world.pools()

    for launch in (4, 9, 14):
        assert world.pools() == [first]
        report_records(world, one_odd(still(launch), waiting(launch + 1, launch)), overdue=True).after(60)

    assert world.pools() != [first]
    assert (run(world).phase, run(world).interruptions) == ("Running", 3)


def test_a_hang_that_returns_at_the_same_place_is_the_programs_own():
    world = training(hangTimeoutSeconds=70)

    for _ in range(2):
        report_records(world, STUCK, overdue=True).after(5)

    assert (run(world).phase, run(world).reason, run(world).interruptions) == ("Failed", "HostStuck", 1)
    assert "the program's own failure" in run(world).message
    assert counted_nodes(world) == []


@pytest.mark.parametrize("start", ["Fresh", "Warm"])
def test_the_checks_run_after_all_have_waited(start):
    world = training(hangTimeoutSeconds=70, start=start)
    hung_epoch = world.status().epoch

    status = run(report_records(world, [waiting(5)] * 4, overdue=True).after(5))

    assert (status.failure.reason, status.failure.worker, status.attempt) == ("AllWaiting", None, 2)
    assert "Workers 0-3: waiting for a launch to finish, in main, train.py:30." in status.failure.message
    assert world.status().verified_epoch > hung_epoch
    assert counted_nodes(world) == []


def test_a_host_that_has_left_ends_the_attempt_without_a_timeout():
    records = one_odd(still(4, state=ProcessState.LEAVING, seconds=4), waiting(5, seconds=4))

    status = run(world := report_records(training(), records).after(5))

    assert (status.phase, status.reason, status.failure.worker) == ("Failed", "HostLeft", 2)
    assert "left after launch 4" in status.message
    assert (status.interruptions, counted_nodes(world)) == (0, [])


def test_a_host_that_is_merely_done_first_is_not_blamed():
    world = report_records(
        training(), one_odd(still(9, state=ProcessState.LEAVING), waiting(9, 8, seconds=5))
    )

    assert run(world.after(30).exit_programs().settle()).phase == "Succeeded"


def test_a_host_that_worked_alone_to_the_end_may_be_the_first_to_say_that_it_is_done():
    world = report_records(training(hangTimeoutSeconds=60), one_odd(stepping(4), waiting(5, overdue=True)))

    world.agent(2).running.update_report(record=stepping(5, state=ProcessState.LEAVING))
    world.after(1).exit_programs().settle()

    assert (run(world).phase, run(world).attempt) == ("Succeeded", 1)
    assert not [event for event in world.events if event.warning]


@pytest.mark.parametrize("is_aborted", [False, True])
def test_a_stall_gains_its_culprit(is_aborted):
    world = report_records(training(stallTimeoutSeconds=20), STUCK, quiet_seconds=20, suspicious=False)
    if is_aborted:
        abort_the_odd_one_when_stopped(world, LOST)

    for processes in world.programs():
        processes.update_report(attempt=Attempt(processes.program.uid, 1, quiet=True))

    status = run(world.after(5))
    assert (status.phase, status.reason, status.failure.worker) == ("Failed", "Stalled", 2)
    assert "It is in next_batch, train.py:17." in status.message
    stacks = {group.workers: group.stack for group in status.failure.stacks}
    assert stacks["2"] == ("in next_batch, train.py:17" if is_aborted else "stack of rank 2")


def test_a_worker_cannot_write_control_characters_into_a_diagnosis():
    world = report_records(
        training(), one_odd(replace(still(4), place="a\x1b[2J\nb" + "c" * 5000), waiting(5))
    )

    diagnosis = run(world).diagnosis
    assert diagnosis.message.isprintable()
    assert len(diagnosis.place) <= 253
