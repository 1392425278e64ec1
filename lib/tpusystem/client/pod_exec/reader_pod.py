"""A small pod that mounts a run's runsFolder, for when no worker does. It takes no TPU."""

import time
import warnings
from contextlib import suppress

from tpusystem.api.run import RunStorage
from tpusystem.client.errors import ClusterError, ClusterWarning, Forbidden, WaitTimeout
from tpusystem.client.kube.kinds import CLAIMS, PODS
from tpusystem.client.kube.server import Resource, Server
from tpusystem.client.pod_exec import remote_code
from tpusystem.model import labels

READER_FOR = "tpusystem.dev/reader-for"

# An autoscaler may have to add a node, which then pulls the image.
_TIMEOUT_SECONDS = 600
_QUIET_SECONDS = 10


class ReaderPod:
    def __init__(
        self, server: Server, namespace: str, run: str, owner: list[Resource], storage: RunStorage
    ) -> None:
        self._server = server
        self._namespace = namespace
        template = storage.reader
        _require_its_claim(server, namespace, template)
        command = remote_code.for_a_reader_pod(storage.python)
        own = {"command": command, "terminationMessagePolicy": "FallbackToLogsOnError"}
        metadata = {
            "generateName": f"{labels.shorten(run, 48)}-reader-".replace(".", "-"),
            "labels": {READER_FOR: labels.shorten(run)},
            "ownerReferences": owner,
        }
        spec = {
            "containers": [template["spec"]["containers"][0] | own],
            "restartPolicy": "Never",
        }
        pod = {"metadata": template.get("metadata", {}) | metadata, "spec": template["spec"] | spec}
        try:
            created = server.create(PODS.path(namespace), pod)
        except Forbidden as error:
            # Pod Security demands runAsNonRoot here. The operator sets it for workers in the same case.
            if "runAsNonRoot" not in str(error):
                raise
            pod["spec"]["securityContext"] = {"runAsNonRoot": True} | pod["spec"].get("securityContext", {})
            created = server.create(PODS.path(namespace), pod)
        self.name: str = created["metadata"]["name"]

    def wait(self) -> None:
        path, deadline = PODS.path(self._namespace, self.name), time.monotonic() + _TIMEOUT_SECONDS
        warn_at = time.monotonic() + _QUIET_SECONDS
        while time.monotonic() < deadline:
            status = self._server.get(path)["status"]
            if status["phase"] in ("Failed", "Succeeded"):
                raise ClusterError(f"The pod that was to read the runs folder has ended. {_trouble(status)}")
            log = {"container": labels.WORKER_CONTAINER}
            if status["phase"] == "Running" and any(self._server.lines(f"{path}/log", log)):
                return
            if time.monotonic() > warn_at:
                warn_at, message = deadline, f"Waiting for pod {self.name} to mount the runs folder."
                warnings.warn(f"{message} {_trouble(status)}".rstrip(), ClusterWarning, stacklevel=2)
            time.sleep(0.2)
        raise WaitTimeout(
            f"Waited {_TIMEOUT_SECONDS} s for a pod to read the runs folder. {_trouble(status)}"
        )

    def delete(self) -> None:
        with suppress(ClusterError):  # The pod exits by itself, and is deleted with the run.
            self._server.delete(PODS.path(self._namespace, self.name))


def _require_its_claim(server: Server, namespace: str, template: Resource) -> None:
    """Raises if the claim is gone, because the pod would never be scheduled."""
    for volume in template["spec"].get("volumes", ()):
        if name := volume.get("persistentVolumeClaim", {}).get("claimName"):
            with suppress(Forbidden):
                claim = server.find(CLAIMS.path(namespace, name))
                if claim is None or claim["metadata"].get("deletionTimestamp"):
                    raise ClusterError(
                        f"The run's logs and files are on the claim {name}, which has been deleted. "
                        "If its bucket or volume still exists, make the claim again."
                    )


def _trouble(status: Resource) -> str:
    states = (state for one in status.get("containerStatuses", ()) for state in one["state"].values())
    causes = (
        one.get("message") or one.get("reason") for one in (status, *states, *status.get("conditions", ()))
    )
    return " ".join(next(filter(None, causes), "").split())
