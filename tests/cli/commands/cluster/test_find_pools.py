from tpusystem.model import labels
from tpusystem_cli.commands.cluster.find_pools import find_pools


def nodes(pool, topology, count, ready="True", accelerator="tpu-v5-lite-podslice"):
    marks = {labels.NODE_POOL: pool, labels.ACCELERATOR: accelerator, labels.TOPOLOGY: topology}
    chips = {labels.TPU_RESOURCE: "4"}
    status = {"capacity": chips, "allocatable": chips, "conditions": [{"type": "Ready", "status": ready}]}
    return [
        {"metadata": {"name": f"{pool}-{ready}-{n}", "labels": marks}, "status": status} for n in range(count)
    ]


def test_a_pool_is_whole_with_every_host_of_its_shape_ready():
    cluster = [
        *nodes("full", "4x4", 4),
        *nodes("short", "4x4", 3),
        *nodes("sick", "4x4", 3),
        *nodes("sick", "4x4", 1, ready="Unknown"),
        *nodes("singles", "2x2", 7),
        *nodes("old", "2x2", 1, accelerator="tpu-v3-slice"),
    ]

    pools = {pool.name: pool for pool in find_pools(cluster, [], [])}

    assert {name for name, pool in pools.items() if pool.whole} == {"full", "singles"}
    assert "tpu-v3-slice" in pools["old"].unsupported


def test_a_pool_is_held_by_a_system_with_pods_or_by_another_workloads_tpu_pods():
    def system(pool, **status):
        return {
            "metadata": {"name": "s", "namespace": "a"},
            "status": {"slices": [{"nodePools": [pool]}], **status},
        }

    def pod(pool, limits):
        metadata = {"name": "p", "namespace": "b", "ownerReferences": [{"kind": "Job", "name": "j"}]}
        spec = {"nodeName": f"{pool}-True-0", "containers": [{"resources": {"limits": limits}}]}
        return {"metadata": metadata, "spec": spec}

    cluster = [node for pool in ("ours", "released", "theirs") for node in nodes(pool, "2x4", 2)]
    systems = [system("ours", pods={"serial": 1}), system("released")]
    pods = [pod("theirs", {labels.TPU_RESOURCE: "4"}), pod("released", {"cpu": "1"})]

    assert [pool.held_by for pool in find_pools(cluster, systems, pods)] == [
        ("TPUSystem a/s",),
        (),
        ("Job b/j",),
    ]
