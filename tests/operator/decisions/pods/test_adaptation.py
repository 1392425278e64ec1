"""Clusters that need the pods made otherwise than the spec alone would say."""

import pytest

from tests.operator.simulation.slices import second_by_second
from tests.operator.simulation.world import World
from tpusystem.api.admission import KUEUE_LABEL
from tpusystem.model import cubes, labels

KUEUE_GATE = {"name": "kueue.x-k8s.io/admission"}
GROUP = "kueue.x-k8s.io/pod-group-name"
REFUSAL = (
    'GKE Warden rejected the request: {"[denied by ccc-node-affinity-selector-limitation]":'
    f"[\"Key '{labels.NODE_POOL}' is not allowed with node selector\"]}}"
)


def with_kueue(world, default_queue=None):
    def gate(verb, plural, pod):
        if (verb, plural) == ("POST", "pods"):
            own = pod["metadata"]["labels"]
            if default_queue:
                own.setdefault(KUEUE_LABEL, default_queue)
            if KUEUE_LABEL in own:
                pod["spec"].setdefault("schedulingGates", []).append(KUEUE_GATE)

    world.api.admission.append(gate)
    return world


def raw_pods(world):
    return list(world.api.objects["pods"].values())


def names_a_pool(pod):
    spec = pod["spec"]
    return labels.NODE_POOL in str((spec["nodeSelector"], spec.get("affinity", {}).get("nodeAffinity")))


def admit(world, **selector):
    for pod in raw_pods(world):
        gates = [one for one in pod["spec"]["schedulingGates"] if one != KUEUE_GATE]
        spec = {"schedulingGates": gates, "nodeSelector": pod["spec"]["nodeSelector"] | selector}
        world.api.change("pods", pod, spec=spec)
    return world.after(1)


def queued_on_cubes():
    world = with_kueue(World(dynamic_slicing=True).add_cube("a", 2))
    queue = {"labels": {KUEUE_LABEL: "research"}}
    return world.apply(metadata=queue, accelerator="tpu7x", topology="2x2x2").after(1)


@pytest.mark.parametrize("slices", [1, 2])
def test_where_no_pod_may_name_a_pool_each_names_its_node(slices):
    world = World().add_pool("a", topology="2x4").add_pool("b", topology="2x4")
    world.refuse("POST", "pods", names_a_pool, 400, REFUSAL)

    world.apply(topology="2x4", slices=slices).after(1).delete_pod(world.workers()[1].pod)
    second_by_second(world, 10)

    pools = {(pod.slice_id, world.nodes[pod.node].pool) for pod in world.pods().values()}
    assert (world.status().phase, len(pools)) == ("Ready", slices)
    assert not any(map(names_a_pool, raw_pods(world)))


def test_a_default_queue_gets_the_pods_as_one_group():
    world = with_kueue(World().add_pool("a"), default_queue="default").apply().after(1)

    assert [GROUP in pod["metadata"]["labels"] for pod in raw_pods(world)] == [True] * 4
    assert world.status().condition("Ready").reason == "WaitingForAdmission"
    assert admit(world).status().phase == "Ready"


@pytest.mark.parametrize("flavor", [{}, {labels.TOPOLOGY: "2x2x2"}])
def test_under_kueue_the_slice_is_formed_only_after_admission(flavor):
    world = queued_on_cubes()
    assert not world.after(100).slices

    assert (admit(world, **flavor).status().phase, len(world.slices)) == ("Ready", 1)


def test_a_slice_that_the_admission_check_has_formed_is_used_and_left_to_it():
    world = queued_on_cubes().add_slice("kueues", "2x2x2", "a-2x2x2-0")
    group = raw_pods(world)[0]["metadata"]["labels"][GROUP]
    owner = {cubes.WORKLOAD_NAMESPACE: "default", cubes.WORKLOAD_NAME: group}
    world.api.change("slices", world.raw("slices", "kueues"), metadata={"annotations": owner})

    admit(world.after(1), **{labels.TOPOLOGY: "2x2x2"})

    assert (world.status().phase, list(world.slices)) == ("Ready", ["kueues"])
    assert world.delete_system().after(60).slices["kueues"].state == cubes.ACTIVE
