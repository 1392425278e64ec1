"""Fetches the outputs that are kept in a run's status, and notes on the run which have been fetched."""

import posixpath
from contextlib import suppress
from pathlib import PurePosixPath

from tpusystem.api.outputs import ALL_FETCHED
from tpusystem.api.run import TPURun
from tpusystem.client.errors import ClusterError, Conflict, Malformed
from tpusystem.client.kube.kinds import RUNS
from tpusystem.client.kube.server import Server
from tpusystem.client.pod_exec.local_copy import LocalCopy
from tpusystem.model import labels, small_outputs
from tpusystem.model.worker_ranges import from_ranges

_Files = dict[str, int]
"""Files by their names within a copy. Each is given by its place among all of the run's small outputs."""


class UnpackedOutputs:
    def __init__(self, run: TPURun | None) -> None:
        self._run = run
        self._files: list[small_outputs.SmallFile] = []
        self._places: dict[str, range] = {}
        self._fetched: set[int] = set()
        if run is None:
            return
        for entry in run.status.small_outputs or ():
            first = len(self._files)
            try:
                self._files += small_outputs.unpack(entry.data)
            except ValueError as error:
                raise Malformed(
                    f"The outputs in TPURun {run.metadata.name} cannot be read: {error}."
                ) from None
            self._places |= dict.fromkeys(from_ranges(entry.workers), range(first, len(self._files)))

    @property
    def workers(self) -> list[str]:
        return list(self._places)

    def has(self, worker: str, path: str) -> bool:
        return bool(self._sources(worker, path))

    def entries_of(self, folder: PurePosixPath) -> dict[str, int | None]:
        """Lists a folder within the output folder: each file's size, and None for a folder."""
        entries = {}
        for name, at in self._under(small_outputs.OUTPUT / folder, range(len(self._files))).items():
            first, is_folder, _ = name.partition("/")
            if name != ".":
                entries[first] = None if is_folder else len(self._files[at].content)
        return entries

    def add_to(self, copy: LocalCopy, worker: str, path: str) -> list[str]:
        """Returns the names of the worker's outputs of which the copy has another version."""
        sources, differing = self._sources(worker, path), []
        for source in sources:
            # A file and a folder cannot be joined.
            if ("." in source) != ("." in sources[0]):
                differing.append(".")
                continue
            others = copy.add_files(worker, {name: self._files[at] for name, at in source.items()})
            self._fetched.update(at for name, at in source.items() if name not in others)
            differing += others
        return differing

    def note_what_was_fetched(self, server: Server) -> None:
        """Annotates the run with a bit mask of the fetched files. A failure only delays its deletion."""
        mask = sum(1 << at for at in self._fetched)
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

    def _sources(self, worker: str, path: str) -> list[_Files]:
        """Looks in the same order as a pod does: in the working folder, and then in the output folder."""
        if self._run is None or worker not in self._places:
            return []
        wanted = PurePosixPath(posixpath.normpath(path))
        tops = {
            small_outputs.download_name(at): posixpath.normpath(one)
            for at, one in enumerate(self._run.spec.download or ())
            if path and one
        }
        tops[small_outputs.OUTPUT] = (wanted.is_absolute() and self._run.status.output_path) or "."
        sources = []
        for name, top in tops.items():
            rest = wanted.relative_to(top) if wanted.is_relative_to(top) else None
            if rest and (source := self._under(name / rest, self._places[worker])):
                sources.append(source)
        return sources

    def _under(self, top: PurePosixPath, places: range) -> _Files:
        paths = {at: self._files[at].path for at in places}
        return {str(path.relative_to(top)): at for at, path in paths.items() if path.is_relative_to(top)}
