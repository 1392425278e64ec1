"""Merges the files that several workers have under one path into one local copy."""

from collections.abc import Callable, Iterable
from pathlib import PurePosixPath
from typing import Any

from tpusystem.client.errors import AgentTooOld, ClusterError, NotFound, PodIsGone, Unreachable
from tpusystem.client.kube.kinds import PODS
from tpusystem.client.pod_exec.channel import Channel
from tpusystem.client.pod_exec.copying import open_files
from tpusystem.client.pod_exec.fan_out import Track, on_each
from tpusystem.client.pod_exec.local_copy import LocalCopy
from tpusystem.client.pod_exec.receipts import Receipts
from tpusystem.client.pod_exec.small_outputs import UnpackedOutputs
from tpusystem.client.pod_exec.target import Target, WorkerPod
from tpusystem.client.systems.workers import in_order, named
from tpusystem.remote.requests import Action


class Joining:
    def __init__(
        self,
        target: Target,
        path: str,
        small: UnpackedOutputs,
        receipts: Receipts,
        copy: LocalCopy,
        first: WorkerPod,
    ) -> None:
        self.copy = copy
        self.first = first
        self.versions: dict[str, list[str]] = {}
        """For each worker, the files of which it has a different version than the copy."""
        self.gaps: list[str] = []
        self._target = target
        self._path = path
        self._small = small
        self._receipts = receipts
        attempt = target.run.status.attempt if target.run else None
        self._request: dict[str, Any] = {"path": path, "attempt": attempt or 0}
        self._lost: set[str] = set()
        self._is_all_output = True

    def add_first(self, track: Track = lambda _: None) -> NotFound | None:
        """Returns the error if the first worker has no such file."""
        worker = self.first
        try:
            channel = open_files(self._target, worker, Action.DOWNLOAD, **self._request)
            with self._receipts.closing(channel):
                track(channel)
                self._receive(channel, worker)
        except ClusterError as error:
            if self._small.has(worker.name, self._path):
                self._add_small_outputs(worker.name)
            elif isinstance(error, NotFound):
                return error
            elif self.copy.path and not isinstance(error, Unreachable):
                # The worker has sent what it could, and the other workers' files are still wanted.
                self.gaps.append(str(error))
            else:
                raise
        else:
            # The pod has sent these already, so this only counts them as fetched.
            self._small.add_to(self.copy, worker.name, self._path)
        return None

    def add_others(self) -> None:
        run, is_a_file = self._target.run, self.copy.path is not None and self.copy.path.is_file()
        # The other workers' versions of a single file are compared only once the run has ended.
        if run is None or (is_a_file and not run.status.finished):
            return
        path, is_named = PurePosixPath(self._path), self._path in (run.spec.download or ())
        if not run.status.storage:
            is_output = not self._path or path.is_relative_to(run.status.output_path or "/")
            if is_named or is_output or not path.is_absolute():
                self._add_from_pods(is_a_file, is_named or is_output)
        elif self._path and (is_named or not path.is_absolute()):
            self._add_from_storage()

    def _add_from_pods(self, is_a_file: bool, is_a_result: bool) -> None:
        holders, small = self._receipts.holders, set(self._small.workers)
        # Status omits workers that are running, or have only scratch files or fetched outputs.
        unlisted = (
            set() if is_a_file else set(self._target.pods) - holders - (small if is_a_result else set())
        )
        writers = self._ask_who_has_files(unlisted - {self.first.name}, self._open_pod)
        for name in in_order({*holders, *small, *writers} - {self.first.name}):
            if name in holders or name in writers:
                self._add(name, self._open_pod)
            if name not in holders:
                self._add_small_outputs(name)

    def _add_from_storage(self) -> None:
        """One pod sends everything that is on the storage, and names the workers that have more."""
        with self._target.open_volume(self.first, Action.GATHER, **self._request) as channel:
            offer = self._take_offer(channel, self.first)
        names = {*offer["incomplete"], *(name for name in offer["elsewhere"] if name in self._target.pods)}
        for name in in_order(self._ask_who_has_files(names, self._open_pod_or_storage)):
            self._add(name, self._open_pod_or_storage)
        # A path that is only in the output folder is on the storage, so a lost pod took none of it.
        if self._lost and not self._is_all_output and self.copy.path and self.copy.path.is_dir():
            self.gaps.append(
                f"The storage lacks part of the working folder of {named(in_order(self._lost))}, "
                "which went with the pod."
            )

    def _ask_who_has_files(self, names: Iterable[str], open_one: Callable[[WorkerPod], Channel]) -> set[str]:
        workers = [self._worker(name) for name in in_order(names)]

        def has_files(index: int, track: Track) -> bool:
            try:
                with open_one(workers[index]) as channel:
                    track(channel)
                    return bool(self._read_offer(channel, workers[index])["has_files"])
            except NotFound:
                return False
            except ClusterError as error:
                if self._may_have_more(workers[index]):
                    self.gaps.append(f"Worker {workers[index].name} may have more. {error}")
                return False

        answers = on_each(len(workers), has_files, self._target.server.most_streams)
        return {worker.name for worker, answer in zip(workers, answers, strict=True) if answer}

    def _may_have_more(self, worker: WorkerPod) -> bool:
        """Whether a worker that did not answer may have files that the copy lacks."""
        if self.copy.path and self.copy.path.is_file():
            return False
        if self._target.run and self._target.run.status.storage:
            return True
        # A pod that has yet to start is new, and has no files.
        pod = self._target.server.find(PODS.path(self._target.namespace, worker.pod))
        return pod is not None and pod["status"]["phase"] != "Pending"

    def _add(self, name: str, open_one: Callable[[WorkerPod], Channel]) -> None:
        try:
            with self._receipts.closing(open_one(worker := self._worker(name))) as channel:
                self._take_offer(channel, worker)
        except (PodIsGone, AgentTooOld) as error:
            self.gaps.append(f"Worker {name} wrote outputs too, and none came from it. {error}")
        except ClusterError as error:
            self.gaps.append(str(error))

    def _add_small_outputs(self, worker: str) -> None:
        if names := self._small.add_to(self.copy, worker, self._path):
            self.versions.setdefault(worker, []).extend(names)

    def _worker(self, name: str) -> WorkerPod:
        return WorkerPod(name, self._target.pods.get(name))

    def _open_pod(self, worker: WorkerPod) -> Channel:
        return self._target.open(worker, Action.JOIN, **self._request)

    def _open_pod_or_storage(self, worker: WorkerPod) -> Channel:
        return open_files(self._target, worker, Action.JOIN, **self._request)

    def _read_offer(self, channel: Channel, worker: WorkerPod) -> dict[str, Any]:
        offer = channel.receive_message()
        if offer["is_lost"]:
            self._lost.add(worker.name)
        return offer

    def _take_offer(self, channel: Channel, worker: WorkerPod) -> dict[str, Any]:
        offer = self._read_offer(channel, worker)
        if offer["has_files"]:
            self.copy.send_digests(channel)
            self._receive(channel, worker)
        return offer

    def _receive(self, channel: Channel, worker: WorkerPod) -> None:
        last = self.copy.receive(channel, worker.name)
        self._is_all_output &= bool(last.get("is_all_output"))
        for name, versions in last.get("versions", {}).items():
            self.versions.setdefault(name, []).extend(map(str, versions))
        if last.get("wants_a_receipt"):
            self._receipts.send(channel, worker.name)
