"""`cp` from the workers. Without storage each has its own output folder, and a download joins them."""

import os
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path, PurePosixPath

from tpusystem.api.run import RunPhase
from tpusystem.client.errors import AgentTooOld, ClusterError, Incomplete, NotFound, PodIsGone
from tpusystem.client.kinds import RUNS
from tpusystem.client.reach.channel import Channel
from tpusystem.client.reach.copying import AT_ONCE, Tally, local_errors, open_files, warn, workers_of
from tpusystem.client.reach.fan_out import Track, on_each
from tpusystem.client.reach.local_copy import LocalCopy
from tpusystem.client.reach.small_outputs import SmallOutputs
from tpusystem.client.reach.target import Target, Worker
from tpusystem.client.watch import watch
from tpusystem.client.workers import Selection
from tpusystem.model.errors import listed
from tpusystem.model.run_folders import worker_folder
from tpusystem.model.worker_ranges import as_ranges, from_ranges
from tpusystem.remote.requests import Action
from tpusystem.remote.transfer import Progress

# For the operator to hear of a download, so that a shutdown right after it is not refused.
_CATCH_UP_SECONDS = 10


def download(
    target: Target,
    path: str,
    local: str | os.PathLike[str],
    chosen: Selection | None,
    progress: Progress | None,
) -> list[Path]:
    """What was written. With several workers, each one's goes into a folder of its own."""
    with closing(SmallOutputs(target.run)) as small, local_errors("written"):
        fetch = _Download(target, path, small, progress)
        workers = _chosen_workers(target, chosen, small)
        is_several = chosen is not None and (chosen.ranges is None or len(workers) > 1)
        try:
            if is_several:
                written = fetch.each_apart(workers, Path(local))
            else:
                others = [] if chosen else _other_writers(target, workers[0], small)
                written = [fetch.joined(workers[0], others, local)]
        finally:
            small.note_what_was_fetched(target.server)
    fetch.wait_for_status()
    lost = target.run.status.lost_outputs if target.run else None
    if lost and not PurePosixPath(path).is_absolute() and any(map(Path.is_dir, written)):
        raise Incomplete(f"{listed(written)} may lack files: {lost}")
    return written


class _Download:
    def __init__(self, target: Target, path: str, small: SmallOutputs, progress: Progress | None) -> None:
        self._target = target
        self._path = path
        self._name = "" if PurePosixPath(path).name == ".." else PurePosixPath(path).name
        self._small = small
        self._tally = Tally(progress)
        self._emptied: set[str] = set()
        """The workers that now hold nothing of the run."""

    def each_apart(self, workers: Sequence[Worker], local: Path) -> list[Path]:
        def fetch(index: int, track: Track) -> Path | NotFound:
            folder = local / worker_folder(workers[index].name)
            copy = LocalCopy(folder, self._name, True, self._tally.of(index), warn)
            missing = self._from_own(workers[index], copy, track)
            return missing or copy.path or folder

        results = dict(
            zip((worker.name for worker in workers), on_each(len(workers), fetch, AT_ONCE), strict=True)
        )
        lacking = {name: one for name, one in results.items() if isinstance(one, NotFound)}
        if len(lacking) == len(workers):
            raise next(iter(lacking.values()))
        if gone := [name for name, error in lacking.items() if isinstance(error, PodIsGone)]:
            raise Incomplete(f"Nothing came from {_named(gone)}. {lacking[gone[0]]}")
        if lacking:
            warn(f"Nothing came from {_named(list(lacking))}. {next(iter(lacking.values()))}")
        return [one for one in results.values() if isinstance(one, Path)]

    def joined(self, first: Worker, others: Sequence[Worker], local: str | os.PathLike[str]) -> Path:
        """The first worker's, with the files that only others have."""
        is_folder = os.fspath(local).endswith(("/", os.sep))
        copy = LocalCopy(Path(local), self._name, is_folder, self._tally.of(0), warn)
        missing = self._from_own(first, copy, lambda _: None)
        # Another version of a file matters once it is final.
        if copy.path and copy.path.is_file() and not (self._target.run and self._target.run.status.finished):
            others = []
        differing = {worker.name: names for worker in others if (names := self._from_another(worker, copy))}
        if copy.path is None:
            assert missing
            raise missing
        if differing:
            names = sorted(
                {self._name if name == "." else name for found in differing.values() for name in found}
            )
            warn(
                f"This copy has one worker's {listed(names)}, and {_named(list(differing))} wrote another. "
                "`--workers all` fetches each worker's own."
            )
        return copy.path

    def wait_for_status(self) -> None:
        run = self._target.run
        held = run.status.held_outputs if run and run.status.finished else None
        if not (run and held and self._emptied.issuperset(from_ranges(held.workers))):
            return
        with suppress(ClusterError):
            resource = self._target.server.get(RUNS.path(run.metadata.namespace, run.metadata.name))
            states = watch(self._target.server, RUNS, resource, _CATCH_UP_SECONDS)
            any("heldOutputs" not in state["status"] for state in states)

    def _from_own(self, worker: Worker, copy: LocalCopy, track: Track) -> NotFound | None:
        """Returns the error if the worker has no such file."""
        try:
            with open_files(self._target, worker, Action.DOWNLOAD, path=self._path) as channel:
                track(channel)
                self._receive(channel, worker, copy)
        except ClusterError as error:
            if not self._small.has(worker.name, self._path):
                if isinstance(error, NotFound):
                    return error
                raise
        self._small.add_to(copy, worker.name, self._path)
        return None

    def _from_another(self, worker: Worker, copy: LocalCopy) -> list[str]:
        """Returns the names of which it has another version."""
        held = self._target.run.status.held_outputs if self._target.run else None
        if worker.name in self._small.workers and not (held and worker.name in from_ranges(held.workers)):
            return self._small.add_to(copy, worker.name, self._path)
        try:
            with self._target.open(worker, Action.MERGE, path=self._path) as channel:
                copy.tell_what_is_present(channel)
                return self._receive(channel, worker, copy)
        except PodIsGone as error:
            raise Incomplete(
                f"Worker {worker.name} wrote outputs too, and none came from it. {error}"
            ) from None
        except (NotFound, AgentTooOld):
            return []

    def _receive(self, channel: Channel, worker: Worker, copy: LocalCopy) -> list[str]:
        last = copy.receive(channel)
        if last.get("wants_a_receipt"):
            channel.tell(received=True)
            answer = channel.message()
            if "warning" in answer:
                warn(str(answer["warning"]))
            if not answer.get("unfetched"):
                self._emptied.add(worker.name)
        return list(map(str, last.get("differing", ())))


def _chosen_workers(target: Target, chosen: Selection | None, small: SmallOutputs) -> list[Worker]:
    if target.pods or not small.workers:
        return workers_of(target, chosen)
    named = [Worker(name, None) for name in small.workers if chosen and chosen.covers_name(name)]
    return sorted(named, key=_order) or target.workers_of_the_run(chosen) or workers_of(target, chosen)


def _other_writers(target: Target, first: Worker, small: SmallOutputs) -> list[Worker]:
    if target.run is None or target.run.status.storage:
        return []
    status = target.run.status
    names = {*small.workers, *(from_ranges(status.held_outputs.workers) if status.held_outputs else ())}
    if status.phase is RunPhase.RUNNING:
        # They are counted when the attempt ends.
        names.update(target.pods)
    return sorted((Worker(name, target.pods.get(name)) for name in names - {first.name}), key=_order)


def _order(worker: Worker) -> list[int]:
    return [int(number) for number in worker.name.split("/")]


def _named(workers: Sequence[str]) -> str:
    return f"worker{'s' * (len(workers) > 1)} {as_ranges(workers)}"
