import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cluster.tenant import condition, holds, manifest, until
from tests.environments import ROOT, program, run

IN_GIT = ROOT / "examples" / "run-in-git.yaml"


def install_chart(tenant, folder, document):
    (folder / "templates").mkdir()
    (folder / "Chart.yaml").write_text("{apiVersion: v2, name: workload, version: 1.0.0}")
    (folder / "templates" / "workload.yaml").write_text(json.dumps(document))
    command = ["install", "workload", folder, f"--namespace={tenant.namespace}", "--wait", "--timeout=2m"]
    return tenant.sandbox.helm(*command, check=False)


def as_lua(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"[{as_lua(key)}]={as_lua(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "{" + ",".join(map(as_lua, value)) + "}"
    if isinstance(value, str):
        return '"' + "".join(f"\\{byte:03}" for byte in value.encode()) + '"'
    return "nil" if value is None else json.dumps(value)


def health(resource):
    """As in Argo CD, the script gets `obj` and none of Lua's optional libraries."""
    script = ROOT / "gitops" / "argocd" / f"{resource['kind'].lower()}.lua"
    driver = f"""
        local check = assert(loadfile({as_lua(str(script))}))
        local health = setfenv(check, {{obj = {as_lua(resource)}, ipairs = ipairs}})()
        io.write(health.status, "\\n", health.message)
    """
    status, _, message = run(program("lua"), "-", input=driver).stdout.partition("\n")
    assert message
    return status, message


def test_helm_waits_until_the_system_is_ready(tenant, tmp_path):
    system = manifest("TPUSystem", "awaited", {"accelerator": "v5e", "topology": "2x2"})

    with ThreadPoolExecutor() as threads:
        installing = threads.submit(install_chart, tenant, tmp_path, system)
        until(lambda: tenant.list("tpus"))
        tenant.wait("awaited", lambda status: condition(status, "Ready")["reason"] == "Unschedulable")
        assert not installing.done()
        tenant.add_pool("v5e:2x2")
        installed = installing.result()

    assert tenant.status("awaited")["phase"] == "Ready"
    assert installed.returncode == 0, installed.stderr


def test_helm_fails_on_a_stalled_system_without_waiting_for_its_timeout(tenant, tmp_path):
    system = manifest("TPUSystem", "odd", {"accelerator": "v5e", "topology": "3x3"})

    installed = install_chart(tenant, tmp_path, system)

    assert installed.returncode
    assert "status: Failed" in installed.stderr
    assert "deadline exceeded" not in installed.stderr


def test_argo_cd_follows_a_system_and_its_runs(tenant):
    def of(kind, name):
        return health(tenant.get(kind, name))

    tenant.system("watched", topology="3x3")
    stalled = tenant.wait("watched", lambda status: holds(status, "Stalled"))
    assert of("tpus", "watched") == ("Degraded", condition(stalled, "Stalled")["message"])

    # The answer to a write has the new spec and the old status.
    fixed = manifest("TPUSystem", "watched", {"accelerator": "v5e", "topology": "2x2"})
    assert health(json.loads(tenant.apply(fixed, "--output=json").stdout))[0] == "Progressing"

    tenant.wait("watched", lambda status: condition(status, "Ready")["reason"] == "Unschedulable")
    assert of("tpus", "watched")[0] == "Progressing"
    good = manifest("TPURun", "good", {"system": "watched", "command": ["true"]})
    assert health(json.loads(tenant.apply(good, "--output=json").stdout))[0] == "Progressing"
    tenant.wait("good", lambda status: status["phase"] == "Queued", kind="tpur")
    assert of("tpur", "good")[0] == "Progressing"

    tenant.add_pool("v5e:2x2")
    tenant.run("watched", name="bad", command=["false"])
    tenant.run("watched", name="long", command=["sleep", "600"])
    tenant.wait("long", lambda status: status["phase"] == "Running", kind="tpur")
    assert of("tpur", "long")[0] == "Progressing"
    assert of("tpus", "watched")[0] == "Healthy"
    tenant.edit("long", kind="tpur", cancel=True)
    for name, expected in (("good", "Healthy"), ("bad", "Degraded"), ("long", "Degraded")):
        ended = tenant.finished(name)
        assert of("tpur", name) == (expected, ended["message"])

    tenant.edit("watched", state="Shutdown")
    tenant.wait("watched", lambda status: status["phase"] == "Shutdown")
    assert of("tpus", "watched")[0] == "Healthy"


@pytest.mark.parametrize("side", ["--server-side=false", "--server-side=true"], ids=["client", "server"])
def test_applying_again_changes_nothing(tenant, side):
    def seen():
        system, finished = tenant.get("tpus", "pipeline"), tenant.get("tpur", "count-devices-1")
        return system["metadata"]["generation"], system["status"]["epoch"], finished

    tenant.add_pool("v5e:2x4")
    tenant.kubectl("apply", side, "-f", IN_GIT)
    assert tenant.finished("count-devices-1")["phase"] == "Succeeded"
    tenant.ready("pipeline")
    before, pods = seen(), tenant.pod_uids("pipeline")

    tenant.kubectl("diff", side, "-f", IN_GIT)
    tenant.kubectl("apply", side, "-f", IN_GIT)

    assert seen() == before
    assert tenant.pod_uids("pipeline") == pods
    assert tenant.output("pipeline").count("sees 8 devices") == 2


def test_the_api_server_accepts_the_kustomization(sandbox):
    sandbox.kubectl("apply", "--server-side", "--force-conflicts", "--dry-run=server", "-k", ROOT / "deploy")
