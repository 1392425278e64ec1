import os
import signal

import pytest

from tests.cluster.tenant import condition, holds, until, workers


def waiting_for(tenant, name, reason):
    status = tenant.wait(name, lambda status: condition(status, "Ready").get("reason") == reason)
    return status["phase"], condition(status, "Ready")["message"]


def test_a_system_waits_for_its_pool_and_a_rival_waits_for_the_system(tenant, light_workers):
    tenant.system("first")
    phase, message = waiting_for(tenant, "first", "Unschedulable")
    assert phase == "Pending"
    assert "0 of 2 hosts are placed" in message
    assert "The cluster has no pool of this shape." in message
    [first_pod] = [pod for pod in tenant.pods("first") if "schedulingGates" not in pod["spec"]]
    assert "cloud.google.com/gke-nodepool" not in first_pod["spec"]["nodeSelector"]
    tenant.system("second")
    waiting_for(tenant, "second", "Unschedulable")

    pool = tenant.add_pool("v5e:2x4", kubelet=False)
    assert tenant.ready("first")["slices"][0]["nodePools"] == [pool]
    held = f"The pool {pool} is held by the system first."
    assert (
        tenant.wait("second", lambda status: held in condition(status, "Ready")["message"])["phase"]
        == "Pending"
    )

    tenant.kubectl("delete", "tpus", "first")
    assert tenant.ready("second")["slices"][0]["nodePools"] == [pool]


def test_placement_honours_the_template_and_other_workloads(tenant):
    spot = {"cloud.google.com/gke-spot": "true"}
    tenant.add_pool("v5e:2x4", "a-on-demand")
    tenant.add_pool("v5e:2x4", "b-taken", labels=spot)
    tenant.add_pool("v5e:2x4", "c-tainted", labels=spot, taints=["team=other:NoSchedule"])
    tenant.add_pool("v5e:2x4", "d-right", labels=spot, taints=["team=ours:NoSchedule"])
    container = {"name": "main", "image": "any", "command": ["sleep", "600"]}
    spec = {
        "nodeName": "b-taken-1",
        "containers": [container | {"resources": {"limits": {"google.com/tpu": 4}}}],
    }
    tenant.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "other"}, "spec": spec})
    tenant.kubectl("wait", "--for=condition=Ready", "pod/other")

    tolerations = [{"key": "team", "value": "ours", "effect": "NoSchedule"}]
    tenant.system("picky", template={"spec": {"nodeSelector": spot, "tolerations": tolerations}})

    assert tenant.wait("picky", lambda status: holds(status, "Scheduled"))["slices"][0]["nodePools"] == [
        "d-right"
    ]


@pytest.mark.parametrize(
    ("image", "reason", "phase", "words"),
    [
        ("sandbox.invalid/missing", "ImagePullFailed", "Pending", "sandbox.invalid/missing"),
        ("sandbox.invalid/no-python", "PythonMissing", "Failed", "no Python 3.10 or later"),
        ("sandbox.invalid/no-jax", "JaxMissing", "Failed", "No module named 'jax'"),
    ],
)
def test_a_broken_image_shows_in_status(tenant, image, reason, phase, words):
    tenant.add_pool("v5e:2x2", nodes=1)
    tenant.system("broken", topology="2x2", image=image)

    seen_phase, message = waiting_for(tenant, "broken", reason)

    assert seen_phase == phase
    assert words in message


def test_a_pod_refused_by_quota_shows_in_status_until_the_quota_goes(tenant):
    tenant.add_pool("v5e:2x2", nodes=1)
    tenant.kubectl("create", "quota", "none", "--hard=pods=0")
    until(lambda: tenant.get("quota", "none")["status"].get("used"))
    tenant.system("refused", topology="2x2")
    assert "exceeded quota: none" in waiting_for(tenant, "refused", "PodRefused")[1]

    tenant.kubectl("delete", "quota", "none")

    tenant.ready("refused")


def test_a_timeout_names_the_worker_that_did_not_arrive(tenant):
    tenant.add_pool("v5e:2x4")
    worker = {
        "name": "WORKER",
        "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['tpusystem.dev/worker']"}},
    }
    script = 'trap exit TERM; [ "$WORKER" = 0 ] || { sleep 600 & wait; }'
    slow = {"name": "slow", "image": "any", "command": ["sh", "-c", script], "env": [worker]}
    tenant.system("late", template={"spec": {"initContainers": [slow]}}, recovery={"maxAttempts": 1})
    until(lambda: "1 of 2 agents" in condition(tenant.status("late"), "Ready").get("message", ""))

    tenant.edit("late", timeouts={"initializeSeconds": 1})

    failure = tenant.wait("late", lambda status: holds(status, "Stalled"))["lastFailure"]
    assert failure["reason"] == "InitializationTimedOut"
    assert [culprit["worker"] for culprit in failure["culprits"]] == [1]
    until(lambda: not tenant.pods("late"))


def test_a_timeout_names_the_worker_that_is_behind_in_start_up(tenant):
    tenant.add_pool("v5e:2x4")
    tenant.system("behind")
    late = workers(tenant.ready("behind"))[1]
    helper = tenant.pids(late["pod"])[1]
    os.kill(helper, signal.SIGSTOP)

    tenant.edit("behind", timeouts={"initializeSeconds": 3}, initializeToken="again")

    failure = tenant.wait("behind", lambda status: "lastFailure" in status)["lastFailure"]
    assert failure["reason"] == "InitializationTimedOut"
    assert [culprit["node"] for culprit in failure["culprits"]] == [late["node"]]
    tenant.edit("behind", timeouts={"initializeSeconds": 300})
    tenant.ready("behind", after_epoch=failure["epoch"])
