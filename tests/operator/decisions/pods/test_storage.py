import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.operator.simulation.world import World, ready
from tpusystem.api.storage import CLAIM_FOLDER, runs_folder_of
from tpusystem_operator.manifests.pods import claim_in

CLAIMS = "persistentvolumeclaims"
NAME = "tpusystem-runs"
OWN_VOLUME = {
    "spec": {
        "containers": [{"name": "worker", "volumeMounts": [{"name": "own", "mountPath": "/own"}]}],
        "volumes": [{"name": "own", "persistentVolumeClaim": {"claimName": "own"}}],
    }
}


def add_claim(world, namespace="default", phase="Bound", annotations=None, **spec):
    metadata = {"name": NAME, "namespace": namespace, "annotations": annotations or {}}
    spec = {"accessModes": ["ReadWriteMany"], **spec}
    world.api.store(CLAIMS, {"metadata": metadata, "spec": spec, "status": {"phase": phase}})
    return world


def start_deleting(world):
    world.api.change(CLAIMS, world.raw(CLAIMS, NAME), metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"})
    return world


def finish_deleting(world):
    world.api.store(CLAIMS, world.raw(CLAIMS, NAME), deleted=True)
    return world


def with_a_pool(pools="a"):
    world = World()
    for pool in pools:
        world.add_pool(pool, topology="2x4")
    return world


def stored(**claim):
    return add_claim(with_a_pool(), **claim).apply(topology="2x4").settle()


def live_pods(world):
    return {name: pod for name, pod in world.pods().items() if not pod.leaving}


def mounts(world):
    """For each pod, whether it mounts the claim."""
    specs = (world.raw("pods", name)["spec"] for name in live_pods(world))
    return [
        any(one["mountPath"] == CLAIM_FOLDER for one in s["containers"][0]["volumeMounts"]) for s in specs
    ]


def headline(world):
    return world.status().condition("Ready")


def renew(world):
    return world.apply(state="Shutdown").after(60).apply(state="Initialized").settle()


def test_new_pods_mount_the_claim():
    world = stored()

    assert (world.status().phase, mounts(world)) == ("Ready", [True, True])
    assert runs_folder_of(world.systems["demo"].spec, world.status().pods) == CLAIM_FOLDER
    pod = world.raw("pods", world.workers()[0].pod)
    assert {"name": "tpusystem-runs", "persistentVolumeClaim": {"claimName": NAME}} in pod["spec"]["volumes"]
    assert "gke-gcsfuse/volumes" not in pod["metadata"]["annotations"]


def test_pods_on_a_bucket_ask_for_the_sidecar():
    world = stored(annotations={"gke-gcsfuse/volumes": "true"})

    annotations = [world.raw("pods", name)["metadata"]["annotations"] for name in world.pods()]
    assert [one["gke-gcsfuse/volumes"] for one in annotations] == ["true", "true"]


def test_neither_another_namespace_nor_a_system_with_a_runs_folder_uses_it():
    assert mounts(stored(namespace="other")) == [False, False]

    world = add_claim(with_a_pool(), accessModes=["ReadWriteOnce"])
    world.apply(topology="2x4", template=OWN_VOLUME, runsFolder="/own").settle()
    assert (world.status().phase, mounts(world)) == ("Ready", [False, False])


@pytest.mark.parametrize("mode", ["ReadWriteMany", "ReadWriteOnce"])
def test_a_new_claim_replaces_no_pod_and_a_replacement_agrees_with_the_others(mode):
    world = ready("2x4").submit("train").settle()
    before = world.pods()

    add_claim(world, accessModes=[mode]).after(100)
    assert (world.pods(), world.running()) == (before, {"train": "demo"})

    world.delete_pod(world.workers()[1].pod).after(100)
    assert (mounts(world), world.running()) == ([False, False], {"train": "demo"})


def test_the_next_set_of_pods_has_a_claim_that_came_later():
    assert mounts(renew(add_claim(ready("2x4")))) == [True, True]


@pytest.mark.parametrize(
    ("claim", "words"),
    [
        ({"accessModes": ["ReadWriteOnce"]}, "is ReadWriteOnce, and must be ReadWriteMany"),
        ({"accessModes": ["ReadOnlyMany"]}, "is ReadOnlyMany"),
        ({"volumeMode": "Block"}, "block device"),
        ({"phase": "Lost"}, "lost its volume"),
    ],
)
def test_a_claim_that_cannot_serve_all_hosts_is_named_and_no_pool_is_held(claim, words):
    world = stored(**claim).submit("train").settle()

    assert (headline(world).reason, world.pods(), world.pools()) == ("StorageNotReady", {}, [])
    assert words in headline(world).message and words in world.runs["train"].status.message

    add_claim(finish_deleting(world)).settle()
    assert (mounts(world), world.running()) == ([True, True], {"train": "demo"})


def test_an_unbound_claim_gets_pods_and_is_named_while_they_wait():
    world = add_claim(World(), phase="Pending").apply(topology="2x4").settle()

    assert (headline(world).reason, mounts(world)) == ("StorageNotReady", [True, True])
    assert "has no volume yet" in headline(world).message and "node pool" in headline(world).message


def test_a_pool_is_not_blamed_while_its_pods_wait_for_the_volume():
    world = add_claim(with_a_pool(), phase="Pending").apply(topology="2x4")
    schedule = world._schedule
    world._schedule = lambda pod, taken: schedule(pod, set(world.nodes))

    assert (world.after(700).pools(), world.status().recovery.avoided) == (["a"], ())
    assert headline(world).reason == "StorageNotReady"


def test_pods_that_are_slow_to_start_point_to_the_mount():
    world = add_claim(with_a_pool(), annotations={"gke-gcsfuse/volumes": "true"}).apply(topology="2x4")
    world._start = lambda pod: None

    assert "mount" not in headline(world.settle()).message
    assert "cannot mount the claim tpusystem-runs" in headline(world.after(60)).message


def test_a_runs_reader_mounts_the_claim_as_its_workers_do():
    world = stored(annotations={"gke-gcsfuse/volumes": "true"}).submit("train").settle()

    storage = world.runs["train"].status.storage
    annotations, volume = storage.reader["metadata"]["annotations"], storage.reader["spec"]["volumes"][-1]
    assert (storage.runs_folder, volume["persistentVolumeClaim"]) == (CLAIM_FOLDER, {"claimName": NAME})
    assert (annotations["gke-gcsfuse/volumes"], claim_in(annotations)) == ("true", world.status().pods.claim)


def test_deleting_the_claim_leaves_a_run_alone_and_is_named_once_a_pod_is_missing():
    world = stored().submit("train").settle()
    before = world.pods()

    start_deleting(world).after(100)
    assert (world.pods(), world.running()) == (before, {"train": "demo"})

    kept, lost = (worker.pod for worker in world.workers())
    world.delete_pod(lost).after(1000)
    assert (list(live_pods(world)), headline(world).reason) == ([kept], "StorageNotReady")

    assert "is being deleted" in headline(renew(world)).message
    assert (finish_deleting(world).settle().status().phase, mounts(world)) == ("Ready", [False, False])


def test_a_pod_never_joins_others_that_have_an_earlier_claim_of_the_same_name():
    world = add_claim(finish_deleting(stored()))
    kept, lost = (worker.pod for worker in world.workers())

    assert list(live_pods(world.delete_pod(lost).after(100))) == [kept]

    world.delete_pod(kept).after(100)
    assert {pod.claim.uid for pod in live_pods(world).values()} == {
        world.raw(CLAIMS, NAME)["metadata"]["uid"]
    }
    assert world.status().phase == "Ready"
    assert [event.reason.value for event in world.events].count("StorageGone") == 1


@pytest.mark.parametrize("has_it", [True, False])
def test_pods_that_are_adopted_after_a_restore_keep_what_they_have(has_it):
    world = start_deleting(stored()) if has_it else add_claim(ready("2x4"))
    before = set(world.pods())

    world.restore_status({}).after(100)

    assert (set(world.pods()), world.status().phase) == (before, "Ready")
    assert (world.status().pods.claim is not None) == has_it


def test_a_bucket_in_a_template_gets_the_options_that_checkpoints_need():
    def bucket(name, options, **more):
        attributes = {"bucketName": name, "mountOptions": options}
        return {
            "name": name,
            "csi": {"driver": "gcsfuse.csi.storage.gke.io", "volumeAttributes": attributes, **more},
        }

    volumes = [bucket("runs", "implicit-dirs,uid=1"), bucket("other", ""), bucket("data", "", readOnly=True)]
    volume_mounts = [{"name": one["name"], "mountPath": f"/{one['name']}"} for one in volumes]
    template = {
        "spec": {"containers": [{"name": "worker", "volumeMounts": volume_mounts}], "volumes": volumes}
    }
    world = ready("2x2", template=template, runsFolder="/runs/all")

    made = world.raw("pods", world.workers()[0].pod)["spec"]["volumes"][-3:]
    assert [one["csi"]["volumeAttributes"]["mountOptions"] for one in made] == [
        "implicit-dirs,uid=1,rename-dir-limit=200000,"
        "metadata-cache:ttl-secs:0,metadata-cache:negative-ttl-secs:0",
        "rename-dir-limit=200000",
        "",
    ]


STEPS = [
    "create",
    "create badly",
    "start deleting",
    "delete",
    "lose a pod",
    "edit",
    "renew",
    "crash",
    "restore",
]


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 5)), min_size=4, max_size=10))
def test_whatever_becomes_of_the_claim_a_systems_pods_agree_and_none_goes_for_it(steps):
    world = with_a_pool("ab").apply(topology="2x4", spareSlices=1).submit("train").settle()
    world.edit_run("train", cancel=steps[0][1] < 4)
    for step, number in steps:
        world.after(20)
        exists, before = world.raw(CLAIMS, NAME) is not None, live_pods(world)
        if step.startswith("create") and not exists:
            add_claim(world, accessModes=["ReadWriteMany" if step == "create" else "ReadWriteOnce"])
        elif step in ("start deleting", "delete") and exists:
            (finish_deleting if step == "delete" else start_deleting)(world)
        elif step in ("lose a pod", "crash") and before:
            world.delete_pod(sorted(before)[number % len(before)]).run_pods()
            world.sync()
            world.operate(crash_after=number if step == "crash" else None)
        elif step == "edit":
            world.apply(image=f"image-{number}")
        elif step == "renew":
            renew(world)
        elif step == "restore":
            world.restore_status({})

        pods = live_pods(world.after(60))
        assert len({pod.claim for pod in pods.values()}) <= 1
        if step in STEPS[:4]:
            assert pods.keys() >= before.keys()
        assert world.running() or headline(world).reason in ("Verified", "SparesMissing", "StorageNotReady")
