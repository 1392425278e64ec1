import json
import re
import shutil

import pytest
import yaml

from tests.chart.rendering import CHART
from tests.cluster import replicas
from tests.cluster.tenant import Tenant, condition, until
from tests.environments import ROOT

OPERATOR = "system:serviceaccount:tpusystem:tpusystem"
RESTRICTED = "pod-security.kubernetes.io/enforce=restricted"
CRDS = ("tpusystems.tpusystem.dev", "tpuruns.tpusystem.dev")
SUSPECTS = "tpususpects.tpusystem.dev"


@pytest.fixture
def release(sandbox):
    """For a test that changes the shared release."""
    yield
    sandbox.install_operator()
    replicas.wait_until_caught_up(sandbox)


def read(sandbox, *args):
    return json.loads(sandbox.kubectl("get", *args, "--output=json").stdout)


def may(sandbox, user, request, namespace=None):
    where = f"--namespace={namespace}" if namespace else "--all-namespaces"
    answer = sandbox.kubectl("auth", "can-i", *request.split(), where, f"--as={user}", check=False)
    return {"yes": True, "no": False}[answer.stdout.split()[0]]


def grants(sandbox, role):
    return {
        (group, resource, verb)
        for rule in read(sandbox, "clusterrole", role)["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


def test_the_operator_reads_no_secret_but_its_own(sandbox):
    assert may(sandbox, OPERATOR, "get secrets/tpusystem-ca", "tpusystem")
    for verb in ("get", "list", "watch"):
        for namespace in (None, "default", "tpusystem"):
            assert not may(sandbox, OPERATOR, f"{verb} secrets", namespace)


def test_kubernetes_own_roles_take_in_systems_and_runs(sandbox, tenant):
    for role in ("view", "edit", "admin"):
        tenant.kubectl("create", "rolebinding", role, f"--clusterrole={role}", f"--user={role}-user")

    def allowed(role, request):
        return may(sandbox, f"{role}-user", request, tenant.namespace)

    for kind in CRDS:
        until(lambda kind=kind: allowed("view", f"list {kind}") and allowed("admin", f"create {kind}"))
        assert allowed("edit", f"create {kind}")
        assert not allowed("view", f"create {kind}")
        assert not allowed("admin", f"patch {kind} --subresource=status")


def test_our_roles_add_nothing_else_to_kubernetes_own(sandbox):
    view = grants(sandbox, "system:aggregate-to-view")
    edit = view | grants(sandbox, "system:aggregate-to-edit")

    for ours, theirs in (("tpusystem-view", view), ("tpusystem-edit", edit)):
        added = {f"{resource}.{group}" for group, resource, _ in grants(sandbox, ours) - theirs}
        assert added == {*CRDS, SUSPECTS}
        # Only the cluster's owner may confirm that hardware is bad.
        verbs = {verb for _, resource, verb in grants(sandbox, ours) if resource.startswith("tpususpects")}
        assert verbs <= {"get", "list", "watch"}


def test_the_operators_pods_pass_pod_security_restricted(sandbox, tenant):
    sandbox.kubectl("label", "namespace", tenant.namespace, RESTRICTED)
    tenant.kubectl("create", "serviceaccount", "tpusystem")
    spec = read(sandbox, "deployment", "tpusystem", "--namespace=tpusystem")["spec"]["template"]["spec"]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "operator"}}

    tenant.apply(pod | {"spec": spec}, "--dry-run=server")

    refusal = tenant.apply(pod | {"spec": spec | {"securityContext": {}}}, "--dry-run=server", check=False)
    assert "violates PodSecurity" in refusal.stderr


def test_workers_pass_pod_security_restricted_and_a_privileged_template_does_not(sandbox, tenant):
    sandbox.kubectl("label", "namespace", tenant.namespace, RESTRICTED)
    tenant.add_pool("v5e:2x2", nodes=3)
    privileged = {"spec": {"containers": [{"name": "worker", "securityContext": {"privileged": True}}]}}

    tenant.system("default-image", topology="2x2")
    tenant.system("own-image", topology="2x2", image="registry.example.com/mine:1")
    tenant.system("privileged", topology="2x2", template=privileged)

    refused = tenant.wait("privileged", lambda status: condition(status, "Ready")["reason"] == "PodRefused")
    assert "violates PodSecurity" in condition(refused, "Ready")["message"]
    assert not tenant.pods("privileged")
    tenant.ready("default-image")
    tenant.ready("own-image")


def test_alerts_and_docs_name_metrics_that_the_operator_has(sandbox):
    served = set(re.findall(r"# TYPE (tpusystem_\w+)", replicas.metrics_page(sandbox)))

    def named_in(path):
        return set(re.findall(r"tpusystem_\w+", path.read_text()))

    assert named_in(CHART / "files" / "alerts.yaml") <= served
    documented = {name.removesuffix("_bucket") for name in named_in(ROOT / "docs/reference/metrics.md")}
    assert documented == {name for name in served if not name.endswith("_created")}


def test_crds_upgrade_with_the_chart_and_stay_when_left_out(sandbox, release, tmp_path):
    newer = shutil.copytree(CHART, tmp_path / "chart")
    path = newer / "files" / "tpuruns.yaml"
    crd = yaml.safe_load(path.read_text())
    crd["spec"]["names"]["shortNames"].append("newer")
    path.write_text(yaml.safe_dump(crd))

    sandbox.install_operator({"networkPolicy": {"enabled": True}}, chart=newer)
    upgraded = read(sandbox, "crd", crd["metadata"]["name"])
    assert "newer" in upgraded["spec"]["names"]["shortNames"]

    sandbox.install_operator({"crds": {"install": False}})
    assert read(sandbox, "crd", crd["metadata"]["name"])["spec"] == upgraded["spec"]


def test_listed_namespaces_work_with_no_rights_elsewhere(sandbox, tenant, module_tenant, release):
    outsider = module_tenant
    tenant.add_pool("v5e:2x2", nodes=2)

    sandbox.install_operator({"watchNamespaces": [tenant.namespace]})
    until(lambda: len(read(sandbox, "pods", "--namespace=tpusystem")["items"]) == 2)
    outsider.system("ignored", topology="2x2")
    tenant.system("served", topology="2x2")

    assert tenant.finished(tenant.run("served", "print('hello')"))["phase"] == "Succeeded"
    assert outsider.status("ignored")["observedGeneration"] == -1
    for request in ("list pods", "create pods", "get configmaps", "create events", f"list {CRDS[0]}"):
        assert may(sandbox, OPERATOR, request, tenant.namespace)
        assert not may(sandbox, OPERATOR, request, outsider.namespace)
    outsider.kubectl("delete", "tpus", "ignored")


def test_removal_never_hangs_and_a_reinstall_finds_its_systems(sandbox, tenant, release):
    tenant.add_pool("v5e:2x2", nodes=2)
    doomed = Tenant(sandbox).__enter__()
    tenant.system("kept", topology="2x2")
    # Kubernetes looks at a deleted namespace again only after half of its pods' grace period.
    doomed.system("doomed", topology="2x2", template={"spec": {"terminationGracePeriodSeconds": 6}})
    before = tenant.ready("kept")
    doomed.ready("doomed")
    (pod,) = tenant.pods("kept")
    processes = tenant.pids(pod["metadata"]["name"])

    sandbox.helm("uninstall", "tpusystem", "--namespace=tpusystem", "--wait", "--timeout=2m")
    until(lambda: not read(sandbox, "pods", "--namespace=tpusystem")["items"])
    sandbox.kubectl("delete", "namespace", doomed.namespace, "--timeout=2m")
    sandbox.kubectl("get", "crd", *CRDS, SUSPECTS)
    sandbox.install_operator()

    # Only the agent's answer to the new operator can end this.
    tenant.tpu("check", "kept")
    assert tenant.ready("kept")["epoch"] == before["epoch"]
    assert tenant.pids(pod["metadata"]["name"]) == processes
