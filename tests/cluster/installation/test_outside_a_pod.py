"""The operator as a process on this machine, with a kubeconfig."""

import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.cluster import replicas
from tests.cluster.tenant import until

OPERATOR = str(Path(sys.executable).with_name("tpusystem-operator"))
WITH_FEW_FILES = ["prlimit", "--nofile=1024:4096"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def without_the_charts_operator(sandbox):
    def scale(count):
        sandbox.kubectl("scale", "--namespace=tpusystem", "deployment/tpusystem", f"--replicas={count}")

    scale(0)
    until(lambda: not sandbox.kubectl("get", "pods", "--namespace=tpusystem", "--output=name").stdout)
    yield
    scale(2)
    sandbox.kubectl("rollout", "status", "--namespace=tpusystem", "deployment/tpusystem")
    replicas.wait_until_caught_up(sandbox)


def test_it_brings_a_system_up_and_runs_on_it(tenant, without_the_charts_operator):
    tenant.add_pool("v5e:2x2", nodes=1)
    flags = [f"--kubeconfig={tenant.sandbox.kubeconfig}", f"--watch-namespace={tenant.namespace}"]
    flags += ["--worker-image=any", f"--port={free_port()}", f"--metrics-port={free_port()}"]

    with subprocess.Popen([*WITH_FEW_FILES, OPERATOR, *flags]) as operator:
        try:
            tenant.system("local", topology="2x2")
            assert tenant.finished(tenant.run("local", command=["true"]))["phase"] == "Succeeded"
            assert psutil.Process(operator.pid).rlimit(psutil.RLIMIT_NOFILE) == (4096, 4096)
        finally:
            operator.terminate()

    assert operator.returncode == 0


def test_without_a_cluster_it_says_what_to_give(tmp_path):
    command = [OPERATOR, "--worker-image=any", f"--kubeconfig={tmp_path / 'none'}"]

    done = subprocess.run(command, capture_output=True, text=True)

    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "Cannot find the cluster" in done.stderr
