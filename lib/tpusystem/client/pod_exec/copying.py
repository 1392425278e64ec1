"""What both directions of `cp` share: the choice of workers, the way to their files, and progress."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Any

from tpusystem.client.errors import ClusterWarning, PodIsGone, Unreachable
from tpusystem.client.pod_exec.channel import Channel
from tpusystem.client.pod_exec.target import Target, WorkerPod
from tpusystem.client.systems.workers import Selection
from tpusystem.model.errors import InvalidSpec
from tpusystem.remote import transfer
from tpusystem.remote.requests import Action

AT_ONCE = 8


def workers_of(target: Target, chosen: Selection | None) -> list[WorkerPod]:
    if target.run is None or (target.pods and chosen):
        return target.live_workers(chosen)
    if not (target.pods or target.run.status.storage):
        raise _gone(target)
    if workers := target.workers_of_the_run(chosen):
        return workers
    raise InvalidSpec(f"TPURun {target.run.metadata.name} had no such workers.")


def open_files(target: Target, worker: WorkerPod, action: Action, **fields: Any) -> Channel:
    try:
        return target.open(worker, action, **fields)
    except (PodIsGone, Unreachable) as error:
        if target.run and target.run.status.storage:
            return target.open_volume(worker, action, **fields)
        if isinstance(error, Unreachable) or not target.run:
            raise
        if PurePosixPath(fields["path"]).is_absolute() and (pod := target.pods.get(worker.name)):
            return target.open(WorkerPod(worker.name, pod), action, **fields)
        raise _gone(target) from None


def _gone(target: Target) -> PodIsGone:
    assert target.run
    gone = f"The files of TPURun {target.run.metadata.name} have gone with its pods."
    if target.run.status.small_outputs:
        return PodIsGone(f"{gone} It has kept its small outputs, and this is none of them.")
    return PodIsGone(f"{gone} To keep runs' files, use `kubectl tpu storage create`.")


@contextmanager
def local_errors(verb: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        path = error.filename or "A file"
        raise InvalidSpec(f"{path} cannot be {verb}: {error.strerror or error}.") from None


def warn(message: str) -> None:
    warnings.warn(message, ClusterWarning, stacklevel=2)


class CombinedProgress:
    """Adds up the progress of copies that go on at once."""

    def __init__(self, progress: transfer.Progress | None) -> None:
        self._progress = progress
        self._lock = threading.Lock()
        self._latest: dict[int, tuple[int, int]] = {}
        self._done = self._total = 0

    def of(self, index: int) -> Callable[[int, int], None]:
        def note(done: int, total: int) -> None:
            with self._lock:
                done_before, total_before = self._latest.get(index, (0, 0))
                self._latest[index] = done, total
                self._done, self._total = self._done + done - done_before, self._total + total - total_before
                if self._progress:
                    self._progress(self._done, self._total)

        return note
