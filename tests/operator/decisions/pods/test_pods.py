"""Chips are held only by a system that somebody wants, and a mistaken edit takes nothing down."""

import pytest

from tests.operator.simulation.world import World, ready
from tpusystem.model import labels
from tpusystem.model.reports import Evidence, Fault, Reason

TYPO = {"spec": {"nodeSelecter": {"a": "b"}}}


def refusing_the_typo(world, status=400, message='unknown field "spec.nodeSelecter"'):
    return world.refuse("POST", "pods", lambda pod: "nodeSelecter" in pod["spec"], status, message)


@pytest.mark.parametrize("code", [400, 403, 422])
def test_an_edit_whose_pods_would_be_refused_leaves_the_system_up(code):
    world = ready()
    pods = world.pods()
    refusing_the_typo(world, code)

    status = world.apply(template=TYPO).after(100).away(10).settle().status()

    assert (world.pods(), status.phase, status.holds("Stalled"), status.epoch) == (pods, "Ready", True, 1)
    assert "nodeSelecter" in status.condition("Stalled").message
    assert world.submit("train").settle().runs["train"].status.phase == "Running"
    assert world.apply(template=None).settle().status().holds("Ready")


def test_an_edit_waits_while_its_dry_run_fails_and_then_takes_effect():
    world = ready()
    pods, end = world.pods(), refusing_the_typo(world, 500, "failed calling webhook")

    status = world.apply(template=TYPO).after(100).status()
    assert (world.pods(), status.holds("UpdatePending"), status.holds("Ready")) == (pods, True, False)

    end()
    assert world.after(5).status().holds("Ready")
    assert world.pods().keys().isdisjoint(pods)


def test_quota_that_the_old_pods_use_up_neither_stops_an_edit_nor_costs_the_pool():
    world = ready().apply("rival").settle()
    world.refuse("POST", "pods", lambda pod: len(world.pods()) >= 4, 403, "exceeded quota")

    status = world.apply(image="newer").after(5).status()

    assert (status.phase, status.pods.image, world.pools()) == ("Ready", "newer", ["a"])


def test_a_new_system_whose_pods_are_invalid_is_stalled_and_claims_nothing():
    world = World().add_pool("a")
    refusing_the_typo(world)

    world.apply(template=TYPO).apply("sound").settle()

    assert (world.status().holds("Stalled"), world.pools(), world.status("sound").phase) == (
        True,
        [],
        "Ready",
    )


def test_pods_that_turn_out_invalid_only_when_they_are_created_stall_the_system_too():
    world = World().add_pool("a")
    end = refusing_the_typo(world, 503)
    world.apply(template=TYPO).settle()
    end()
    refusing_the_typo(world)

    status = world.after(20).status()

    assert (status.holds("Stalled"), world.pools()) == (True, [])


@pytest.mark.parametrize("allowed", [0, 2])
@pytest.mark.parametrize("code", [403, 500])
def test_systems_whose_pods_are_refused_hold_no_pool_until_they_can_have_them_all(allowed, code):
    world = World().add_pool("a")

    def over_quota(pod):
        used = sum(namespace == "tight" for namespace, _ in world.api.objects["pods"])
        return pod["metadata"]["namespace"] == "tight" and used >= allowed

    end = world.refuse("POST", "pods", over_quota, code, "exceeded quota")
    world.apply("one", "tight").apply("two", "tight").apply("valid").after(40)
    assert (world.pools("one"), world.pools("two"), world.status("valid").phase) == ([], [], "Ready")

    world.apply("valid", state="Shutdown").after(20)
    writes = world.writes
    assert (world.after(1300).writes, world.away(10).after(40).pools("one")) == (writes, [])
    assert not any(pod.node for name in ("one", "two") for pod in world.pods(name).values())
    assert world.status("one").condition("Ready").reason == "PodRefused"

    end()
    assert world.after(5).status("one").phase == "Ready"


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    "change", [{"labels": {}}, {"labels": {labels.SYSTEM: "other"}}, {"labels": {}, "ownerReferences": []}]
)
def test_a_pod_that_loses_its_labels_or_its_owner_is_taken_back_undisturbed(change, restart):
    world = ready().submit("train").settle()
    pods, programs, name = world.pods(), world.programs(), world.workers()[2].pod
    marks = world.raw("pods", name)["metadata"]
    world.api.change("pods", world.raw("pods", name), metadata=change)
    if restart:
        world.away(10)

    after = world.after(100).raw("pods", name)["metadata"]

    assert (after["labels"], after["ownerReferences"]) == (marks["labels"], marks["ownerReferences"])
    assert (world.pods(), world.programs()) == (pods, programs)


def test_a_pod_that_missed_its_sigterm_is_not_waited_for():
    world = World().add_pool("a").apply().step()
    world.run_pods()
    world.run_pods()
    name = min(world.pods())
    world.ignoring_sigterm.add(name)

    world.delete_pod(name).after(2).after(1)

    assert (name in world.pods(), world.status().phase) == (False, "Ready")


def for_one_run(world, **spec):
    world.submit("once")
    owner = {"kind": "TPURun", "name": "once", "uid": world.runs["once"].metadata.uid}
    return world.apply(metadata={"ownerReferences": [owner]}, idleShutdownSeconds=0, **spec).settle()


@pytest.mark.parametrize("pools", ["", "a"])
def test_a_system_made_for_one_run_goes_when_that_is_cancelled_although_it_never_came_up(pools):
    world = World()
    world.unpullable.add("missing")
    for pool in pools:
        world.add_pool(pool)
    assert for_one_run(world, image="missing").after(100).pods()

    world.cancel("once").after(3)

    assert (world.systems, world.api.objects["pods"], list(world.runs)) == ({}, {}, ["once"])


def test_a_system_made_for_one_run_stays_for_others_that_have_joined_its_queue():
    world = for_one_run(World().add_pool("a")).submit("later").exit_programs().after(30)
    assert world.runs["later"].status.phase == "Running"

    assert world.exit_programs().after(3).systems == {}


def test_a_run_that_breaks_jax_gets_its_system_new_pods_on_the_same_pool():
    world = ready().apply("rival").submit("pip").submit("next").settle()
    pods = world.pods()
    world.exit_programs()
    for agent in world.agents.values():
        agent.worker.declare_unfit(Fault(Reason.JAX_MISSING, Evidence.OWN, "cannot import JAX"))

    world.after(1)

    assert (world.status().phase, world.pools(), world.runs["next"].status.phase) == (
        "Ready",
        ["a"],
        "Running",
    )
    assert world.pods().keys().isdisjoint(pods)
    assert world.runs["pip"].status.phase == "Succeeded"
