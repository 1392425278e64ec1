"""Fetches the outputs that are kept in a run's status, and notes on the run which have been fetched."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path, PurePosixPath

from tpusystem.api.outputs import ALL_FETCHED
from tpusystem.api.run import TPURun
from tpusystem.client.errors import ClusterError, Conflict, Malformed
from tpusystem.client.kube.kinds import RUNS
from tpusystem.client.kube.server import Server
from tpusystem.client.pod_exec.local_copy import LocalCopy
from tpusystem.model import labels, small_outputs
from tpusystem.model.worker_ranges import from_ranges
from tpusystem.remote.run_files import real


class UnpackedOutputs:
    """Unpacks a run's small outputs into a temporary folder, which `close` removes."""

    def __init__(self, run: TPURun | None) -> None:
        self._run = run
        self._scratch = tempfile.TemporaryDirectory()
        self._folders: dict[str, Path] = {}
        self._files: list[Path] = []
        self._fetched: set[Path] = set()
        if run is None:
            return
        for number, entry in enumerate(run.status.small_outputs or ()):
            folder = real(Path(self._scratch.name, str(number)))
            try:
                self._files += small_outputs.unpack(entry.data, folder)
            except ValueError as error:
                raise Malformed(
                    f"The outputs in TPURun {run.metadata.name} cannot be read: {error}."
                ) from None
            self._folders |= dict.fromkeys(from_ranges(entry.workers), folder)

    @property
    def workers(self) -> list[str]:
        return list(self._folders)

    def has(self, worker: str, path: str) -> bool:
        return bool(self._sources(worker, path))

    def output_folders(self) -> set[Path]:
        return {folder / small_outputs.OUTPUT for folder in self._folders.values()}

    def add_to(self, copy: LocalCopy, worker: str, path: str) -> list[str]:
        """Returns the names of the worker's outputs of which the copy has another version."""
        if not (sources := self._sources(worker, path)):
            return []
        sender = copy.add_from(worker, sources)
        self._fetched.update(file for file, _ in sender.delivered)
        return sender.differing.get(worker, [])

    def note_what_was_fetched(self, server: Server) -> None:
        """Annotates the run with a bit mask of the fetched files. A failure only delays its deletion."""
        mask = sum(1 << at for at, file in enumerate(self._files) if file in self._fetched)
        if not (mask and self._run and self._run.status.finished):
            return
        path = RUNS.path(self._run.metadata.namespace, self._run.metadata.name)
        with suppress(ClusterError):
            while True:
                metadata = server.get(path)["metadata"]
                before = metadata.get("annotations", {}).get(labels.FETCHED, "0")
                if before == ALL_FETCHED or metadata["uid"] != self._run.metadata.uid:
                    return
                with suppress(ValueError):
                    mask |= int(before, 16)
                value = ALL_FETCHED if mask == (1 << len(self._files)) - 1 else f"{mask:x}"
                change = {
                    "resourceVersion": metadata["resourceVersion"],
                    "annotations": {labels.FETCHED: value},
                }
                with suppress(Conflict):
                    server.patch(path, {"metadata": change})
                    return

    def close(self) -> None:
        self._scratch.cleanup()

    def _sources(self, worker: str, path: str) -> list[Path]:
        """Looks in the same order as a pod does: in the working folder, and then in the output folder."""
        if self._run is None or worker not in self._folders:
            return []
        wanted = PurePosixPath(os.path.normpath(path))
        tops = {
            small_outputs.download_name(at): os.path.normpath(one)
            for at, one in enumerate(self._run.spec.download or ())
            if path and one
        }
        tops[small_outputs.OUTPUT] = (wanted.is_absolute() and self._run.status.output_path) or "."
        sources = []
        for name, top in tops.items():
            rest = wanted.relative_to(top) if wanted.is_relative_to(top) else None
            if rest and ".." not in rest.parts and (source := self._folders[worker] / name / rest).exists():
                sources.append(source)
        return sources
