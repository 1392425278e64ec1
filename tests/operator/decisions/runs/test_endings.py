"""What a run's status says of programs that end late, or not at all."""

from dataclasses import replace

import pytest

from tests.operator.simulation.records import one_odd, report_records, stepping, still, training
from tpusystem.model.records import ProcessState
from tpusystem.model.reports import Attempt, Evidence, Fault, Notice, NoticeReason, Reason

KILLED = Notice(NoticeReason.CUT_SHORT, "was killed in evaluate, train.py:9, so it may not have saved")


def attempt_of(processes, **fields):
    return Attempt(processes.program.uid, processes.program.attempt, **fields)


def kill_when_stopped(world):
    for processes in world.programs():

        def stop(*_, processes=processes):
            processes.end(attempt=attempt_of(processes, notices=(KILLED,)))

        processes.stop = stop
    return world


@pytest.mark.parametrize("timeout", ["hangTimeoutSeconds", "stallTimeoutSeconds"])
def test_a_program_that_has_returned_is_never_run_again(timeout):
    world = training(maxRestarts=5, **{timeout: 60})
    for processes in world.programs():
        processes.update_report(
            attempt=attempt_of(processes, returned=True, quiet=timeout.startswith("stall"))
        )

    status = report_records(world, [still(30, overdue=True)] * 4).after(5).runs["train"].status

    assert (status.phase, status.attempt) == ("Failed", 1)
    assert world.status().last_failure is None


def test_threads_that_were_ended_on_all_hosts_spend_no_restart_and_blame_nobody():
    world = training(maxRestarts=5)
    for processes in world.programs():
        processes.end(
            fault=Fault(Reason.NEVER_EXITED, Evidence.OWN, "ended the thread 'upload'", exit_code=1)
        )

    status = world.after(5).runs["train"].status

    assert (status.phase, status.reason, status.attempt, status.failure.worker) == (
        "Failed",
        "NeverExited",
        1,
        None,
    )


def test_a_cancel_says_that_the_program_was_killed():
    status = kill_when_stopped(training()).cancel("train").settle().runs["train"].status

    assert status.phase == "Cancelled" and "may not have saved" in status.message
    assert "was killed in evaluate, train.py:9" in status.warning


def test_a_kill_on_giving_way_is_the_first_cause_of_what_follows():
    world = kill_when_stopped(training(preemptible=True)).submit("urgent", priority=1).settle()
    world.exit_programs().settle().exit_programs(1).after(5)

    status = world.runs["train"].status

    assert status.phase == "Failed" and "first cause was Yielded" in status.message
    assert "may not have saved" in status.message


def test_the_peers_of_a_failed_program_are_killed_without_a_warning():
    world = kill_when_stopped(training())
    world.agent(2).running.exit(1)

    assert world.after(5).runs["train"].status.warning is None


def test_a_program_that_is_killed_with_its_pod_is_said_to_be():
    world = training(gracePeriodSeconds=600)
    agent, pod = world.agent(1), world.raw("pods", world.workers()[1].pod)
    agent.running.stop = lambda *_: None
    agent.worker.update_report(terminating=True)
    world.exchange()
    world.api.change("pods", pod, status={"phase": "Failed"})
    world.sync()

    assert "killed with it, so it may not have saved" in world.operate().after(2).runs["train"].status.warning


def test_a_host_that_goes_on_alone_is_named_once_and_left_to_finish():
    left = stepping(30, state=ProcessState.LEAVING)
    world = report_records(training(), one_odd(still(30, "export, train.py:40"), left))
    assert world.after(100).runs["train"].status.warning is None

    status = world.after(400).runs["train"].status

    assert (status.phase, status.diagnosis, len(status.warning.splitlines())) == ("Running", None, 1)
    assert status.warning.startswith("Worker 2 ") and "in export, train.py:40" in status.warning


def test_two_different_errors_are_not_called_the_same():
    world = training()
    fault = Fault(Reason.PROGRAM_FAILED, Evidence.OWN, "exited with code 1: ValueError: no", exit_code=1)
    world.agent(0).running.end(fault=fault)
    world.agent(1).running.end(fault=replace(fault, message="exited with code 1: KeyError: 'a'"))

    assert world.after(5).runs["train"].status.message.endswith("Worker 1 failed too, in another way.")
