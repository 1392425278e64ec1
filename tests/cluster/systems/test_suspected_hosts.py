"""Single hosts, whose node the real scheduler chooses. Kueue's gate is lifted by the test."""

import json

import pytest

from tests.cluster.tenant import manifest, until, workers
from tpusystem.api.admission import KUEUE_LABEL
from tpusystem.api.suspect import HardwareKind, record_name
from tpusystem_operator.kube import parse

GATE = {"name": "kueue.x-k8s.io/admission"}


@pytest.fixture
def confirm(tenant):
    names = []

    def confirm(node):
        machine = parse.node(json.loads(tenant.kubectl("get", "node", node, "-o", "json").stdout)).machine
        names.append(name := record_name(HardwareKind.NODE, machine))
        tenant.apply(manifest("TPUSuspect", name, {"kind": "Node", "id": machine, "verdict": "Confirmed"}))
        tenant.wait(name, lambda status: status.get("state") == "Confirmed", kind="tpususpect")
        return name

    yield confirm
    tenant.kubectl("delete", "tpususpects", *names)


def admit(tenant, pod):
    patch = {"spec": {"schedulingGates": [GATE | {"$patch": "delete"}]}}
    tenant.kubectl("patch", "pod", pod["metadata"]["name"], "-p", json.dumps(patch))


@pytest.mark.parametrize("is_queued", [False, True], ids=["alone", "under Kueue"])
def test_a_single_host_keeps_off_confirmed_nodes(tenant, light_workers, confirm, is_queued):
    pools = [tenant.add_pool("v5e:2x2", kubelet=False) for _ in range(3)]
    *bad, good = (tenant.pools[pool][0] for pool in pools)
    spec = {"accelerator": "v5e", "topology": "2x2", "nodePools": pools}
    if is_queued:
        spec["template"] = {"spec": {"schedulingGates": [GATE]}}
        tenant.apply(manifest("TPUSystem", "one", spec, labels={KUEUE_LABEL: "research"}))
        [waiting] = until(lambda: tenant.pods("one"))

    for node in bad:
        confirm(node)
    if is_queued:
        admit(tenant, waiting)
    else:
        tenant.apply(manifest("TPUSystem", "one", spec))

    assert [one["node"] for one in workers(tenant.ready("one"))] == [good]
    until(lambda: tenant.tpu("suspects", pools[0], check=False).returncode == 0)
    record = tenant.tpu("suspects", pools[0], "-o", "json").stdout
    seen = {
        one["name"]: one
        for one in json.loads(tenant.tpu("doctor", "-o", "json", check=False).stdout)["pools"]
    }
    assert seen[pools[0]]["suspects"] == [json.loads(record)["metadata"]["name"]]
    assert seen[pools[0]]["freeSlices"] == 0
    assert "namespace" not in json.loads(record)["metadata"]
    assert "no, confirmed bad" in tenant.tpu("pools").stdout
    [pod] = tenant.pods("one")
    [term] = pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"][
        "nodeSelectorTerms"
    ]
    assert [rule["values"] for rule in term["matchFields"]] == [[node] for node in sorted(bad)]


def test_a_verdict_never_lands_on_the_record_of_other_hardware(tenant, confirm):
    tenant.system("lists-the-pools", state="Shutdown")
    pool = tenant.add_pool("v5e:2x4", kubelet=False)
    node = tenant.pools[pool][0]
    name = confirm(node)
    until(lambda: tenant.tpu("suspects", pool, check=False).returncode == 0)

    of_the_pool = tenant.tpu("suspects", pool, "--clear", check=False)
    tenant.kubectl("delete", "node", node)
    tenant.wait(name, lambda status: status.get("gone"), kind="tpususpect")
    of_a_new_machine = tenant.tpu("suspects", node, "--clear", check=False)

    assert (of_the_pool.returncode, of_a_new_machine.returncode) == (1, 1)
    assert f"{name} is about the node {node}" in of_the_pool.stderr
    assert "has left the cluster" in of_a_new_machine.stderr
    assert tenant.status(name, "tpususpect")["state"] == "Confirmed"
    assert "is Cleared" in tenant.tpu("suspects", name, "--clear").stderr
