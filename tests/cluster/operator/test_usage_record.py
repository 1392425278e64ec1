"""`usage` after deletions, with the chart's own roles and a real API server."""

import json

import tpusystem
from tests.cluster.tenant import until
from tpusystem.api.usage_record import CONFIG_MAP, read_record


def test_hours_outlast_a_system_and_its_runs(tenant, tmp_path):
    viewer = str(tenant.kubeconfig_for(tmp_path, "view"))

    def hours(by):
        shown = tenant.tpu("--kubeconfig", viewer, "usage", f"--by={by}", "-o", "json").stdout
        return {row["name"]: row["total"] for row in json.loads(shown)["rows"]}

    tenant.add_pool("v6e:2x2")
    tenant.system("demo", "v6e", "2x2")
    with tpusystem.connect(tenant.namespace, kubeconfig=tenant.sandbox.kubeconfig) as client:
        client.run("demo", ["sleep", "1"], labels={"project": "p"}).wait(tenant.patience)
    before = hours("project")

    tenant.kubectl("delete", "tpur,tpus", "--all")
    after = hours("project")

    assert abs(after["p"] - before["p"]) < 1e-6 < before["p"]
    assert after["(no run)"] >= before["(no run)"] > 0
    until(lambda: not read_record(tenant.get("configmap", CONFIG_MAP)).readings)
    assert hours("system").keys() == {"demo"}
