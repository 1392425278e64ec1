"""With `afterChecks: Release`, others wait for Ready and then take the nodes, so it may never come early."""

import pytest

from tests.operator.simulation.world import World, ready


def first_ready_status(world):
    for _ in range(50):
        if (status := world.step().status()).holds("Ready"):
            return status
    raise AssertionError(world.status().condition("Ready"))


def gate_with_a_slow_host():
    world = World()
    world.add_pool("a", topology="4x4")
    world.rates["a-2"] = 1e10
    world.apply(afterChecks="Release")
    while not world.step().status().verified_epoch:
        assert not world.status().holds("Ready")
    return world


def test_a_gate_is_not_ready_while_it_checks_a_slow_host_again():
    world = gate_with_a_slow_host()

    said = world.status().condition("Ready")

    assert (said.status, said.reason, world.status().holds("Reconciling")) == ("False", "Checking", True)
    assert (first_ready_status(world).phase, world.pods()) == ("Released", {})


@pytest.mark.parametrize(("stays_slow", "named"), [(True, ["a-2"]), (False, [])])
def test_a_gate_takes_the_second_reading_before_it_frees_the_nodes(stays_slow, named):
    world = gate_with_a_slow_host()
    if not stays_slow:
        world.rates.clear()

    matmul = first_ready_status(world).checks[1]

    assert [culprit.node for culprit in matmul.stragglers or ()] == named
    assert matmul.lowest == (10 if stays_slow else 1000)


def test_an_agent_out_of_touch_during_the_second_reading_does_not_keep_the_nodes_held():
    world = gate_with_a_slow_host()
    world.agent(1).reachable = False

    assert (world.after(1200).status().phase, world.pods()) == ("Released", {})


@pytest.mark.parametrize("start", ["Warm", "Fresh"])
def test_a_release_asked_for_during_a_run_waits_for_that_run_alone(start):
    world = ready().submit("first", start=start).submit("second", start=start).settle()

    status = world.apply(afterChecks="Release").settle().status()
    assert (status.holds("Ready"), status.holds("UpdatePending")) == (False, True)
    assert "first" in status.condition("Ready").message

    assert (first_ready_status(world.exit_programs()).phase, world.pods()) == ("Released", {})
    assert [run.status.reason for run in world.settle().runs.values()] == ["Succeeded", "SystemReleased"]
