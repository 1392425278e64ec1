"""Kueue itself does not run here. The test makes the changes that its webhook and controller would."""

import json

import pytest

from tests.cluster.tenant import condition, manifest, until, workers

GATE, FINALIZER = "kueue.x-k8s.io/admission", "kueue.x-k8s.io/managed"
WORKLOADS = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "workloads.kueue.x-k8s.io"},
    "spec": {
        "group": "kueue.x-k8s.io",
        "scope": "Namespaced",
        "names": {"kind": "Workload", "plural": "workloads"},
        "versions": [
            {
                "name": "v1beta2",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": {"type": "object"}},
            }
        ],
    },
}


@pytest.fixture
def queued(tenant):
    tenant.apply(WORKLOADS)
    tenant.kubectl("wait", "--for=condition=Established", "crd/workloads.kueue.x-k8s.io")
    yield tenant
    tenant.kubectl("delete", "crd", "workloads.kueue.x-k8s.io")


def admit(tenant, flavor):
    """Returns the group's name."""

    def gated():
        pods = [
            pod for pod in tenant.pods("fair") if {"name": GATE} in pod["spec"].get("schedulingGates", [])
        ]
        return pods if len(pods) == 2 else None

    pods = until(gated)
    [group] = {pod["metadata"]["labels"]["kueue.x-k8s.io/pod-group-name"] for pod in pods}
    assert pods[0]["spec"]["nodeSelector"] == pods[1]["spec"]["nodeSelector"]
    assert "cloud.google.com/gke-nodepool" not in pods[0]["spec"]["nodeSelector"]
    assert pods[0]["metadata"]["annotations"]["kueue.x-k8s.io/pod-group-total-count"] == "2"
    tenant.apply({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "Workload", "metadata": {"name": group}})
    patch = {
        "metadata": {"finalizers": [FINALIZER]},
        "spec": {"nodeSelector": {"flavor": flavor}, "schedulingGates": [{"name": GATE, "$patch": "delete"}]},
    }
    for pod in pods:
        tenant.kubectl("patch", "pod", pod["metadata"]["name"], "-p", json.dumps(patch))
    return group


def test_admission_flavor_preemption_and_deletion(queued, light_workers):
    for flavor in ("on-demand", "spot"):
        queued.add_pool("v5e:2x4", flavor, labels={"flavor": flavor}, kubelet=False)
    spec = {
        "accelerator": "v5e",
        "topology": "2x4",
        "template": {"spec": {"schedulingGates": [{"name": GATE}]}},
    }
    queued.apply(manifest("TPUSystem", "fair", spec, labels={"kueue.x-k8s.io/queue-name": "research"}))
    status = queued.wait(
        "fair", lambda status: condition(status, "Ready").get("reason") == "WaitingForAdmission"
    )
    assert (status["phase"], status["slices"]) == ("Pending", [{}])

    first = admit(queued, "spot")
    status = queued.ready("fair")
    assert status["slices"][0]["nodePools"] == ["spot"]

    target = {
        "type": "TerminationTarget",
        "status": "True",
        "reason": "WorkloadEvicted",
        "message": "Preempted",
    }
    for worker in workers(status):
        patch = json.dumps({"status": {"conditions": [target]}})
        # The operator may have answered the first pod's eviction by deleting the rest.
        queued.kubectl(
            "patch", "pod", worker["pod"], "--subresource=status", "-p", patch, check=not worker["id"]
        )
        queued.kubectl("delete", "pod", worker["pod"], "--wait=false", "--ignore-not-found")
    status = queued.wait("fair", lambda status: status["phase"] == "Pending")
    assert (status["lastFailure"]["reason"], status["recovery"]["attempts"]) == ("Preempted", 0)
    until(lambda: not queued.list("workloads"))

    assert admit(queued, "on-demand") != first
    assert queued.ready("fair")["slices"][0]["nodePools"] == ["on-demand"]

    queued.kubectl("delete", "tpus", "fair")
    until(lambda: not queued.pods("fair") and not queued.list("workloads"))
