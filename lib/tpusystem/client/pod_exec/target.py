"""The run or the system that a command is about. It opens channels to the workers."""

import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tpusystem.api.run import TPURun
from tpusystem.api.storage import runs_folder_of
from tpusystem.api.system import TPUSystem
from tpusystem.client.errors import ClusterError, Conflict, PodIsGone, Unreachable
from tpusystem.client.kube.kinds import RUNS, SYSTEMS
from tpusystem.client.kube.ownership import owned_by
from tpusystem.client.kube.parsing import parse
from tpusystem.client.kube.server import Server
from tpusystem.client.pod_exec.channel import Channel
from tpusystem.client.pod_exec.reader_pod import ReaderPod
from tpusystem.client.systems.workers import Selection
from tpusystem.model.errors import InvalidSpec
from tpusystem.model.run_folders import worker_name
from tpusystem.remote.requests import Action, Request


@dataclass(frozen=True)
class WorkerPod:
    name: str
    pod: str | None
    """It is None when the system's status no longer names the pod."""


class Target:
    """Close it after use, because it may have started a reader pod."""

    def __init__(self, server: Server, namespace: str, system: str, run: TPURun | None = None) -> None:
        self.server = server
        self.namespace = namespace
        self.system_name = system
        self.run = run
        self._reader: ReaderPod | None = None
        self._reader_error: ClusterError | None = None
        self._starting_a_reader = threading.Lock()

    @cached_property
    def system(self) -> TPUSystem | None:
        if self.run and not self.system_name:
            raise Conflict(f"TPURun {self.run.metadata.name} has not started, so it has no workers yet.")
        resource = self.server.find(SYSTEMS.path(self.namespace, self.system_name))
        return parse(TPUSystem, resource) if resource else None

    @cached_property
    def pods(self) -> dict[str, str]:
        """The names of the system's current pods, by worker."""
        pods = Selection(None).pods(self.system.status) if self.system and self.system.status.pods else {}
        return {worker: pod for pod, worker in pods.items()}

    def live_workers(self, chosen: Selection | None) -> list[WorkerPod]:
        """Without `chosen`, returns the worker of JAX process 0."""
        if not self.pods:
            state = (
                f"has no workers; `kubectl tpu init {self.system_name}` starts them"
                if self.system
                else "is gone"
            )
            raise Conflict(f"TPUSystem {self.system_name} {state}.")
        assert self.system
        slices = self.system.status.slices or ()
        if chosen:
            chosen.check(len(slices), len(slices[0].workers or ()), most=None)
            return [WorkerPod(name, pod) for pod, name in chosen.pods(self.system.status).items()]
        first = (w.pod for entry in slices for w in entry.workers or () if w.process_index == 0)
        pod = next(first, None)
        name = next((name for name, own in self.pods.items() if own == pod), next(iter(self.pods)))
        return [WorkerPod(name, self.pods[name])]

    def live_worker(self, name: str | int | None) -> WorkerPod:
        first, *others = self.live_workers(None if name is None else Selection.parse(str(name)))
        if others:
            raise InvalidSpec(f"{name} names several workers, and this takes one.")
        return first

    def workers_of_the_run(self, chosen: Selection | None) -> list[WorkerPod]:
        """Includes workers whose pods are gone, as far as the run's status names them."""
        assert self.run
        status = self.run.status
        if chosen is None:
            return [WorkerPod(status.output_worker or "0", status.output_pod)]
        # Workers' names depend on the number of slices, so the system must still have the run's number.
        if self.pods and self.system and status.slices in (None, len(self.system.status.slices or ())):
            return [WorkerPod(name, pod) for pod, name in chosen.pods(self.system.status).items()]
        if storage := status.storage:
            places = ((index, worker) for index in range(storage.slices) for worker in range(storage.hosts))
            names = (worker_name(*place, storage.slices) for place in places if chosen.covers(*place))
            return [WorkerPod(name, None) for name in names]
        kept = {excerpt.worker: excerpt.pod for excerpt in status.excerpts or ()}
        return [WorkerPod(name, pod) for name, pod in sorted(kept.items()) if chosen.covers_name(name)]

    def open(self, worker: WorkerPod, action: Action, **fields: Any) -> Channel:
        """Starts the action on the worker's own pod."""
        if worker.pod is None or self.system is None:
            raise PodIsGone(f"The pod of worker {worker.name} is gone.")
        return self._open(worker.pod, self.system.spec.python, worker, action, fields)

    def open_volume(self, worker: WorkerPod, action: Action, **fields: Any) -> Channel:
        """Starts the action on any pod that mounts the run's runsFolder."""
        assert self.run and self.run.status.storage
        storage = self.run.status.storage
        mounted = runs_folder_of(self.system.spec, self.system.status.pods) if self.system else None
        if self.system and self.pods and mounted == storage.runs_folder:
            pod = self.pods.get(worker.name) or next(iter(self.pods.values()))
            with suppress(PodIsGone, Unreachable):
                return self._open(pod, self.system.spec.python, worker, action, fields)
        with self._starting_a_reader:
            if self._reader is None and self._reader_error is None:
                self._start_a_reader()
        if self._reader_error:
            raise self._reader_error
        assert self._reader
        return self._open(self._reader.name, storage.python, worker, action, fields)

    def close(self) -> None:
        if self._reader:
            self._reader.delete()

    def __enter__(self) -> "Target":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start_a_reader(self) -> None:
        assert self.run and self.run.status.storage
        metadata = self.run.metadata
        owner = owned_by(
            {"apiVersion": RUNS.api_version, "kind": RUNS.name, "metadata": metadata.to_resource()}
        )
        try:
            self._reader = ReaderPod(
                self.server, self.namespace, metadata.name, owner, self.run.status.storage
            )
            self._reader.wait()
        except ClusterError as error:
            self._reader_error = error

    def _open(
        self, pod: str, python: str, worker: WorkerPod, action: Action, fields: dict[str, Any]
    ) -> Channel:
        if run := self.run:
            folder = run.status.storage.runs_folder if run.status.storage else None
            fields = {"run": run.metadata.name, "uid": run.metadata.uid, "runs_folder": folder, **fields}
        return Channel.open(
            self.server, self.namespace, pod, python, Request(action, worker=worker.name, **fields)
        )
