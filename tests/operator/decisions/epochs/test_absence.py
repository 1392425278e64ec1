"""What happened while the operator or the API server was away is recorded as it happened."""

import pytest

from tests.operator.simulation.world import World, ready

pytestmark = pytest.mark.parametrize("api_server", [False, True], ids=["operator", "api server"])


def running(**spec):
    return ready("2x4").submit("train", **spec).settle()


def outcome(world):
    status = world.settle().runs["train"].status
    return status.phase, status.reason, status.attempt


@pytest.mark.parametrize("steps", range(5))
@pytest.mark.parametrize("seconds", [90, 10**6])
def test_a_failure_keeps_its_pods_and_is_not_run_again(api_server, steps, seconds):
    world = running()
    pods = world.pods()
    world.programs()[0].exit(1)
    for _ in range(steps):
        world.step(1)

    world.away(seconds, api_server, reconnect_seconds=40).after(1)

    assert outcome(world) == ("Failed", "ProgramFailed", 1)
    assert (world.pods(), world.status().last_failure) == (pods, None)


def test_a_run_that_succeeded_in_time_has_not_timed_out_and_ended_when_it_did(api_server):
    world = running(timeoutSeconds=100).after(50).exit_programs()
    ended = world.now

    world.away(60, api_server)

    assert outcome(world) == ("Succeeded", "Succeeded", 1)
    assert world.runs["train"].status.completion_time == ended


def test_a_run_that_is_still_going_past_its_time_does_time_out(api_server):
    assert outcome(running(timeoutSeconds=100).away(110, api_server)) == ("Failed", "TimedOut", 1)


@pytest.mark.parametrize(("code", "reason"), [(0, "Succeeded"), (1, "ProgramFailed")])
@pytest.mark.parametrize("steps", [0, 1])
def test_a_run_that_ended_before_it_heard_of_a_shutdown_is_not_queued_again(api_server, code, reason, steps):
    world = running().apply(state="Shutdown")
    for _ in range(steps):
        world.step()

    world.exit_programs(code).away(300, api_server)

    assert outcome(world)[1:] == (reason, 1)
    assert world.status().phase == "Shutdown"


def test_a_program_that_fails_because_its_peer_was_stopped_first_is_queued_again(api_server):
    world = running().apply(state="Shutdown").step()
    world.exchange(lambda agent: agent is world.agent(0))
    world.run_processes()
    world.agent(1).running.exit(1)

    world.away(300, api_server)

    assert outcome(world) == ("Queued", "SystemNotReady", 1)


def test_an_order_to_stop_that_was_never_given_gets_its_whole_grace_period(api_server):
    world = running(gracePeriodSeconds=120).cancel("train").step()
    saving = world.agent(1).running
    saving.stop = lambda *_: None

    world.away(1000, api_server).after(190)
    assert saving.alive

    assert outcome(world.after(10)) == ("Cancelled", "Cancelled", 1)


def test_a_claim_does_not_expire_while_nobody_can_fill_it(api_server):
    world = World().add_pool("a").apply()
    world.sync()
    world.operate("demo", crash_after=1)
    assert (world.pools(), world.pods()) == (["a"], {})

    world.away(3600, api_server)

    assert (world.settle().status().phase, world.status().recovery.avoided) == ("Ready", ())


def test_nodes_that_were_marked_not_ready_meanwhile_are_not_lost(api_server):
    world = running()
    for node in world.nodes:
        world.change_node(node, ready=False)

    world.away(600, api_server, reconnect_seconds=40)

    assert outcome(world) == ("Running", "Running", 1)
    assert world.status().last_failure is None


def test_an_agent_that_never_returns_holds_nothing_up_for_long(api_server):
    world = running()
    world.lose_node("a-1")

    world.away(600, api_server).after(45).after(1)

    assert world.status().last_failure.reason == "NodeLost"


def test_pods_that_we_delete_for_not_stopping_do_not_hide_the_programs_failure(api_server):
    world = running()
    world.agent(1).running.stop = lambda *_: None
    world.agent(0).running.exit(1)

    world.after(1).away(30, api_server).after(90)

    assert outcome(world) == ("Failed", "ProgramFailed", 1)
