import json

import pytest

from tests.chart.rendering import documents, of_kind
from tests.cluster.tenant import condition, until, workers
from tests.environments import ROOT, run

EXAMPLES = ROOT / "examples"
MANIFESTS = sorted(EXAMPLES.rglob("*.yaml"))


@pytest.mark.parametrize("path", MANIFESTS, ids=lambda path: str(path.relative_to(EXAMPLES)))
def test_an_example_is_planned_and_applied_and_its_pods_are_accepted(tenant, path):
    objects = documents(path.read_text())

    applied = tenant.kubectl("apply", "--server-side", "--warnings-as-errors", "-f", path)

    assert len(applied.stdout.splitlines()) == len(objects)
    for system in of_kind(objects, "TPUSystem"):
        name = system["metadata"]["name"]
        planned = json.loads(tenant.tpu("plan", "-f", str(path), "-o", "json").stdout)
        assert not planned["warnings"]
        slices, spares = system["spec"].get("slices", 1), system["spec"].get("spareSlices", 0)
        hosts = planned["topology"]["hosts"] // slices * (slices + spares)
        until(
            lambda name=name, hosts=hosts: len(tenant.pods(name)) == hosts,
            lambda name=name: condition(tenant.status(name), "Ready"),
        )


def test_the_gate_verifies_a_pool_and_a_plain_job_then_runs_on_it(tenant):
    tenant.add_pool("v5e:2x4", name="pool-a")

    tenant.kubectl("apply", "-f", EXAMPLES / "gate" / "gate.yaml")
    tenant.kubectl("wait", "tpus/gate", "--for=condition=Ready", "--timeout=150s")
    gate = tenant.status("gate")
    assert (gate["phase"], gate["topology"]["devices"], tenant.pods("gate")) == ("Released", 8, [])

    tenant.kubectl("apply", "-f", EXAMPLES / "gate" / "job.yaml")
    until(lambda: tenant.status("plain", "job").get("conditions"))

    output = tenant.kubectl("logs", "-l", "batch.kubernetes.io/job-name=plain", "--tail=-1").stdout
    assert output.count("devices on each host: [4 4]") == 2, output
    nodes = {pod["spec"]["nodeName"] for pod in tenant.list("pods")}
    assert nodes == {worker["node"] for worker in workers(gate)}


def confirm_hardware(tenant, folder, *options):
    environment = tenant.sandbox.environment() | {"NAMESPACE": tenant.namespace}
    script = ROOT / "scripts" / "confirm-hardware"
    return run(script, "--accelerator=v5e", *options, env=environment, cwd=folder, check=False)


def test_the_script_for_hardware_does_not_take_the_sandbox_for_it(tenant, tmp_path):
    tenant.add_pool("v5e:2x4")

    done = confirm_hardware(tenant, tmp_path, "--topology=2x4")

    assert done.returncode == 3, done.stdout + done.stderr
    assert "every step passed, but the chips are simulated" in done.stdout
    assert done.stdout.count("the sum over 8 devices is 36") == 3
    assert not tenant.list("tpus,tpur")


def test_the_script_for_hardware_leaves_a_report_when_a_step_fails(tenant, tmp_path):
    tenant.add_pool("v5e:2x2")

    done = confirm_hardware(tenant, tmp_path, "--topology=2x2", "--image=sandbox.invalid/no-jax")

    assert done.returncode == 1, done.stdout + done.stderr
    assert "NOT CONFIRMED" in done.stderr
    assert len(list(tmp_path.iterdir())) == 1
    assert not tenant.list("tpus")
