"""Kueue itself does not run here. Its resources are stand-ins that accept any spec."""

import json

import pytest

from tests.cluster.tenant import manifest
from tpusystem.api import buckets

GROUP = "kueue.x-k8s.io"
SCOPES = {"LocalQueue": "Namespaced", "ClusterQueue": "Cluster", "AdmissionCheck": "Cluster"}
SUBJECTS = ("Kueue", "Host network", "Node selectors", "Connection")


def definition(kind):
    plural, schema = f"{kind.lower()}s", {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": SCOPES[kind],
            "names": {"kind": kind, "plural": plural},
            "versions": [
                {"name": "v1beta2", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
            ],
        },
    }


def together(*items):
    return {"apiVersion": "v1", "kind": "List", "items": items}


def of_kueue(kind, name, **spec):
    return {"apiVersion": f"{GROUP}/v1beta2", "kind": kind, "metadata": {"name": name}, "spec": spec}


def cluster_queue(name, check, *covered):
    return of_kueue(
        "ClusterQueue",
        name,
        resourceGroups=[{"coveredResources": ["google.com/tpu", *covered]}],
        admissionChecksStrategy={"admissionChecks": [{"name": check}]},
    )


def system(name, pod, **spec):
    shape = {"accelerator": "v5e", "topology": "2x2", "state": "Shutdown"}
    return manifest("TPUSystem", name, shape | spec | {"template": {"spec": pod}})


def warnings(tenant):
    checks = json.loads(tenant.tpu("doctor", "-o", "json", check=False).stdout)["findings"]
    found = [check for check in checks if check["subject"] in SUBJECTS]
    assert all(check["verdict"] == "warning" for check in found), found
    return [check["message"] for check in found]


@pytest.fixture
def queued(tenant):
    names = [f"crd/{definition(kind)['metadata']['name']}" for kind in SCOPES]
    tenant.apply(together(*map(definition, SCOPES)))
    tenant.kubectl("wait", "--for=condition=Established", *names)
    yield tenant
    tenant.kubectl("delete", *names)


def test_doctor_names_each_mismatch_and_not_what_is_set_up_well(queued):
    bucket = {"name": "data", "csi": {"driver": buckets.DRIVER, "volumeAttributes": {"bucketName": "data"}}}
    on_the_host = {"hostNetwork": True, "volumes": [bucket]}
    in_a_class = {"nodeSelector": {"cloud.google.com/compute-class": "tpus"}}
    queued.apply(
        together(
            of_kueue("AdmissionCheck", "slices", controllerName="accelerator.gke.io/slice"),
            of_kueue("AdmissionCheck", "other", controllerName="example.com/other"),
            cluster_queue("narrow", "slices", "cpu"),
            cluster_queue("wide", "other", "cpu", "memory", "ephemeral-storage"),
            of_kueue("LocalQueue", "default", clusterQueue="narrow"),
            of_kueue("LocalQueue", "sound", clusterQueue="wide"),
            system("as-the-node", on_the_host),
            system("as-itself", on_the_host | {"serviceAccountName": "default"}),
            system("pinned", in_a_class, nodePools=["a"]),
            system("unpinned", in_a_class),
        )
    )

    found = warnings(queued)

    beginnings = [
        f"The LocalQueue default takes every pod in {queued.namespace}.",
        "The ClusterQueue narrow, behind default, does not cover memory or ephemeral-storage,",
        "The ClusterQueue narrow, behind default, has Google's admission check",
        "as-the-node has hostNetwork",
        "pinned has nodePools beside a compute class",
    ]
    assert len(found) == len(beginnings), found
    assert all(map(str.startswith, found, beginnings)), found


def test_without_kueue_doctor_says_nothing_of_it(tenant):
    assert warnings(tenant) == []
