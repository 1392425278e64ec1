"""`cp`, both ways."""

import os
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

from tpusystem.client.errors import ClusterWarning, NotFound, PodIsGone, Unreachable
from tpusystem.client.reach.channel import Channel
from tpusystem.client.reach.fan_out import Track, on_each
from tpusystem.client.reach.target import Target, Worker
from tpusystem.client.workers import Selection
from tpusystem.model.errors import InvalidSpec
from tpusystem.model.run_folders import worker_folder
from tpusystem.model.worker_ranges import as_ranges
from tpusystem.remote import transfer
from tpusystem.remote.requests import Action

_AT_ONCE = 8


def download(
    target: Target,
    path: str,
    local: str | os.PathLike[str],
    chosen: Selection | None,
    progress: transfer.Progress | None,
) -> list[Path]:
    """What was written. With several workers, each one's goes into a folder of its own."""
    workers = _workers(target, chosen)
    name, tally = PurePosixPath(path).name, _Tally(progress)
    name = "" if name == ".." else name
    is_several = chosen is not None and (chosen.ranges is None or len(workers) > 1)
    is_folder = is_several or os.fspath(local).endswith(("/", os.sep))

    def fetch(index: int, track: Track) -> Path | NotFound:
        worker = workers[index]
        destination = Path(local, worker_folder(worker.name)) if is_several else Path(local)
        try:
            with local_errors("written"), _open(target, worker, Action.DOWNLOAD, path=path) as channel:
                track(channel)
                return transfer.Receiver(channel, tally.of(index), _warn).receive(
                    destination, name, is_folder
                )
        except NotFound as error:
            return error

    results = on_each(len(workers), fetch, _AT_ONCE)
    lacking = {
        worker.name: one for worker, one in zip(workers, results, strict=True) if isinstance(one, NotFound)
    }
    if len(lacking) == len(workers):
        raise next(iter(lacking.values()))
    if lacking:
        cause = next(iter(lacking.values()))
        _warn(f"Nothing came from worker{'s' * (len(lacking) > 1)} {as_ranges(lacking)}. {cause}")
    return [one for one in results if isinstance(one, Path)]


def upload(
    target: Target,
    local: str | os.PathLike[str],
    path: str,
    chosen: Selection,
    progress: transfer.Progress | None,
) -> str:
    """Where it now is on the workers."""
    source, tally = Path(local), _Tally(progress)
    with local_errors("read"):
        source.stat()
    if not (source.is_file() or source.is_dir()):
        raise InvalidSpec(f"{source} cannot be copied: it is neither a file nor a folder.")
    workers = _workers(target, chosen)
    # With no pods there is only the one volume.
    workers = workers if target.pods else workers[:1]
    name = "" if os.path.basename(local) in (".", "..") else source.name  # noqa: PTH119 - a Path drops a last `.`

    def send(index: int, track: Track) -> str:
        with (
            ThreadPoolExecutor(1) as thread,
            _open(target, workers[index], Action.UPLOAD, path=path, name=name) as channel,
        ):
            track(channel)
            # A refusal, as for a full disk, must not wait for the rest to be sent.
            answer = thread.submit(channel.message)
            answer.add_done_callback(lambda _: channel.close())
            with local_errors("read"), suppress(EOFError):
                transfer.send(channel, source, tally.of(index), _warn)
            for warning in answer.result().get("warnings", ()):
                _warn(str(warning))
            return str(answer.result()["written"])

    return on_each(len(workers), send, _AT_ONCE)[0]


def _workers(target: Target, chosen: Selection | None) -> list[Worker]:
    if target.run is None or (target.pods and chosen):
        return target.live_workers(chosen)
    if not (target.pods or target.run.status.storage):
        raise _gone(target)
    if workers := target.workers_of_the_run(chosen):
        return workers
    raise InvalidSpec(f"TPURun {target.run.metadata.name} had no such workers.")


def _open(target: Target, worker: Worker, action: Action, **fields: Any) -> Channel:
    try:
        return target.open(worker, action, **fields)
    except (PodIsGone, Unreachable) as error:
        if target.run and target.run.status.storage:
            return target.open_volume(worker, action, **fields)
        if isinstance(error, Unreachable) or not target.run:
            raise
        if PurePosixPath(fields["path"]).is_absolute() and (pod := target.pods.get(worker.name)):
            return target.open(Worker(worker.name, pod), action, **fields)
        raise _gone(target) from None


def _gone(target: Target) -> NotFound:
    assert target.run
    return NotFound(
        f"The files of TPURun {target.run.metadata.name} have gone with its pods. To keep a run's files, "
        "give its system a runsFolder, or use `run --download`."
    )


@contextmanager
def local_errors(verb: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        path = error.filename or "A file"
        raise InvalidSpec(f"{path} cannot be {verb}: {error.strerror or error}.") from None


def _warn(message: str) -> None:
    warnings.warn(message, ClusterWarning, stacklevel=2)


class _Tally:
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
