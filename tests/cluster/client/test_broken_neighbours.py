"""The client and the CLI beside resources that the API server takes, but that Python cannot read whole."""

import json
import tarfile

import pytest

import tpusystem
from tests.cluster.tenant import manifest
from tpusystem.client.errors import ClusterWarning, Malformed

# A valid time to Go, and none to Python.
YEAR_ZERO = "0000-01-01T00:00:00Z"


@pytest.fixture(scope="module")
def tenant(module_tenant):
    tenant = module_tenant
    for name in ("good", "odd"):
        tenant.system(name, state="Shutdown")
        tenant.wait(name, lambda status: status["phase"] == "Shutdown")
    for name in ("good-run", "odd-run"):
        tenant.finished(tenant.run("good", name=name, command=["true"], cancel=True))
    for resource, field in (("tpus/odd", "idleSince"), ("tpur/odd-run", "startTime")):
        change = json.dumps({"status": {field: YEAR_ZERO}})
        tenant.kubectl("patch", resource, "--subresource=status", "--type=merge", "-p", change)
    spec = {"accelerator": "v5e", "topology": "2x2", "state": "Shutdown", "template": {"spec": {"a": "HERE"}}}
    deep = json.dumps(manifest("TPUSystem", "deep", spec)).replace('"HERE"', "[" * 1500 + "]" * 1500)
    tenant.kubectl("create", "-f", "-", input=deep)
    return tenant


def test_listing_commands_name_them_and_go_on(tenant, tmp_path):
    listing, one = tenant.tpu("status"), tenant.tpu("status", "good")
    data = json.loads(tenant.tpu("status", "-o", "json").stdout)
    tenant.tpu("report", "-f", str(tmp_path / "report.tgz"))

    assert [line.split()[0] for line in listing.stdout.splitlines()[1:]] == ["deep", "good"]
    assert f"TPUSystem {tenant.namespace}/deep is nested too deeply" in listing.stderr
    assert f"TPUSystem {tenant.namespace}/odd cannot be read. status.idleSince" in listing.stderr
    assert "good-run" in one.stdout
    assert f"TPURun {tenant.namespace}/odd-run cannot be read" in one.stderr
    assert [item["metadata"]["name"] for item in data["items"]] == ["deep", "good", "odd"]
    with tarfile.open(tmp_path / "report.tgz") as archive:
        assert any(name.endswith("/systems.yaml") for name in archive.getnames())


def test_a_command_on_a_malformed_one_gives_one_line(tenant):
    [line] = tenant.tpu("logs", "-f", "odd-run", check=False).stderr.splitlines()

    assert line.startswith(f"Error: TPURun {tenant.namespace}/odd-run cannot be read. status.startTime")


def test_the_client_works_beside_them(tenant, tmp_path):
    (tmp_path / "main.py").write_text("pass")

    with tpusystem.connect(tenant.namespace, kubeconfig=tenant.sandbox.kubeconfig) as client:
        with pytest.warns(ClusterWarning):
            assert client.initialized_systems() == {}
        with pytest.raises(Malformed, match="idleSince"):
            client.get_system("odd")
        assert client.run("good", "python main.py", directory=tmp_path).uploaded_bytes
