import base64

import pytest

from tests.cluster import replicas
from tests.cluster.tenant import condition, holds, manifest, sharing, until, workers
from tpusystem import Topology

CACHE = """
import os, pathlib, sys
marker = pathlib.Path(os.environ["JAX_COMPILATION_CACHE_DIR"], "marker")
print("marker", "found" if marker.exists() else "absent", "in", marker.parent)
marker.parent.mkdir(parents=True, exist_ok=True)
marker.touch()
"""


def test_four_hosts_come_up_and_publish_what_their_runtimes_saw(tenant):
    pool = tenant.add_pool("v5e:4x4")
    tenant.system("demo", "V5E", "4 × 4")
    tenant.kubectl("wait", "--for=condition=Ready", "tpus/demo", "--timeout=150s")

    status = tenant.status("demo")
    assert status["topology"] == {
        "meshShape": [4, 4, 1, 1],
        "hostShape": [2, 2, 1, 1],
        "hosts": 4,
        "chips": 16,
        "cores": 16,
        "devices": 16,
        "devicesPerHost": 4,
        "deviceKind": "TPU v5 lite",
    }
    assert (status["epoch"], status["verifiedEpoch"], status["simulated"]) == (1, 1, True)
    assert status["slices"][0]["nodePools"] == [pool]
    assert status["coordinator"] == f"{workers(status)[0]['address']}:8482"
    assert sorted(worker["node"] for worker in workers(status)) == tenant.pools[pool]
    assert sorted(worker["origin"] for worker in workers(status)) == [
        [0, 0, 0],
        [0, 2, 0],
        [2, 0, 0],
        [2, 2, 0],
    ]
    assert [(check["name"], check["passed"]) for check in status["checks"]] == [
        ("Arithmetic", True),
        ("Matmul", True),
        ("AllReduce", True),
        ("RingPermute", True),
    ]
    seen = Topology.from_proto(base64.b64decode(status["slices"][0]["topologyProto"]))
    assert all(list(seen.hosts[w["processIndex"]].origin) == w["origin"] for w in workers(status))
    header, row = (line.split() for line in tenant.kubectl("get", "tpus").stdout.splitlines())
    assert header == ["NAME", "ACCELERATOR", "TOPOLOGY", "HOSTS", "PHASE", "AGE"]
    assert row[:5] == ["demo", "V5E", "4x4", "4/4", "Ready"]
    tenant.wait_for_event("demo", "Ready")
    assert [event["reason"] for event in tenant.events("demo")] == ["PoolClaimed", "Initializing", "Ready"]

    processes = [tenant.pids(worker["pod"]) for worker in workers(status)]
    replicas.kill_leader(tenant.sandbox)
    tenant.kubectl("annotate", "tpus", "demo", "tpusystem.dev/check=after-the-restart")
    status = tenant.wait("demo", lambda status: status.get("checkRequest") == "after-the-restart")
    assert (status["epoch"], status["phase"]) == (1, "Ready")
    assert [tenant.pids(worker["pod"]) for worker in workers(status)] == processes

    follow = ["logs", "-f", workers(status)[1]["pod"]]
    with tenant.background(*follow) as log:
        log.stdout.readline()
        tenant.kubectl("delete", "tpus", "demo")
        said = log.stdout.read()
    assert "shut down in order" in said
    assert "cleared the caches" in said
    until(lambda: not tenant.pods("demo"))
    lasting = {"kube-root-ca.crt", "tpusystem-usage"}
    until(lambda: {one["metadata"]["name"] for one in tenant.list("configmaps")} <= lasting)


@pytest.mark.parametrize(
    ("accelerator", "topology", "mesh", "hosts", "cores"),
    [
        pytest.param("v4", "2x2x2", [2, 2, 2, 1], 2, 16, marks=pytest.mark.long),
        ("tpu7x", "2x2x2", [2, 2, 2, 2], 2, 16),
        ("v6e", "1x1", [1] * 4, 1, 1),
    ],
)
def test_other_generations_and_shapes(tenant, accelerator, topology, mesh, hosts, cores):
    tenant.add_pool(f"{accelerator}:{topology}")
    tenant.system("other", accelerator, topology)

    seen = tenant.ready("other")["topology"]

    assert (seen["meshShape"], seen["hosts"], seen["cores"]) == (mesh, hosts, cores)


def test_reinitialize_shut_down_and_come_back(tenant):
    tenant.add_pool("v5e:2x2", nodes=1)
    tenant.system("cycle", topology="2x2")
    tenant.finished(tenant.run("cycle", CACHE, start="Warm"))
    before, pods = tenant.ready("cycle"), tenant.pod_uids("cycle")
    runtime = tenant.pids(workers(before)[0]["pod"])[-1]

    tenant.edit("cycle", initializeToken="again")
    after = tenant.ready("cycle", after_epoch=before["epoch"])
    assert tenant.pod_uids("cycle") == pods
    assert runtime not in tenant.pids(workers(after)[0]["pod"])
    assert tenant.wait_for_event("cycle", "DeviceStateLost")["type"] == "Warning"
    tenant.finished(tenant.run("cycle", CACHE, start="Warm"))
    assert tenant.output("cycle").count("marker found") == 1

    tenant.edit("cycle", state="Shutdown")
    down = tenant.wait("cycle", lambda status: status["phase"] == "Shutdown")
    assert holds(down, "Ready") and not holds(down, "Initialized")
    assert not {"topology", "slices", "coordinator"} & down.keys()
    assert tenant.pods("cycle") == []

    tenant.edit("cycle", state="Initialized")
    back = tenant.ready("cycle", after_epoch=down["epoch"])
    assert not {worker["pod"] for worker in workers(back)} & {worker["pod"] for worker in workers(after)}
    tenant.finished(tenant.run("cycle", CACHE, start="Warm"))
    assert tenant.output("cycle").count("marker absent") == 1


def test_shutting_down_what_was_never_initialized_warns_and_succeeds(tenant):
    tenant.system("never", state="Shutdown")

    assert holds(tenant.wait("never", lambda status: status["phase"] == "Shutdown"), "Ready")
    assert tenant.wait_for_event("never", "NotInitialized")["type"] == "Warning"


def test_release_keeps_the_topology_and_frees_the_nodes(tenant):
    tenant.add_pool("v5e:2x2", nodes=1)
    tenant.system("gate", topology="2x2", afterChecks="Release")

    status = tenant.wait("gate", lambda status: holds(status, "Ready"))

    assert status["phase"] == "Released"
    assert Topology.from_status(status).num_devices == 4
    assert tenant.pods("gate") == []
    run = tenant.run("gate", command=["true"])
    assert tenant.wait(run, lambda status: status.get("reason"), "tpur")["reason"] == "SystemReleased"


def test_only_edits_of_shape_image_or_template_replace_the_pods(tenant, tmp_path):
    tenant.add_pool("v5e:2x2", nodes=1)
    tenant.system("edit", topology="2x2")
    first, pods = tenant.ready("edit"), tenant.pod_uids("edit")

    harmless = {
        "timeouts": {"shutdownSeconds": 7},
        "accelerator": "V5LITEPOD-4",
        "compilationCache": "/shared",
    }
    tenant.edit("edit", replication={"coresPerReplica": 2, "trainBatchSize": 8}, **harmless)
    status = tenant.wait("edit", lambda status: "replication" in status)
    assert status["replication"]["train"] == {"inputCalls": 1, "inputBatchSize": 8, "modelBatchSize": 4}
    tenant.edit("edit", replication={"trainBatchSize": 7})
    status = tenant.wait("edit", lambda status: holds(status, "Stalled"))
    assert "Use 6 or 8" in condition(status, "Stalled")["message"]
    assert (status["phase"], status["epoch"], tenant.pod_uids("edit")) == ("Ready", first["epoch"], pods)

    template = {
        "metadata": {"annotations": {"team": "vision"}},
        "spec": {
            "hostNetwork": True,
            "containers": [
                {
                    "name": "sidecar",
                    "image": "other",
                    "command": ["sh", "-c", "trap exit TERM; sleep 600 & wait"],
                },
                {"name": "worker", "volumeMounts": [{"name": "shared", "mountPath": "/shared"}]},
            ],
            "volumes": [{"name": "shared", "hostPath": {"path": str(tmp_path)}}],
        },
    }
    tenant.edit("edit", template=template, replication=None)
    tenant.ready("edit", after_epoch=first["epoch"])
    [pod] = tenant.pods("edit")
    assert pod["metadata"]["uid"] not in pods
    assert pod["metadata"]["annotations"]["team"] == "vision"
    assert pod["spec"]["dnsPolicy"] == "ClusterFirstWithHostNet"
    assert {"name": "tpusystem-shm", "emptyDir": {"medium": "Memory"}} in pod["spec"]["volumes"]

    tenant.finished(tenant.run("edit", CACHE, start="Warm"))
    tenant.edit("edit", state="Shutdown")
    tenant.wait("edit", lambda status: status["phase"] == "Shutdown")
    assert (tmp_path / "marker").exists()


def test_the_checks_keep_working_beside_a_shared_compilation_cache_that_takes_everything(tenant, tmp_path):
    tenant.add_pool("v5e:2x2", nodes=1)
    env = {"JAX_COMPILATION_CACHE_DIR": "/shared", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    tenant.system("cached", topology="2x2", template=sharing(tmp_path, **env))
    tenant.kubectl("delete", "pod", workers(tenant.ready("cached"))[0]["pod"])
    tenant.ready("cached", after_epoch=1)
    assert list(tmp_path.glob("*-cache")) == []

    tenant.finished(tenant.run("cached", "import jax\njax.numpy.ones(3) + 1", start="Warm"))

    assert tenant.ready("cached", after_epoch=2)["lastFailure"]["reason"] == "PodDeleted"
    assert list(tmp_path.glob("*-cache"))


def test_ordinary_nodes_stand_in_under_the_longest_name(tenant):
    name = ("a" * 49 + ".") * 5 + "end"
    tenant.apply(manifest("TPUSystem", name, {"accelerator": "v6e-8", "platform": "cpu"}))

    status = tenant.ready(name)

    assert (status["simulated"], status["topology"]["devices"]) == (True, 8)
    assert all(worker["node"].startswith("default-pool") for worker in workers(status))
    tenant.wait_for_event(name, "Ready")


def test_kubectl_explain_has_text_for_the_fields(sandbox):
    for kind in ("tpusystem.spec.timeouts", "tpusystem.status.slices.workers", "tpurun.spec"):
        explained = until(lambda kind=kind: sandbox.kubectl("explain", kind, check=False).stdout)
        assert "FIELDS" in explained
        assert "<no description>" not in explained
