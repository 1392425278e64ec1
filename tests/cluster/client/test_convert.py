import json

from tpusystem.model import labels


def test_a_converted_job_runs_with_its_index_and_its_secret(tenant):
    tenant.add_pool("v6e:2x4:4")
    tenant.kubectl("create", "secret", "generic", "hub", "--from-literal=token=it's $ecret")
    container = {
        "name": "main",
        "image": "trainer:1",
        "command": ["echo", "host $(JOB_COMPLETION_INDEX) has $(TOKEN)"],
        "env": [{"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "hub", "key": "token"}}}],
        "resources": {"limits": {labels.TPU_RESOURCE: 4}},
    }
    selector = {labels.ACCELERATOR: "tpu-v6e-slice", labels.TOPOLOGY: "2x4"}
    pod = {"spec": {"restartPolicy": "Never", "nodeSelector": selector, "containers": [container]}}
    spec = {"completionMode": "Indexed", "parallelism": 2, "completions": 2, "template": pod}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "old"}, "spec": spec}

    converted = tenant.tpu("convert", "-f", "-", input=json.dumps(job)).stdout
    # Otherwise the pods would go, with their logs, as soon as the run has ended.
    tenant.kubectl(
        "apply", "-f", "-", input=converted.replace("idleShutdownSeconds: 0", "idleShutdownSeconds: 600")
    )

    assert tenant.finished("old")["phase"] == "Succeeded"
    assert all(f"host {index} has it's $ecret\n" in tenant.output("old") for index in (0, 1))
