"""A running program outlives whatever happens to the operator and the API server."""

import os
import shutil
import signal
import ssl
from pathlib import Path

import pytest

import tpusystem_agent
from tests.cluster import replicas
from tests.cluster.tenant import until, workers
from tpusystem.bundled import CHART


@pytest.fixture(scope="module")
def busy(module_tenant):
    module_tenant.add_pool("v6e:2x4")
    module_tenant.system("busy", "v6e")
    module_tenant.run("busy", "import time\nprint('working')\ntime.sleep(3600)", "long", start="Warm")
    module_tenant.wait_for_output("busy", "working", 2)
    return module_tenant


@pytest.fixture
def untouched(busy, request):
    def processes():
        return [busy.pids(worker["pod"]) for worker in workers(busy.status("busy"))]

    before = processes()
    yield
    # An answer with both stacks shows that an operator leads again and that both agents have found it.
    token = request.node.name[:60]
    busy.kubectl("annotate", "--overwrite", "tpus", "busy", f"tpusystem.dev/stacks={token}")
    status = busy.wait("busy", lambda status: status.get("stacks", {}).get("request") == token)
    assert [(group["count"], "main.py" in group["stack"]) for group in status["stacks"]["groups"]] == [
        (2, True)
    ]
    assert (status["epoch"], status["phase"], status["activeRun"]["attempt"]) == (1, "Ready", 1)
    assert processes() == before


def test_the_standby_takes_over_and_the_paused_leader_does_no_harm_when_it_wakes(busy, untouched):
    sandbox = busy.sandbox
    paused = replicas.leader(sandbox)
    pid = replicas.signal_operator(sandbox, paused, signal.SIGSTOP)
    until(lambda: replicas.leader(sandbox) != paused)
    replicas.wait_until_caught_up(sandbox)
    # Were the old leader to act, it would take this edit for news, and write the status again.
    busy.edit("busy", checks={"intervalSeconds": 1234})
    busy.wait("busy", lambda status: True)
    version = busy.get("tpus", "busy")["metadata"]["resourceVersion"]

    os.kill(pid, signal.SIGCONT)

    until(lambda: sandbox.container_pids("tpusystem", paused)[:1] not in ([], [pid]))
    assert "Another replica leads" in sandbox.kubectl("logs", "-n", "tpusystem", paused, "--previous").stdout
    assert busy.get("tpus", "busy")["metadata"]["resourceVersion"] == version


def test_the_api_server_restarts(busy, untouched):
    busy.sandbox.stop_api_server()
    busy.sandbox.start_api_server()


def test_an_upgrade_to_a_changed_agent_restarts_nothing_and_the_certificate_renews(busy, untouched, tmp_path):
    changed = Path(shutil.copytree(tpusystem_agent.__path__[0], tmp_path / "tpusystem_agent"))
    (changed / "added_in_this_build.py").write_text("")
    old_agent = busy.status("busy")["pods"]["agent"]
    # Every image is the same in the sandbox, so the new build reaches the operator as a volume.
    chart = Path(shutil.copytree(CHART, tmp_path / "chart"))
    deployment = chart / "templates/deployment.yaml"
    volume = f"      volumes: [{{name: build, hostPath: {{path: {tmp_path}}}}}]\n      containers:\n"
    mount = "          volumeMounts: [{name: build, mountPath: /build}]\n          env:\n"
    variable = "            - {name: PYTHONPATH, value: /build}\n"
    text = deployment.read_text().replace("      containers:\n", volume)
    deployment.write_text(text.replace("          env:\n", mount + variable))
    sandbox = busy.sandbox
    try:
        sandbox.install_operator({"endpoint": {"certificateSeconds": 30}, "replicas": 1}, chart)
        until(lambda: len(replicas.operator_pods(sandbox)) == 1)
        address = (replicas.address_of(sandbox, replicas.leader(sandbox)), 8443)
        certificate = ssl.get_server_certificate(address)
        busy.system("newer", topology="2x2", platform="cpu")

        assert busy.ready("newer")["pods"]["agent"] != old_agent
        assert busy.status("busy")["pods"]["agent"] == old_agent
        until(lambda: ssl.get_server_certificate(address) != certificate)
    finally:
        sandbox.install_operator()
        replicas.wait_until_caught_up(sandbox)
