"""The operator's own pods, for tests that stop, pause or dial them."""

import json
import os
import signal
import urllib.request

from tests.cluster.tenant import until


def operator_pods(sandbox):
    selector = "app.kubernetes.io/name=tpusystem"
    pods = json.loads(sandbox.kubectl("get", "pods", "-n", "tpusystem", "-l", selector, "-o", "json").stdout)
    return {
        pod["metadata"]["name"]: pod for pod in pods["items"] if "deletionTimestamp" not in pod["metadata"]
    }


def leader(sandbox):
    def holder():
        path = "jsonpath={.spec.holderIdentity}"
        name = sandbox.kubectl("get", "lease", "tpusystem", "-n", "tpusystem", "-o", path).stdout
        return name if name in operator_pods(sandbox) else None

    return until(holder)


def address_of(sandbox, pod):
    return operator_pods(sandbox)[pod]["status"]["podIP"]


def signal_operator(sandbox, pod, number):
    pid = until(lambda: sandbox.container_pids("tpusystem", pod))[0]
    os.kill(pid, number)
    return pid


def kill_leader(sandbox):
    """Returns once its container has come back and caught up."""
    pod = leader(sandbox)
    pid = signal_operator(sandbox, pod, signal.SIGKILL)
    until(lambda: sandbox.container_pids("tpusystem", pod)[:1] not in ([], [pid]))
    wait_until_caught_up(sandbox)


def wait_until_caught_up(sandbox):
    until(
        lambda: "Caught up" in sandbox.kubectl("logs", "-n", "tpusystem", leader(sandbox), check=False).stdout
    )


def metrics_page(sandbox, pod=None):
    url = f"http://{address_of(sandbox, pod or leader(sandbox))}:8080/metrics"
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        return response.read().decode()


def metrics(sandbox, pod=None):
    lines = metrics_page(sandbox, pod).splitlines()
    return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines if line[0] != "#")}
