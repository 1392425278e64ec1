"""Mistakes, restores and awkward neighbours, as the real API server lets them happen."""

import json

import pytest

from tests.cluster import replicas
from tests.cluster.tenant import condition, holds, manifest, sharing, until, workers
from tpusystem.model import labels

WAITS_FOR_A_FILE = """
import os, time
print("waiting", os.getpid())
while not os.path.exists("/shared/go"):
    time.sleep(0.05)
"""


def restarts_of_the_operator(sandbox):
    pods = replicas.operator_pods(sandbox).values()
    return sum(pod["status"]["containerStatuses"][0]["restartCount"] for pod in pods)


def test_a_run_outlives_bad_edits_a_lost_label_and_a_wiped_status(tenant, tmp_path):
    tenant.add_pool("v5e:2x4")
    template = sharing(tmp_path)
    tenant.system("sturdy", template=template)
    pod = workers(tenant.ready("sturdy"))[1]["pod"]
    uids = tenant.pod_uids("sturdy")

    no_volume = {"containers": [{"name": "worker", "volumeMounts": [{"name": "none", "mountPath": "/x"}]}]}
    for mistake, words in (({"nodeSelecter": {"a": "b"}}, "nodeSelecter"), (no_volume, 'Not found: "none"')):
        tenant.system("sturdy", template={"spec": mistake})
        status = tenant.wait("sturdy", lambda status: holds(status, "Stalled"))
        assert (status["phase"], words in condition(status, "Stalled")["message"]) == ("Ready", True)
    tenant.system("sturdy", template=template)
    tenant.ready("sturdy")
    run = tenant.run("sturdy", WAITS_FOR_A_FILE)
    tenant.wait_for_output("sturdy", "waiting", count=2)

    tenant.kubectl("label", "pod", pod, "tpusystem.dev/system-", "tpusystem.dev/worker-")
    until(lambda: tenant.get("pod", pod)["metadata"]["labels"].get("tpusystem.dev/worker") == "1")
    wipe = json.dumps([{"op": "replace", "path": "/status", "value": {}}])
    tenant.kubectl("patch", "tpus", "sturdy", "--subresource=status", "--type=json", "-p", wipe)
    tenant.wait("sturdy", lambda status: status.get("activeRun", {}).get("name") == run)
    (tmp_path / "go").touch()

    status = tenant.finished(run)
    assert (status["phase"], status["attempt"]) == ("Succeeded", 1)
    assert "lastFailure" not in tenant.ready("sturdy")
    assert (tenant.pod_uids("sturdy"), tenant.output("sturdy").count("waiting")) == (uids, 2)


def test_the_deepest_and_largest_objects_concern_only_their_owners(tenant):
    tenant.add_pool("v5e:2x2", nodes=1)
    restarts = restarts_of_the_operator(tenant.sandbox)
    for name, depth in (("deep", 600), ("deepest", 9900)):
        spec = {"accelerator": "v5e", "topology": "2x2", "template": {"spec": {"a": "HERE"}}}
        nest = '{"a":' * depth + "1" + "}" * depth
        document = json.dumps(manifest("TPUSystem", name, spec)).replace('"HERE"', nest)
        path = f"/apis/tpusystem.dev/v1alpha1/namespaces/{tenant.namespace}/tpusystems"
        tenant.sandbox.kubectl("create", "--raw", path, "-f", "-", input=document)
    # As JSON, each of these characters takes six bytes.
    container = {"name": "main", "image": "any", "args": ["<" * 1_000_000]}
    large = {"containers": [container], "schedulingGates": [{"name": "a.b/never"}]}
    pod = json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "large"}, "spec": large})
    tenant.sandbox.kubectl(
        "create", "--raw", f"/api/v1/namespaces/{tenant.namespace}/pods", "-f", "-", input=pod
    )

    for name in ("deep", "deepest"):
        assert "nested over 32 levels" in tenant.wait_for_event(name, "InvalidSpec")["message"]
    assert restarts_of_the_operator(tenant.sandbox) == restarts
    replicas.kill_leader(tenant.sandbox)
    tenant.system("modest", topology="2x2")
    tenant.ready("modest")


def test_a_run_too_large_for_a_status_holds_up_no_other(tenant):
    tenant.add_pool("v5e:2x2", nodes=1)
    tenant.system("shared", topology="2x2")
    path = f"/apis/tpusystem.dev/v1alpha1/namespaces/{tenant.namespace}/tpuruns"

    def create(size):
        # Admission counts characters, and each of these takes three bytes.
        spec = {"system": "shared", "command": ["true"], "files": {"big": "€" * size}}
        document = json.dumps(manifest("TPURun", "huge", spec), ensure_ascii=False)
        return tenant.sandbox.kubectl("create", "--raw", path, "-f", "-", input=document, check=False)

    assert any(create(size).returncode == 0 for size in range(524_200, 523_000, -50))
    tenant.wait_for_event("huge", "StatusRefused")

    assert tenant.finished(tenant.run("shared", command=["true"]))["phase"] == "Succeeded"
    tenant.edit("shared", state="Shutdown")
    tenant.wait("shared", lambda status: status["phase"] == "Shutdown")


def test_a_pod_that_is_deleted_as_it_starts_does_not_sit_out_its_grace_period(tenant):
    tenant.add_pool("v5e:2x2", nodes=1)
    tenant.system("brief", topology="2x2", template={"spec": {"terminationGracePeriodSeconds": 3600}})
    seen = set()
    for _ in range(3):
        [name] = until(lambda: {pod["metadata"]["name"] for pod in tenant.pods("brief")} - seen)
        until(lambda name=name: tenant.pids(name))
        tenant.kubectl("delete", "pod", name, "--wait=false")
        seen.add(name)
        until(lambda: seen.isdisjoint(pod["metadata"]["name"] for pod in tenant.pods("brief")))


@pytest.mark.parametrize(("image", "phase"), [("any", "Succeeded"), ("sandbox.invalid/missing", "Cancelled")])
def test_a_detached_run_outlives_its_own_system_and_takes_its_code_along(tenant, tmp_path, image, phase):
    tenant.add_pool("v5e:2x2", nodes=1)
    (tmp_path / "main.py").write_text("print('done')")
    shape = ["--accelerator", "v5e", "--topology", "2x2", "--image", image]
    flags = ["--rm", "--detach", "--discard", "--name", "job"]
    tenant.tpu("run", "once", *flags, *shape, "--", "python", "main.py", cwd=tmp_path)
    if phase == "Cancelled":
        tenant.wait_for_event("once", "ImagePullFailed")
        tenant.tpu("cancel", "job")

    assert tenant.finished("job")["phase"] == phase

    def names(kinds):
        return {item["metadata"]["name"] for item in tenant.list(kinds)} - {
            "tpusystem-usage",
            "kube-root-ca.crt",
        }

    until(lambda: names("tpus,tpur,pods") == {"job"}, lambda: names("tpus,tpur,pods"))
    assert labels.chunk_name("once", tenant.get("tpur", "job")["spec"]["archive"]) in names("configmaps")
    tenant.kubectl("delete", "tpur", "job")
    until(lambda: not names("configmaps"), lambda: names("configmaps"))
