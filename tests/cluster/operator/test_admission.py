import json

import pytest

from tests.cluster.tenant import condition, holds, manifest

SYSTEM = {"accelerator": "v5e", "topology": "4x4"}
RUN = {"system": "none", "command": ["python", "main.py"]}


def attempt(tenant, kind, spec):
    document = json.dumps(manifest(kind, "trial", spec))
    return tenant.kubectl("create", "--dry-run=server", "-f", "-", input=document, check=False)


@pytest.mark.parametrize(
    ("spec", "advice"),
    [
        ({"accelerator": "v9"}, "The accelerator 'v9' is unknown. Use v4, v5e, v5p, v6e or tpu7x"),
        ({"topology": "four"}, "The topology 'four' is malformed. Write the chips along each axis"),
        ({"topology": "16x16", "slices": 65}, "at most 4,096 hosts"),
        ({"topology": "999999x999999x999999"}, "at most 4,096 hosts"),
        ({"accelerator": "v5p-8192", "topology": None, "slices": 5}, "at most 4,096 hosts"),
        ({"template": {"spec": {"nodeName": "mine"}}}, "spec.template.spec.nodeName is set by tpusystem"),
        ({"template": {"spec": {"containers": [{"name": "worker", "image": "x"}]}}}, "Use spec.image"),
        ({"replication": {"coresPerReplica": 3}}, "supported values"),
    ],
)
def test_a_bad_system_is_refused_at_apply(module_tenant, spec, advice):
    assert advice in attempt(module_tenant, "TPUSystem", SYSTEM | spec).stderr


@pytest.mark.parametrize(
    "spec",
    [
        {"accelerator": " v5litepod ", "topology": "4X4"},
        {"accelerator": "tpu7x-4x4x4", "topology": None},
        {"accelerator": "tpu-v6e-16", "topology": None},
        {"accelerator": "ct5lp-hightpu-8t", "topology": None},
        {"accelerator": "tpu-v5-lite-podslice", "topology": "4×4"},
        {"topology": "16x16", "slices": 64},
        {"accelerator": "v5p-8192", "topology": None, "slices": 4},
        {"accelerator": "v5e-256", "topology": None, "slices": 64},
    ],
)
def test_other_spellings_and_the_limit_itself_are_accepted(module_tenant, spec):
    assert attempt(module_tenant, "TPUSystem", SYSTEM | spec).stderr == ""


@pytest.mark.parametrize(
    ("spec", "advice"),
    [
        ({"start": "Warm", "env": [{"name": "XLA_FLAGS", "value": "x"}]}, "in the system's spec.template"),
        ({"env": [{"name": "TPU_WORKER_ID", "value": "1"}]}, "its place in the slice"),
        ({"command": []}, "at least 1 items"),
        ({"files": {"a": "x" * 700_000, "b": "x" * 700_000}}, "over 512 KiB"),
        ({"command": ["x" * 100_000] * 14}, "over 512 KiB"),
        ({"env": [{"name": f"V{n}", "value": "x" * 100_000} for n in range(14)]}, "over 512 KiB"),
    ],
)
def test_a_bad_run_is_refused_at_apply(module_tenant, spec, advice):
    assert advice in attempt(module_tenant, "TPURun", RUN | spec).stderr


def test_only_cancel_and_priority_can_be_changed_in_a_run(module_tenant):
    run = module_tenant.run("none", command=["true"])
    for change in ('{"command": ["false"]}', '{"timeoutSeconds": 5}', '{"system": "other"}'):
        patch = ["patch", "tpur", run, "--type=merge", "-p", f'{{"spec": {change}}}']
        assert "only cancel and priority can" in module_tenant.kubectl(*patch, check=False).stderr
    assert module_tenant.wait(run, lambda status: status.get("reason"), "tpur")["reason"] == "SystemNotFound"

    module_tenant.edit(run, "tpur", cancel=True)

    assert module_tenant.finished(run)["phase"] == "Cancelled"


@pytest.mark.parametrize(
    "spec",
    [
        {"files": {"../outside.py": ""}},
        {"files": {"f": "x", "f/g": "y"}},
        {"start": "Warm", "command": ["bash"]},
    ],
)
def test_a_run_that_could_never_start_fails_at_once(module_tenant, spec):
    status = module_tenant.finished(module_tenant.run(**RUN | spec))

    assert (status["phase"], status["reason"], status["attempt"]) == ("Failed", "InvalidSpec", 0)


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        ({"topology": "3x3"}, "v5e has no 3x3 slice. The nearest shapes are 2x4 and 4x4."),
        ({"replication": {"trainBatchSize": 100}}, "Use 96 or 112"),
    ],
)
def test_what_the_crd_cannot_see_stalls_without_pods_and_heals(tenant, mistake, advice):
    tenant.apply(manifest("TPUSystem", "odd", SYSTEM | mistake))
    status = tenant.wait("odd", lambda status: holds(status, "Stalled"))
    assert advice in condition(status, "Stalled")["message"]
    assert not holds(status, "Reconciling")
    assert tenant.pods("odd") == []

    tenant.apply(manifest("TPUSystem", "odd", SYSTEM))

    assert not holds(tenant.wait("odd", lambda status: status["phase"] == "Pending"), "Stalled")
