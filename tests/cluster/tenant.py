"""A test's view of the cluster: a namespace and pools of its own, which it changes as a user would."""

import json
import os
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

from tpusystem.client.errors import ClusterError
from tpusystem.client.kube.kinds import CONFIG_MAPS, EVENTS, PODS, RUNS, SYSTEMS
from tpusystem.client.kube.kubeconfig import find_server

API_VERSION = "tpusystem.dev/v1alpha1"
PATIENCE = int(os.environ.get("TPUSYSTEM_TEST_PATIENCE", "150"))

# Tests poll these. Starting kubectl for each look would take a core away from what is being waited for.
_KINDS = {
    **dict.fromkeys(["tpus", "tpusystems"], SYSTEMS),
    **dict.fromkeys(["tpur", "tpuruns"], RUNS),
    **dict.fromkeys(["pod", "pods"], PODS),
    **dict.fromkeys(["cm", "configmaps"], CONFIG_MAPS),
    "events": EVENTS,
}
_NAMESPACES = "/api/v1/namespaces"


def until(probe, what=None, patience=PATIENCE):
    """The first truthy result of `probe`. `what` is called to explain a wait that never ended."""
    deadline = time.monotonic() + patience
    while not (result := probe()):
        assert time.monotonic() < deadline, what() if what else f"gave up waiting for {probe}"
        time.sleep(0.1)
    return result


def condition(status, kind):
    return next((entry for entry in status.get("conditions", []) if entry["type"] == kind), {})


def holds(status, kind):
    return condition(status, kind).get("status") == "True"


def workers(status):
    return [worker for entry in status["slices"] for worker in entry["workers"]]


def manifest(kind, name, spec, **metadata):
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}


def sharing(folder, **variables):
    """A pod template that mounts the folder at /shared."""
    worker = {
        "name": "worker",
        "env": [{"name": name, "value": value} for name, value in variables.items()],
        "volumeMounts": [{"name": "shared", "mountPath": "/shared"}],
    }
    volume = {"name": "shared", "hostPath": {"path": str(folder)}}
    return {"spec": {"containers": [worker], "volumes": [volume]}}


class Tenant:
    def __init__(self, sandbox, patience=PATIENCE):
        self.sandbox, self.patience = sandbox, patience
        self.namespace = f"test-{uuid.uuid4().hex[:8]}"
        self.pools = {}
        self._server, _ = find_server(sandbox.kubeconfig, None)

    def __enter__(self):
        self._server.create(_NAMESPACES, {"metadata": {"name": self.namespace}})
        until(lambda: self._server.find(f"{_NAMESPACES}/{self.namespace}/serviceaccounts/default"))
        return self

    def __exit__(self, *_):
        self.kubectl("delete", "tpuruns,tpusystems,jobs", "--all", "--wait=false")
        self.kubectl("delete", "pods", "--all", "--force", "--grace-period=0", "--wait=false")
        for name in list(self.pools):
            self.remove_pool(name)
        self._server.delete(f"{_NAMESPACES}/{self.namespace}")
        self._server.close()

    def kubectl(self, *args, **options):
        return self.sandbox.kubectl("--namespace", self.namespace, *args, **options)

    def background(self, *args):
        command = ["kubectl", "--namespace", self.namespace, *args]
        return subprocess.Popen(command, env=self.sandbox.environment(), stdout=subprocess.PIPE, text=True)

    def tpu_command(self, *args):
        return [str(Path(sys.executable).with_name("tpusystem")), "--namespace", self.namespace, *args]

    def tpu(self, *args, check=True, **options):
        """Runs the CLI in this namespace."""
        command, environment = self.tpu_command(*args), self.sandbox.environment()
        result = subprocess.run(command, env=environment, capture_output=True, text=True, **options)
        assert not check or result.returncode == 0, result.stdout + result.stderr
        return result

    def kubeconfig_for(self, folder, *roles):
        """Of a user who has only these of the chart's roles, such as `view`."""
        name = "-".join(roles)
        self.kubectl("create", "serviceaccount", name)
        for role in roles:
            account = f"--serviceaccount={self.namespace}:{name}"
            self.kubectl(
                "create", "rolebinding", f"{name}-{role}", f"--clusterrole=tpusystem-{role}", account
            )
        config = json.loads(self.kubectl("config", "view", "--minify", "--flatten", "-o", "json").stdout)
        config["contexts"][0]["context"]["namespace"] = self.namespace
        config["users"][0]["user"] = {"token": self.kubectl("create", "token", name).stdout.strip()}
        (path := folder / f"{name}.kubeconfig").write_text(json.dumps(config))
        return path

    def add_pool(self, spec, name=None, **options):
        """Returns the pool's name. Its nodes are in `pools`."""
        name = name or f"pool-{uuid.uuid4().hex[:6]}"
        self.pools[name] = self.sandbox.add_pool(spec, name=name, **options)
        return name

    def add_storage(self):
        """For the pods that are made from now on. Returns the claim's folder on this machine."""
        return self.sandbox.add_storage(self.namespace)

    def remove_pool(self, name):
        for node in self.pools.pop(name)[:1]:
            if self.sandbox.kubectl("get", "node", node, check=False).returncode:
                self.sandbox.clear_fault(node)
        self.sandbox.remove_pool(name)

    def apply(self, document, *flags, **options):
        return self.kubectl("apply", *flags, "-f", "-", input=json.dumps(document), **options)

    def get(self, kind, name):
        if kind in _KINDS:
            return _as_kubectl_shows(self._server.get(_KINDS[kind].path(self.namespace, name)))
        return json.loads(self.kubectl("get", kind, name, "-o", "json").stdout)

    def list(self, kind, *flags):
        if kind in _KINDS and not flags:
            return self._items(_KINDS[kind])
        return json.loads(self.kubectl("get", kind, *flags, "-o", "json").stdout)["items"]

    def edit(self, name, kind="tpus", **spec):
        self.kubectl("patch", kind, name, "--type=merge", "-p", json.dumps({"spec": spec}))

    def status(self, name, kind="tpus"):
        return self.get(kind, name)["status"]

    def wait(self, name, wanted, kind="tpus"):
        """The first status of the current generation for which `wanted` holds."""

        def probe():
            resource = self.get(kind, name)
            status = resource["status"]
            return (
                status["observedGeneration"] == resource["metadata"]["generation"]
                and wanted(status)
                and status
            )

        return until(probe, lambda: json.dumps(self.status(name, kind), indent=1), self.patience)

    def system(self, name, accelerator="v5e", topology="2x4", **spec):
        self.apply(manifest("TPUSystem", name, {"accelerator": accelerator, "topology": topology, **spec}))

    def ready(self, name, after_epoch=0):
        """Waits until the system is verified in an epoch later than the one given, and free."""
        return self.wait(
            name,
            lambda status: (
                status["phase"] == "Ready"
                and holds(status, "Ready")
                and status["verifiedEpoch"] == status["epoch"] > after_epoch
                and "activeRun" not in status
            ),
        )

    def run(self, system, program=None, name=None, **spec):
        """Creates a run, of a Python program given as text unless `command` is, and returns its name."""
        name = name or f"run-{uuid.uuid4().hex[:6]}"
        if program is not None:
            spec = {"command": ["python", "main.py"], "files": {"main.py": program}, **spec}
        self.apply(manifest("TPURun", name, {"system": system, **spec}))
        return name

    def finished(self, run):
        return self.wait(run, lambda status: "completionTime" in status, kind="tpur")

    def pods(self, system):
        return self._items(PODS, labelSelector=f"tpusystem.dev/system={system}")

    def pod_uids(self, system):
        return {pod["metadata"]["uid"] for pod in self.pods(system)}

    def output(self, system):
        """The logs of all of a system's workers."""
        lines = []
        for pod in self.pods(system):
            path = PODS.path(self.namespace, pod["metadata"]["name"])
            with suppress(ClusterError):  # It has not started, or has just gone.
                for batch in self._server.lines(f"{path}/log", {"container": "worker"}):
                    lines += batch
        return b"".join(line + b"\n" for line in lines).decode(errors="replace")

    def wait_for_output(self, system, text, count=1):
        until(lambda: self.output(system).count(text) >= count, lambda: self.output(system), self.patience)

    def events(self, name):
        return self._items(EVENTS, fieldSelector=f"involvedObject.name={name}")

    def wait_for_event(self, name, reason):
        return until(
            lambda: next((event for event in self.events(name) if event["reason"] == reason), None),
            lambda: [event["reason"] for event in self.events(name)],
            self.patience,
        )

    def pids(self, pod):
        """The worker container's processes, the agent first."""
        return self.sandbox.container_pids(self.namespace, pod, "worker")

    def _items(self, kind, **selectors):
        found = self._server.items(kind.path(self.namespace), **selectors)
        return [_as_kubectl_shows(item) for item in found]


def _as_kubectl_shows(resource):
    resource["metadata"].pop("managedFields", None)
    return resource
