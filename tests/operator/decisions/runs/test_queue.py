import pytest

from tests.operator.simulation.world import World, ready
from tpusystem.model import labels
from tpusystem.model.reports import Attempt, Evidence, Fault, Reason

WRONG_ANSWER = Fault(Reason.CHECK_FAILED, Evidence.OWN, "gave 5", check="Arithmetic")


def refusing_status_of(world, name, code=500):
    return world.refuse("STATUS", "tpuruns", lambda run: run["metadata"]["name"] == name, code, "too large")


def test_a_warm_run_stays_queued_and_says_why_while_an_agent_is_silent():
    world = ready("2x2")
    world.agent(0).reachable = False

    status = world.after(30).submit("train", start="Warm").after(7200).runs["train"].status
    assert (status.phase, status.attempt) == ("Queued", 0)
    assert "waiting to hear from its agent on a-0" in status.message

    world.agent(0).reachable = True
    assert world.settle().runs["train"].status.phase == "Running"


def test_a_run_whose_agent_fell_silent_just_before_it_is_not_left_running_with_no_process():
    world = ready("2x2")
    world.agent(0).reachable = False

    status = world.submit("train", start="Warm").after(30).runs["train"].status
    assert (status.reason, world.programs()) == ("Starting", [])

    status = world.after(420).runs["train"].status
    assert (status.attempt, status.interruptions, len(world.programs())) == (2, 1, 1)


def test_a_slow_start_says_what_it_waits_for():
    world = ready("2x4").submit("train").settle()
    uid, worker = world.runs["train"].metadata.uid, world.agent(1).worker

    worker.update_report(attempt=Attempt(uid, 1, waiting_for="its code (176 chunks)"))
    assert world.settle().runs["train"].status.message == "Attempt 1 is waiting for its code (176 chunks)."

    worker.update_report(attempt=Attempt(uid, 1))
    assert world.settle().runs["train"].status.reason == "Running"


def test_every_run_on_a_system_that_is_shut_down_is_told_of_init():
    world = ready(state="Initialized").apply(state="Shutdown").submit("first").submit("second").settle()

    assert all("kubectl tpu init demo" in run.status.message for run in world.runs.values())


@pytest.mark.parametrize("code", [403, 413, 500])
def test_a_run_whose_status_is_refused_holds_up_no_other_and_no_shutdown(code):
    world = ready()
    end = refusing_status_of(world, "refused", code)

    world.submit("refused").submit("next").after(100)
    assert (world.runs["next"].status.phase, len(world.starts)) == ("Running", 4)
    assert [event.reason.value for event in world.events].count("StatusRefused") == 1
    assert world.exit_programs().apply(state="Shutdown").settle().pods() == {}

    end()
    assert world.apply(state="Initialized").after(31).runs["refused"].status.phase == "Running"


@pytest.mark.parametrize(("code", "phase"), [(0, "Succeeded"), (3, "Failed")])
def test_a_result_that_is_refused_is_kept_through_a_restart_until_it_is_taken(code, phase):
    world = ready("2x4").submit("train").submit("next").settle()
    end = refusing_status_of(world, "train")

    world.exit_programs(code).after(1).away(10).after(100)
    assert world.runs["next"].status.phase == "Running"

    end()
    status = world.after(31).runs["train"].status
    assert (status.phase, status.exit_code, status.attempt, len(world.starts)) == (phase, code, 1, 4)
    assert world.status().unwritten_results is None


def test_a_system_whose_own_status_is_refused_still_shuts_down_and_is_promised_no_pool():
    world = ready()
    world.refuse("STATUS", "tpusystems", lambda system: system["metadata"]["name"] != "valid", 500)

    world.add_pool("b").apply("huge").apply("valid").apply(state="Shutdown").settle()

    assert (world.pods(), world.pools("valid")) == ({}, ["b"])


@pytest.mark.parametrize("due", ["requested", "overdue"])
def test_a_check_goes_before_the_next_fresh_run(due):
    world = ready(recovery={"maxAttempts": 1}).submit("one").submit("two").settle()
    world.faults["a-1"] = WRONG_ANSWER
    world.annotate(labels.CHECK_REQUEST, "now") if due == "requested" else world.after(601)

    world.exit_programs().after(1)

    assert (world.status().last_failure.reason, world.runs["two"].status.attempt) == ("CheckFailed", 0)


def test_fresh_runs_follow_each_other_directly_while_no_check_is_due():
    world = ready().submit("one").submit("two").settle()
    epoch = world.status().epoch

    world.after(100).exit_programs().settle()

    assert (world.status().epoch, world.status().active_run.name) == (epoch + 1, "two")


def test_checks_that_are_always_due_do_not_starve_a_run():
    world = World().add_pool("a").apply(checks={"intervalSeconds": 1}).submit("train")
    for _ in range(20):
        world.step(2)

    assert world.runs["train"].status.phase == "Running"
