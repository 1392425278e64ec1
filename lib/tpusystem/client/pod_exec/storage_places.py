"""Finds where systems keep their runs, and a pod through which to write there."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from tpusystem.api import buckets
from tpusystem.api.run import RunStorage
from tpusystem.api.storage import CLAIM_FOLDER, runs_folder_of
from tpusystem.api.system import TPUSystem
from tpusystem.client.errors import Conflict, PodIsGone, Unreachable
from tpusystem.client.kube.kinds import CLAIMS
from tpusystem.client.kube.server import Resource, Server
from tpusystem.client.pod_exec.channel import Channel
from tpusystem.client.pod_exec.reader_pod import ReaderPod
from tpusystem.client.systems.workers import Selection
from tpusystem.model import labels, wire
from tpusystem.remote.requests import Action, Request

_ANY_PYTHON = "python:3.11-slim"
_DEFAULT_IMAGE_USER = 65532
_PODS_TRIED = 3


@dataclass(frozen=True)
class StoragePlace:
    runs_folder: str
    systems: Sequence[TPUSystem]
    claim: Resource | None = None
    """The namespace's, unless the folder is on a system's own volume."""

    @contextmanager
    def open(self, server: Server, namespace: str) -> Iterator[Channel]:
        """Uses a worker if one is up, and otherwise a pod of its own that takes no TPU."""
        pods = [
            (pod, worker, system.spec.python)
            for system in self.systems
            if system.status.pods
            for pod, worker in Selection(None).pods(system.status).items()
        ]
        for pod, worker, python in pods[:_PODS_TRIED]:
            if channel := self._through(server, namespace, pod, worker, python):
                with channel:
                    yield channel
                return
        reader = self._start_a_pod(server, namespace)
        try:
            reader.wait()
            with Channel.open(server, namespace, reader.name, self._python, self._request("0")) as channel:
                yield channel
        finally:
            reader.delete()

    @property
    def _own_image(self) -> TPUSystem | None:
        return next((system for system in self.systems if system.spec.image), None)

    @property
    def _python(self) -> str:
        return self._own_image.spec.python if self._own_image else "python3"

    def _request(self, worker: str) -> Request:
        return Request(Action.STORE, worker=worker, runs_folder=self.runs_folder)

    def _through(self, server: Server, namespace: str, pod: str, worker: str, python: str) -> Channel | None:
        with suppress(PodIsGone, Unreachable):
            return Channel.open(server, namespace, pod, python, self._request(worker))
        return None

    def _start_a_pod(self, server: Server, namespace: str) -> ReaderPod:
        if self.claim is None:
            name = self.systems[0].metadata.name
            raise Conflict(
                f"Large files go to the runsFolder of {name} through one of its workers, and none is up. "
                f"Start it with `kubectl tpu init {name}`, and try again."
            )
        storage = RunStorage(
            runs_folder=self.runs_folder,
            slices=0,
            hosts=0,
            python=self._python,
            reader=self._template(self.claim),
        )
        # It goes with the claim, if this client dies before it can delete it.
        owner = {
            "apiVersion": "v1",
            "kind": CLAIMS.name,
            "name": labels.RUNS_CLAIM,
            "uid": self.claim["metadata"]["uid"],
        }
        return ReaderPod(server, namespace, "upload", [owner], storage)

    def _template(self, claim: Resource) -> Resource:
        system = self._own_image
        theirs = (system.spec.template or {}).get("spec") or {} if system else {}
        container = {
            "name": labels.WORKER_CONTAINER,
            "image": system.spec.image if system else _ANY_PYTHON,
            "volumeMounts": [
                {"name": "runs", "mountPath": CLAIM_FOLDER},
                {"name": "work", "mountPath": wire.WORK},
            ],
            "resources": {
                "requests": {"cpu": "100m", "memory": "64Mi"},
                "limits": {"cpu": "2", "memory": "256Mi"},
            },
            "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        }
        user = {} if system else {"runAsNonRoot": True, "runAsUser": _DEFAULT_IMAGE_USER}
        spec = {
            **{key: theirs[key] for key in ("imagePullSecrets", "serviceAccountName") if key in theirs},
            "automountServiceAccountToken": False,
            "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}, **user},
            "containers": [container],
            "volumes": [
                {"name": "runs", "persistentVolumeClaim": {"claimName": labels.RUNS_CLAIM}},
                {"name": "work", "emptyDir": {}},
            ],
        }
        sidecar = claim["metadata"].get("annotations", {}).get(buckets.SIDECAR)
        return {"metadata": {"annotations": {buckets.SIDECAR: sidecar} if sidecar else {}}, "spec": spec}


def places_of(server: Server, namespace: str, systems: Sequence[TPUSystem]) -> list[StoragePlace] | str:
    """One place for each storage that they use, or else a sentence that says which of them has none."""
    places = [
        StoragePlace(system.spec.runs_folder, [system]) for system in systems if system.spec.runs_folder
    ]
    on_the_claim = [system for system in systems if not system.spec.runs_folder]
    if places and not on_the_claim:
        return places
    claim = server.find(CLAIMS.path(namespace, labels.RUNS_CLAIM))
    if claim is None:
        return "With storage it could be larger: `kubectl tpu storage create`."
    for system in on_the_claim:
        if system.status.pods and not runs_folder_of(system.spec, system.status.pods):
            name = system.metadata.name
            advice = f"shut {name} down, and start it again"
            return f"With storage it could be larger, but the pods of {name} were made without it: {advice}."
    return [*places, StoragePlace(CLAIM_FOLDER, on_the_claim, claim)]
