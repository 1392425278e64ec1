"""Workers' disks in folders, which the real client downloads from through the pods' real code."""

import socket
import threading
from contextlib import suppress
from types import SimpleNamespace

from tpusystem.api.outputs import HeldOutputs, SmallOutputs
from tpusystem.client.errors import ClusterError, NotFound, PodIsGone
from tpusystem.client.pod_exec import downloading
from tpusystem.client.pod_exec.target import WorkerPod
from tpusystem.client.systems.workers import Selection
from tpusystem.remote import receipts
from tpusystem.remote.downloads import Download
from tpusystem.remote.frames import Refusal, SocketStream
from tpusystem.remote.requests import Request
from tpusystem_agent.local_cache.removal import remove
from tpusystem_agent.supervisor.disk import packing
from tpusystem_agent.supervisor.disk.holdings import Holdings
from tpusystem_agent.supervisor.disk.stored_attempt import StoredAttempt


class FakeChannel(SocketStream):
    def __init__(self, work, request):
        ours, theirs = socket.socketpair()
        super().__init__(ours)
        self._pod = threading.Thread(target=self._serve, args=(theirs, request, work))
        self._pod.start()
        try:
            self.receive_message()
        except Refusal as error:
            self.__exit__(None, error, None)

    @staticmethod
    def _serve(connected, request, work):
        stream = SocketStream(connected)
        with connected, suppress(EOFError):
            try:
                (download := Download(stream, request, work)).send()
                stream.receive_message()
                download.note_receipt()
            except Refusal as refusal:
                stream.send_message(refusal=str(refusal), is_missing=refusal.is_missing)

    def close(self):
        self.hang_up()

    def __enter__(self):
        return self

    def __exit__(self, _, error, __):
        self.hang_up()
        self._pod.join()
        self._socket.close()
        if isinstance(error, Refusal):
            raise (NotFound if error.is_missing else ClusterError)(f"Worker {error}.")


class Pods:
    """It is also the client's `Target`. A run's UID is its name."""

    namespace = system_name = "demo"
    most_streams = 8

    def __init__(self, top, has_storage, count=3):
        self._top, self._volume = top, str(top / "volume") if has_storage else None
        self.pods = {str(number): f"pod-{number}" for number in range(count)}
        self.server, self.requests = self, []

    def get(self, _):
        raise ClusterError("There is no API server.")

    def attempt(self, program, name="fit", download=(), number=1, mirrored=None, small=False):
        """`program` gets each worker's id, working folder and output folder."""
        self.attempts = {}
        for worker in self.pods:
            remove(files := (work := self._top / worker) / "files")
            stored = StoredAttempt(str(work), name, name, number, worker, self._volume, download=download)
            stored.make_room()
            Holdings(work).hold(stored)
            files.mkdir()
            stored.note_directory(files)
            stored.note_start()
            program(worker, files, stored.output)
            stored.finish()
            if mirrored is None or worker in mirrored:
                stored.copy_files()
            # Real pods all have the same work folder.
            for folder in stored.folders[1:]:
                folder.working_dir.write_text(str(self._top / "0/files"))
            self.attempts[worker] = stored
        packed = {
            worker: packing.pack(one, 1 << 15, lambda _: False)
            for worker, one in self.attempts.items()
            if small
        }
        status = SimpleNamespace(
            attempt=number,
            finished=True,
            storage=self._volume,
            output_path=str(stored.output),
            lost_outputs=None,
            held_outputs=None,
            small_outputs=[
                SmallOutputs(workers=worker, bytes=one.size, data=one.data) for worker, one in packed.items()
            ],
        )
        metadata = SimpleNamespace(name=name, uid=name, namespace=self.namespace)
        self.run = SimpleNamespace(metadata=metadata, spec=SimpleNamespace(download=download), status=status)

    def holders(self):
        def holds(worker, folder):
            return receipts.unfetched(folder, receipts.held_files(self._top / worker, folder).items())

        return [worker for worker in self.pods if holds(worker, self.attempts[worker].folders[0])]

    def shut_down(self):
        for worker in self.pods:
            remove(self._top / worker)
        self.pods = {}

    def download(self, path, local=".", workers=None):
        holders = ",".join(self.holders())
        self.run.status.held_outputs = HeldOutputs(bytes=1, workers=holders, pods="") if holders else None
        return downloading.download(self, path, local, workers and Selection.parse(workers), None)

    def workers_of_the_run(self, chosen):
        return [WorkerPod(name, self.pods.get(name)) for name in (self.attempts if chosen else ["0"])]

    live_workers = workers_of_the_run

    def open(self, worker, action, **fields):
        if worker.name not in self.pods:
            raise PodIsGone("The pod is gone.")
        return self._open(self._top / worker.name, worker, action, fields)

    def open_volume(self, worker, action, **fields):
        return self._open(self._top / "0", worker, action, fields)

    def _open(self, work, worker, action, fields):
        self.requests.append((action, worker.name))
        name = self.run.metadata.name
        return FakeChannel(work, Request(action, name, name, worker.name, self._volume, **fields))


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}
