"""`cp` from the workers. It warns of files that differ between them, and reports what is missing."""

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from tpusystem.client.errors import ClusterError, Incomplete, NotFound, PodIsGone
from tpusystem.client.kube.kinds import RUNS
from tpusystem.client.pod_exec.copying import AT_ONCE, CombinedProgress, local_errors, warn, workers_of
from tpusystem.client.pod_exec.earlier_downloads import (
    FetchedFolder,
    FolderGuard,
    VersionGuard,
    fetched_folders,
    keep_runs_apart,
    remember,
)
from tpusystem.client.pod_exec.fan_out import Track, on_each
from tpusystem.client.pod_exec.joining import Joining
from tpusystem.client.pod_exec.local_copy import LocalCopy
from tpusystem.client.pod_exec.receipts import Receipts
from tpusystem.client.pod_exec.small_outputs import UnpackedOutputs
from tpusystem.client.pod_exec.target import Target, WorkerPod
from tpusystem.client.systems.held_outputs import wait_until_released
from tpusystem.client.systems.workers import Selection, in_order, named
from tpusystem.model.errors import listed
from tpusystem.model.run_folders import worker_folder
from tpusystem.remote.transfer import Progress, describe_left_out

_MOST_GAPS_NAMED = 3
# We wait this long for the operator to learn of a download, so that a shutdown right after is not refused.
_CATCH_UP_SECONDS = 10


def download(
    target: Target,
    path: str,
    local: str | os.PathLike[str],
    chosen: Selection | None,
    progress: Progress | None,
) -> list[Path]:
    """Returns what was written. With several workers, each one's goes into a folder of its own."""
    small = UnpackedOutputs(target.run)
    with local_errors("written"):
        fetch = _DownloadFromWorkers(target, path, small, progress)
        workers = _chosen_workers(target, chosen, small)
        is_several = chosen is not None and (chosen.ranges is None or len(workers) > 1)
        try:
            if is_several:
                written = fetch.each_apart(workers, Path(local))
            else:
                written = [fetch.joined(workers[0], local, with_others=chosen is None)]
            fetch.receipts.send_last()
        finally:
            fetch.receipts.close()
            small.note_what_was_fetched(target.server)
            fetch.remember_origins()
        keep_runs_apart(fetch.folders())
    fetch.warn_of_versions()
    fetch.wait_for_status()
    if gaps := list(fetch.gaps()):
        more = f" There are {len(gaps):,} gaps in all." if len(gaps) > _MOST_GAPS_NAMED else ""
        raise Incomplete(" ".join(gaps[:_MOST_GAPS_NAMED]) + more)
    lost = target.run.status.lost_outputs if target.run else None
    if lost and not PurePosixPath(path).is_absolute() and any(map(Path.is_dir, written)):
        raise Incomplete(f"{listed(written)} may lack files: {lost}")
    return written


class _DownloadFromWorkers:
    def __init__(self, target: Target, path: str, small: UnpackedOutputs, progress: Progress | None) -> None:
        self.receipts = Receipts(target.run)
        self._target = target
        self._path = path
        self._name = "" if PurePosixPath(path).name == ".." else PurePosixPath(path).name
        self._small = small
        self._progress = CombinedProgress(progress)
        self._run = target.run.metadata.name if target.run else target.system_name
        self._joinings: dict[Joining, bool] = {}
        """The value is True if the download has a folder to itself, and False if the folder existed."""

    def each_apart(self, workers: Sequence[WorkerPod], local: Path) -> list[Path]:
        def fetch(index: int, track: Track) -> Path | NotFound:
            folder = local / worker_folder(workers[index].name)
            joining = self._begin(workers[index], folder, True, index)
            return joining.add_first(track) or joining.copy.path or folder

        results = dict(
            zip((worker.name for worker in workers), on_each(len(workers), fetch, AT_ONCE), strict=True)
        )
        lacking = {name: one for name, one in results.items() if isinstance(one, NotFound)}
        if len(lacking) == len(workers):
            raise next(iter(lacking.values()))
        if gone := [name for name, error in lacking.items() if isinstance(error, PodIsGone)]:
            raise Incomplete(f"Nothing came from {named(gone)}. {lacking[gone[0]]}")
        if lacking:
            warn(f"Nothing came from {named(list(lacking))}. {next(iter(lacking.values()))}")
        return [one for one in results.values() if isinstance(one, Path)]

    def joined(self, first: WorkerPod, local: str | os.PathLike[str], with_others: bool) -> Path:
        """Fetches the first worker's files, and those that only the others have."""
        joining = self._begin(first, Path(local), os.fspath(local).endswith(("/", os.sep)), 0)
        missing = joining.add_first()
        if with_others:
            joining.add_others()
        if joining.copy.path is None:
            assert missing
            raise Incomplete(joining.gaps[0]) if joining.gaps else missing
        return joining.copy.path

    def folders(self) -> list[FetchedFolder]:
        run = self._target.run
        return [
            folder
            for joining, is_its_own in self._joinings.items()
            if run
            for folder in fetched_folders(joining.copy, is_its_own, run.metadata.name, run.metadata.uid)
        ]

    def remember_origins(self) -> None:
        folders = {folder.path: folder for folder in self.folders()}
        for folder in folders.values():
            remember(folder.path, folder.names, folder.run, folder.uid)
        for copy in (joining.copy for joining in self._joinings):
            # These are in none of the folders: one file, or files at the top of a folder with other uses.
            loose = {name: worker for name, worker in copy.workers.items() if "/" not in name}
            if (run := self._target.run) and copy.path and copy.path not in folders:
                for name, worker in loose.items():
                    remember(copy.path / name, {".": worker}, run.metadata.name, run.metadata.uid)

    def warn_of_versions(self) -> None:
        in_both_places, of_others, others = set(), set(), set()
        for joining in self._joinings:
            for worker, versions in joining.versions.items():
                names = {self._name if name == "." else name for name in versions}
                if worker == joining.first.name:
                    in_both_places |= names
                else:
                    of_others |= names
                    others.add(worker)
        if in_both_places:
            warn(
                f"This copy has the working folder's {listed(sorted(in_both_places))}, and the output folder "
                f"has another. `kubectl tpu cp {self._run}: FOLDER` fetches that."
            )
        if others:
            source = shlex.quote(f"{self._run}:{self._path}")
            warn(
                f"This copy has one worker's {listed(sorted(of_others))}, and {named(in_order(others))} "
                f"wrote another. `kubectl tpu cp {source} FOLDER --workers all` fetches each worker's own."
            )

    def gaps(self) -> Iterator[str]:
        for joining in self._joinings:
            yield from joining.gaps
            for name, to in joining.copy.left_out.items():
                source = shlex.quote(f"{self._run}:{PurePosixPath(self._path, name)}")
                yield f"{describe_left_out(name, to)} `kubectl tpu cp {source} FOLDER` fetches its target."

    def wait_for_status(self) -> None:
        run = self._target.run
        holders = self.receipts.holders
        if not (run and run.status.finished and holders and holders <= self.receipts.emptied):
            return
        with suppress(ClusterError):
            resource = self._target.server.get(RUNS.path(run.metadata.namespace, run.metadata.name))
            wait_until_released(self._target.server, resource, _CATCH_UP_SECONDS)

    def _begin(self, worker: WorkerPod, local: Path, is_folder: bool, index: int) -> Joining:
        is_its_own = bool(self._name) or not local.exists()
        run, is_the_working_folder = self._target.run, bool(self._path) and not self._name
        check = (
            FolderGuard(is_its_own, is_the_working_folder, run.metadata.uid).check if run else lambda *_: None
        )
        set_aside = VersionGuard(run.metadata.uid if run else "").set_aside
        copy = LocalCopy(local, self._name, is_folder, self._progress.of(index), warn, check, set_aside)
        joining = Joining(self._target, self._path, self._small, self.receipts, copy, worker)
        self._joinings[joining] = is_its_own
        return joining


def _chosen_workers(target: Target, chosen: Selection | None, small: UnpackedOutputs) -> list[WorkerPod]:
    if target.pods or not small.workers:
        return workers_of(target, chosen)
    names = in_order(name for name in small.workers if chosen and chosen.covers_name(name))
    kept = [WorkerPod(name, None) for name in names]
    return kept or target.workers_of_the_run(chosen) or workers_of(target, chosen)
