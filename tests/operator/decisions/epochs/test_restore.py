"""Status that has gone back in time catches up with the pods and the agents."""

import pytest

from tests.operator.simulation.world import World, ready


def stored_status(world, name="demo"):
    return world.raw("tpusystems", name)["status"]


def versions_of_status(world):
    return [raw.get("status", {}) for raw, _ in world.api.events["tpusystems"]]


def busy(start):
    """Two runs have ended, a pod has been replaced, and a third run is under way."""
    world = ready("2x4")
    for name in ("one", "two"):
        world.submit(name, start=start).settle().exit_programs().settle()
    world.delete_pod(world.workers()[1].pod).after(1)
    return world.submit("train", start=start).settle()


def test_the_epoch_jumps_past_the_agents_and_runs_start_again():
    world = ready("2x4")
    earlier = stored_status(world)
    world.submit("one").settle().exit_programs().settle()
    epoch = world.status().epoch

    world.restore_status(earlier).submit("two").settle()

    assert (world.runs["two"].status.phase, len(world.programs())) == ("Running", 2)
    assert world.status().epoch > epoch
    assert world.status().last_failure is None


@pytest.mark.parametrize("start", ["Fresh", "Warm"])
@pytest.mark.parametrize("restart", [False, True])
def test_a_run_goes_on_undisturbed_whichever_status_comes_back(start, restart):
    for age in range(len(versions_of_status(busy(start)))):
        world = busy(start)
        pods, programs, earlier = world.pods(), world.programs(), versions_of_status(world)[age]
        world.restore_status(earlier)
        if restart:
            world.away(10)

        world.after(400)

        assert (world.pods(), world.programs()) == (pods, programs), age
        assert world.status().to_resource().get("lastFailure") == earlier.get("lastFailure"), age
        status = world.exit_programs().settle().runs["train"].status
        assert (status.phase, status.attempt, world.status().phase) == ("Succeeded", 1, "Ready"), age


def test_a_result_that_only_the_agents_have_is_recorded():
    world = busy("Fresh").exit_programs()

    status = world.restore_status({}).away(60).settle().runs["train"].status

    assert (status.phase, status.attempt) == ("Succeeded", 1)


def test_a_wiped_system_keeps_its_pool_from_an_older_one_that_waits():
    world = World().add_pool("a").apply("older", state="Shutdown").apply().settle()
    pods = world.apply("older", state="Initialized").settle().pods()

    world.restore_status({}).settle()

    assert (world.pods(), world.status().phase, world.status("older").phase) == (pods, "Ready", "Pending")


def test_pods_of_an_earlier_spec_are_replaced_and_not_adopted():
    world = ready("2x4").submit("train").settle().apply(image="newer").settle()

    world.restore_status({}).settle()

    assert {pod.image for pod in world.pods().values()} == {"newer"}
    assert (world.status().last_failure, world.runs["train"].status.attempt) == (None, 2)


def test_a_restored_claim_yields_to_the_system_that_has_the_pool_now():
    world = ready(idleShutdownSeconds=60)
    earlier = stored_status(world)
    pods = world.after(61).apply("other").settle().pods("other")

    world.restore_status(earlier).after(5)

    assert (world.pools(), world.pools("other"), world.pods("other")) == ([], ["a"], pods)


def test_a_system_that_comes_back_under_a_new_uid_replaces_its_former_pods_at_once():
    world = ready()
    former = world.pods().keys()
    world.api.store("tpusystems", world.raw("tpusystems", "demo"), deleted=True)

    world.apply().settle()

    assert (world.status().phase, world.status().last_failure) == ("Ready", None)
    assert not any(world.raw("pods", name) for name in former)
