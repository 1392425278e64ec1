import json
import os
import random
import re
import signal
import uuid

import pytest

from tests.cluster import replicas
from tests.cluster.tenant import condition, holds, until, workers
from tpusystem.bundled import EXAMPLES

NAME = "hurt"


@pytest.fixture(scope="module")
def held(module_tenant):
    module_tenant.add_pool("v6e:4x4", "only")
    module_tenant.system(NAME, "v6e", "4x4", recovery={"maxAttempts": 20})
    return module_tenant


@pytest.fixture
def scene(held, request):
    """The status before the fault, and a worker chosen at random, but the same one every time."""
    status = held.ready(NAME)
    return status, random.Random(request.node.name).choice(workers(status))


def blamed(tenant, since, name=NAME):
    """The final word on the first failure from the epoch `since` on."""

    def is_final(status):
        epoch = status.get("lastFailure", {}).get("epoch", 0)
        return epoch >= since and (status["epoch"] > epoch or "launch" not in status)

    failure = tenant.wait(name, is_final)["lastFailure"]
    return failure["reason"], sorted(culprit["node"] for culprit in failure["culprits"]), failure


def check(tenant):
    request = uuid.uuid4().hex
    tenant.kubectl("annotate", "--overwrite", "tpus", NAME, f"tpusystem.dev/check={request}")
    return request


def reinitialize(tenant, name=NAME):
    tenant.edit(name, initializeToken=uuid.uuid4().hex)


def pods_of(status):
    return [worker["pod"] for worker in workers(status)]


@pytest.mark.parametrize(
    ("kind", "trigger", "reason", "words"),
    [
        ("crash", None, "RuntimeCrashed", "SIGKILL"),
        ("hang", None, "WorkerUnresponsive", "frozen"),
        pytest.param("hang", check, "WorkerUnresponsive", "frozen", marks=pytest.mark.long),
        ("busy", reinitialize, "DeviceBusy", "another process holds them. libtpu said"),
        ("missing-chip", reinitialize, "DeviceCountMismatch", "has 3 devices instead of 4"),
        pytest.param("no-tpu", reinitialize, "NoDevices", "found no TPU", marks=pytest.mark.long),
        ("wrong-answer", check, "CheckFailed", "the Arithmetic check on its device 3"),
    ],
)
def test_the_culprit_is_named_and_the_slice_recovers_in_place(held, scene, kind, trigger, reason, words):
    before, victim = scene
    held.sandbox.fault(kind, victim["node"])
    if trigger:
        trigger(held)

    seen, nodes, failure = blamed(held, before["epoch"])
    held.sandbox.clear_fault(victim["node"])

    assert (seen, nodes) == (reason, [victim["node"]]), failure
    assert words in failure["message"]
    assert ("runtime.py" in failure.get("stack", "")) == (kind == "hang")
    assert pods_of(held.ready(NAME, after_epoch=failure["epoch"])) == pods_of(before)
    assert held.wait_for_event(NAME, reason)["type"] == "Warning"
    assert replicas.metrics(held.sandbox)[f'tpusystem_failures_total{{reason="{reason}"}}'] >= 1


def test_a_slow_host_is_named_and_work_goes_on(held, scene):
    before, victim = scene
    held.sandbox.fault("slow", victim["node"])
    held.edit(NAME, checks={"intervalSeconds": 1})

    status = held.wait(NAME, lambda status: condition(status, "Healthy")["reason"] == "Straggler")
    assert [culprit["node"] for culprit in status["checks"][1]["stragglers"]] == [victim["node"]]
    assert holds(status, "Ready") and not holds(status, "Healthy")

    held.sandbox.clear_fault(victim["node"])
    assert held.wait(NAME, lambda status: holds(status, "Healthy"))["epoch"] == before["epoch"]
    held.edit(NAME, checks={"intervalSeconds": 600})


def delete(tenant, pod):
    tenant.kubectl("delete", "pod", pod, "--wait=false")


def evict(tenant, pod):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    path = f"/api/v1/namespaces/{tenant.namespace}/pods/{pod}/eviction"
    tenant.kubectl("create", "--raw", path, "-f", "-", input=json.dumps(eviction))


def kill_agent(tenant, pod):
    os.kill(tenant.pids(pod)[0], signal.SIGKILL)


@pytest.mark.parametrize(
    ("harm", "reason", "replaced"),
    [
        (delete, "PodDeleted", 1),
        pytest.param(evict, "PodEvicted", 1, marks=pytest.mark.long),
        (kill_agent, "AgentRestarted", 0),
    ],
)
def test_only_a_lost_pod_is_replaced(held, scene, harm, reason, replaced):
    before, victim = scene
    harm(held, victim["pod"])

    assert blamed(held, before["epoch"])[:2] == (reason, [victim["node"]])
    after = held.ready(NAME, after_epoch=before["epoch"])
    assert list(set(pods_of(before)) - set(pods_of(after))) == [victim["pod"]] * replaced


def test_a_lost_node_is_named_and_shut_out_of_the_next_epoch(held, scene):
    before, victim = scene
    held.sandbox.fault("node-loss", victim["node"])

    assert blamed(held, before["epoch"])[:2] == ("NodeLost", [victim["node"]])
    until(lambda: len(held.pods(NAME)) == 5)
    held.sandbox.clear_fault(victim["node"])

    after = held.ready(NAME, after_epoch=before["epoch"])
    assert set(pods_of(before)) - set(pods_of(after)) == {victim["pod"]}
    assert after["coordinator"].split(":")[1] != before["coordinator"].split(":")[1]


def test_preemption_goes_back_to_pending_and_spends_no_attempt(held, scene):
    before, victim = scene
    held.sandbox.fault("preempt", victim["node"])

    assert blamed(held, before["epoch"])[:2] == ("Preempted", held.pools["only"])
    assert held.wait(NAME, lambda status: status["phase"] == "Pending")["recovery"]["attempts"] == 0

    until(lambda: held.sandbox.kubectl("get", "node", victim["node"], check=False).returncode)
    held.sandbox.clear_fault(victim["node"])
    held.ready(NAME, after_epoch=before["epoch"])


def test_a_host_that_freezes_as_it_opens_its_chips_is_named(tenant):
    tenant.add_pool("v5e:2x4", "cold")
    tenant.sandbox.fault("hang", "cold-1")
    tenant.system("starting")

    reason, nodes, failure = blamed(tenant, 1, "starting")

    assert (reason, nodes) == ("WorkerUnresponsive", ["cold-1"])
    assert "in _open" in failure["stack"]
    assert "stack_dumps" not in failure["stack"]
    tenant.ready("starting", after_epoch=1)


def test_a_bad_pool_is_left_and_with_nowhere_to_go_the_system_gives_up(tenant):
    for pool in ("bad", "good"):
        tenant.add_pool("v5e:2x4", pool)
    tenant.sandbox.fault("wrong-answer", "bad-1")
    tenant.system("mover", recovery={"maxAttempts": 3})

    status = tenant.ready("mover")
    assert status["slices"][0]["nodePools"] == ["good"]
    assert [entry["nodePool"] for entry in status["recovery"]["avoided"]] == ["bad"]

    tenant.edit("mover", recovery={"maxAttempts": 2})
    tenant.sandbox.fault("no-tpu", "good-0")
    reinitialize(tenant, "mover")
    status = tenant.wait("mover", lambda status: status["phase"] == "Failed")
    assert condition(status, "Stalled")["reason"] == "NoDevices"
    until(lambda: not tenant.pods("mover"))
    assert not any(node["spec"].get("unschedulable") for node in tenant.list("nodes"))

    tenant.remove_pool("bad")
    tenant.sandbox.clear_fault("good-0")
    reinitialize(tenant, "mover")
    status = tenant.ready("mover", after_epoch=status["epoch"])

    tenant.remove_pool("good")
    tenant.add_pool("v5e:2x4", "good")
    tenant.ready("mover", after_epoch=status["epoch"])


def test_training_survives_a_kill_and_maintenance_and_ends_with_the_same_weights(tenant, tmp_path):
    tenant.add_pool("v5e:2x4", "first")
    worker = {"name": "worker", "volumeMounts": [{"name": "checkpoints", "mountPath": "/checkpoints"}]}
    volume = {"name": "checkpoints", "hostPath": {"path": str(tmp_path)}}
    tenant.system("train", template={"spec": {"containers": [worker], "volumes": [volume]}})
    program = (EXAMPLES / "train/train.py").read_text()
    command = ["python", "main.py", "--steps=60", "--checkpoint-dir=/checkpoints", "--checkpoint-every=10"]
    status = tenant.finished(tenant.run("train", program, command=command, start="Warm"))
    assert status["phase"] == "Succeeded", status["failure"].get("output")
    [undisturbed] = set(re.findall(r"weights sha256 (\w+)", tenant.output("train")))
    tenant.add_pool("v5e:2x4", "second")

    run = tenant.run("train", program, "disturbed", command=[*command, "--step-seconds=0.3"], start="Warm")
    until(lambda: list(tmp_path.glob("disturbed/10")))
    tenant.sandbox.fault("crash", "first-1")
    status = tenant.wait(run, lambda status: status["attempt"] == 2, "tpur")
    assert (status["failure"]["reason"], status["failure"]["node"]) == ("RuntimeCrashed", "first-1")
    until(lambda: list(tmp_path.glob("disturbed/20")))
    tenant.sandbox.fault("maintenance", "first-0")

    status = tenant.finished(run)
    assert (status["phase"], status["attempt"], status["restarts"]) == ("Succeeded", 3, 0), status
    assert status["failure"]["reason"] == "Maintenance"
    assert set(re.findall(r"weights sha256 (\w+)", tenant.output("train"))) == {undisturbed}
    assert tenant.ready("train")["slices"][0]["nodePools"] == ["second"]
    assert any("for maintenance at 20" in event["message"] for event in tenant.events("train"))
