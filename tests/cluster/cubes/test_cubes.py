"""The operator against the sandbox's stand-in for dynamic slicing, on a cluster of its own."""

import json
import signal

import pytest

from tests.cluster import replicas
from tests.cluster.tenant import Tenant, until, workers
from tpusystem.client.kube.kubeconfig import find_server
from tpusystem.model import cubes, labels
from tpusystem_sandbox.errors import SandboxError
from tpusystem_sandbox.sandbox import Sandbox
from tpusystem_sandbox.slicing.crd import SLICES
from tpusystem_sandbox.slicing.lifecycle import FINALIZER

CUBES = ("cube0", "cube1")
BRIEFLY, FOR_EVER = 0.3, 3600
SUM_OVER_ALL_CHIPS = """
import os, jax, numpy as np
if not jax.distributed.is_initialized():
    jax.distributed.initialize()
total = jax.pmap(lambda x: jax.lax.psum(x, "i"), "i")(np.ones(jax.local_device_count()))
print("sum", int(total.addressable_shards[0].data.item()), "on", os.environ["TPU_TOPOLOGY"])
"""


class Gke:
    """The Slices and the nodes, as the cluster's owner sees them."""

    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.server, _ = find_server(sandbox.kubeconfig, None)

    def slices(self):
        return {one["metadata"]["name"]: one for one in self.server.items(SLICES)}

    def state(self, name):
        conditions = self.slices().get(name, {}).get("status", {}).get("conditions", [{}])
        return conditions[0].get("reason")

    def wait(self, name, state):
        until(lambda: self.state(name) == state, lambda: json.dumps(self.slices(), indent=1))

    def labels(self, node):
        return self.server.get(f"/api/v1/nodes/{node}")["metadata"]["labels"]

    def nodes_in(self, name=None):
        selector = f"{cubes.SLICE}={name}" if name else cubes.SLICE
        return {one["metadata"]["name"] for one in self.server.items("/api/v1/nodes", labelSelector=selector)}

    def create(self, name, topology, partitions, kind="tpu7x"):
        spec = {"type": kind, "topology": topology, "partitionIds": partitions}
        document = {
            "apiVersion": cubes.API_VERSION,
            "kind": "Slice",
            "metadata": {"name": name},
            "spec": spec,
        }
        self.sandbox.kubectl("create", "--validate=false", "-f", "-", input=json.dumps(document))

    def form(self, name, topology, *nodes):
        label = cubes.id_label(topology if topology in cubes.HOSTS_IN else cubes.CUBE)
        self.create(name, topology, [self.labels(node)[label] for node in nodes])

    def delete(self, name):
        self.server.delete(f"{SLICES}/{name}")


@pytest.fixture(scope="module")
def cluster_of_cubes(tmp_path_factory):
    started = Sandbox.up(tmp_path_factory.mktemp("cubes") / "sandbox", values={"replicas": 1}, cubes=2)
    yield started
    started.down()


@pytest.fixture
def gke(cluster_of_cubes):
    cluster_of_cubes.set_slice_delays(BRIEFLY, BRIEFLY)
    own = Gke(cluster_of_cubes)
    yield own
    for name, one in own.slices().items():
        if "labels" not in one["metadata"]:
            own.delete(name)
    for cube in CUBES:
        cluster_of_cubes.set_cube_state(cube, cubes.HEALTHY)
    # The operator has to delete its own.
    until(lambda: not own.slices(), lambda: json.dumps(own.slices(), indent=1))
    assert not own.nodes_in()
    own.server.close()


@pytest.fixture
def team(gke):
    with Tenant(gke.sandbox) as own:
        yield own


def slice_of(status):
    return status["slices"][0]["dynamic"]["name"]


def test_the_schema_refuses_bad_slices(gke):
    many = [f"id{number}" for number in range(160)]
    for arguments, complaint in [
        (("n" * 50, "2x2x1", ["a"]), "at most 49 characters"),
        (("1st", "2x2x1", ["a"]), "begins with a letter"),
        (("a.b", "2x2x1", ["a"]), "begins with a letter"),
        (("bad", "2x2x1", ["a"], "v6e"), "Unsupported value"),
        (("bad", "4x4", ["a"]), "should match"),
        (("bad", "2x2x2", ["a", "b"]), "takes one partition"),
        (("bad", "2x4x8", ["a"]), "multiples of 4"),
        (("bad", "8x4x4", ["a", "b"]), "ascending"),
        (("bad", "16x20x32", many), "at most 9216 chips"),
        (("bad", "4x4x8", ["a"]), "for each cube"),
        (("bad", "4x4x8", ["a", "a"]), "Duplicate value"),
    ]:
        with pytest.raises(SandboxError, match=complaint):
            gke.create(*arguments)

    gke.create("n" * 49, "16x24x24", many[:144])
    gke.wait("n" * 49, cubes.CREATION_FAILED)
    with pytest.raises(SandboxError, match="immutable"):
        gke.sandbox.kubectl("patch", "slice", "n" * 49, "--type=merge", '-p={"spec":{"topology":"12x24x32"}}')


def test_a_slice_has_its_nodes_only_once_it_is_active_and_never_recovers_from_a_failure(gke):
    gke.sandbox.set_slice_delays(FOR_EVER, BRIEFLY)
    gke.form("slow", "2x2x1", "cube1-0")
    gke.wait("slow", "ACTIVATING")
    assert gke.slices()["slow"]["metadata"]["finalizers"] == [FINALIZER]
    assert not gke.nodes_in()
    assert labels.TOPOLOGY not in gke.labels("cube1-0")

    gke.sandbox.set_slice_delays(BRIEFLY, BRIEFLY)
    gke.form("overlapping", "4x4x4", "cube1-0")
    gke.wait("overlapping", cubes.CREATION_FAILED)
    gke.form("pair", "2x2x2", "cube0-2")
    gke.wait("slow", cubes.ACTIVE)
    until(lambda: gke.nodes_in("pair") == {"cube0-2", "cube0-3"})
    assert (gke.state("pair"), gke.labels("cube0-3")[labels.TOPOLOGY]) == (cubes.ACTIVE, "2x2x2")

    gke.sandbox.set_cube_state("cube0", cubes.DEGRADED)
    gke.wait("pair", cubes.ACTIVE_DEGRADED)
    gke.sandbox.set_cube_state("cube0-3", cubes.UNHEALTHY)
    gke.wait("pair", cubes.FAILED)
    states = [gke.labels("cube0-0")[cubes.state_label(topology)] for topology in cubes.HOSTS_IN]
    assert states == [cubes.DEGRADED] * 2 + [cubes.UNHEALTHY] * 3

    gke.sandbox.set_cube_state("cube0", cubes.HEALTHY)
    gke.form("later", "2x2x1", "cube0-0")
    gke.wait("later", cubes.ACTIVE)
    assert gke.state("pair") == cubes.FAILED


def test_cubes_of_different_blocks_cannot_be_joined(gke, team):
    far = team.add_pool("cube", labels={cubes.BLOCK: "far"}, kubelet=False)

    gke.form("across", "4x4x8", "cube0-0", f"{far}-0")

    gke.wait("across", cubes.FAILED)
    assert not gke.nodes_in()


def test_a_preempted_cube_fails_its_slice_and_comes_back_still_in_it(gke):
    gke.form("lost", "2x2x1", "cube0-5")
    until(lambda: gke.nodes_in("lost"))

    gke.sandbox.fault("preempt", "cube0-0")
    gke.wait("lost", cubes.FAILED)
    gke.sandbox.clear_fault("cube0-0")

    until(lambda: gke.labels("cube0-5")[cubes.state_label(cubes.CUBE)] == cubes.HEALTHY)
    assert (gke.state("lost"), gke.nodes_in("lost")) == (cubes.FAILED, {"cube0-5"})


def test_a_deleted_slice_holds_its_partition_while_it_is_taken_apart(gke):
    node = "cube0-0"
    gke.form("first", "2x2x1", node)
    gke.wait("first", cubes.ACTIVE)
    gke.sandbox.set_slice_delays(BRIEFLY, FOR_EVER)

    gke.delete("first")
    gke.wait("first", cubes.DEACTIVATING)
    gke.form("second", "2x2x1", node)

    gke.wait("second", cubes.CREATION_FAILED)
    assert gke.nodes_in() == {node}
    gke.sandbox.set_slice_delays(BRIEFLY, BRIEFLY)
    until(lambda: "first" not in gke.slices())


def test_without_a_slice_a_pod_gets_no_topology_and_cannot_open_the_chips(gke, team):
    program = "import os, jax; print('TPU_TOPOLOGY' in os.environ, flush=True); jax.devices()"
    container = {"name": "main", "image": "any", "command": ["python", "-c", program]}
    container["resources"] = {"limits": {labels.TPU_RESOURCE: 4}}
    spec = {"nodeName": "cube0-0", "restartPolicy": "Never", "containers": [container]}
    team.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "bare"}, "spec": spec})

    until(lambda: team.status("bare", "pod")["phase"] in ("Failed", "Succeeded"))

    log = team.kubectl("logs", "bare").stdout
    assert "False" in log.splitlines()
    assert "TPU initialization failed" in log


def test_a_small_system_runs_real_jax_beside_somebody_elses_slice(gke, team):
    gke.form("theirs", "2x2x2", "cube1-0")
    gke.wait("theirs", cubes.ACTIVE)
    theirs = gke.slices()["theirs"]

    team.system("small", "tpu7x", "2x2x2")
    status = team.ready("small")

    # It takes the smallest gap, and leaves the other cube whole.
    assert (
        {one["node"] for one in workers(status)} == gke.nodes_in(slice_of(status)) == {"cube1-2", "cube1-3"}
    )
    assert team.finished(team.run("small", SUM_OVER_ALL_CHIPS))["phase"] == "Succeeded"
    team.wait_for_output("small", "sum 16 on 2x2x2", 2)

    until(lambda: "12 of 16 nodes" in team.tpu("pools").stdout, lambda: team.tpu("pools").stdout)
    assert "Could be formed now: 1 of 4x4x4, 3 of 2x4x4" in " ".join(team.tpu("pools").stdout.split())
    assert "2 cubes, and the operator forms" in " ".join(team.tpu("doctor", check=False).stdout.split())

    team.kubectl("delete", "tpus", "small", "--wait=false")
    until(lambda: slice_of(status) not in gke.slices())
    assert gke.slices() == {"theirs": theirs}


def test_a_run_resumes_on_another_cube_when_its_own_fails(gke, team):
    team.system("large", "tpu7x", "4x4x4")
    before = team.ready("large")
    assert len({tuple(worker["origin"]) for worker in workers(before)}) == 16
    run = team.run("large", command=["python", "-m", "sleep", "3600"], start="Warm")
    team.wait(run, lambda status: status["phase"] == "Running", kind="tpur")
    [cube] = before["slices"][0]["nodePools"]

    gke.sandbox.set_cube_state(cube, cubes.UNHEALTHY)

    team.wait(run, lambda status: (status["phase"], status.get("attempt")) == ("Running", 2), kind="tpur")
    after = team.status("large")
    assert {cube, *after["slices"][0]["nodePools"]} == set(CUBES)
    until(lambda: list(gke.slices()) == [slice_of(after)], gke.slices)


def test_a_slice_outlasts_its_pods_and_goes_although_the_operator_died_meanwhile(gke, team):
    team.system("joined", "tpu7x", "4x4x8")
    status = team.ready("joined")
    assert len({tuple(worker["origin"]) for worker in workers(status)}) == 32
    # Without its light worker, nothing confirms that a pod has ended.
    gke.sandbox.stop_light_workers()

    operator = replicas.leader(gke.sandbox)
    replicas.signal_operator(gke.sandbox, operator, signal.SIGSTOP)
    team.kubectl("delete", "tpus", "joined", "--wait=false")
    until(lambda: all("deletionTimestamp" in pod["metadata"] for pod in team.pods("joined")))
    replicas.kill_leader(gke.sandbox)
    # The new operator has had its chance to delete the Slice by the time that it has looked at this.
    team.system("probe", "tpu7x", "2x2x1", state="Shutdown")
    team.wait("probe", lambda status: "phase" in status)
    assert (len(team.pods("joined")), gke.state(slice_of(status))) == (32, cubes.ACTIVE)

    gke.sandbox.start_light_workers()
    until(lambda: gke.state(slice_of(status)) != cubes.ACTIVE)
    assert not team.pods("joined")
    until(lambda: not gke.slices())
