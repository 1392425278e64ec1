"""The copies that workers make of their working folders on the storage, as any one pod sees them."""

from collections.abc import Iterator
from pathlib import Path

from tpusystem.model import run_folders
from tpusystem.model.run_folders import RunFolder
from tpusystem.remote.run_files import NEVER, FileSource, RunFiles, real


class Mirrored:
    """One worker's copy."""

    def __init__(self, work: Path, folder: RunFolder) -> None:
        self.folder = folder
        self.run_files = RunFiles(work, [folder])
        self._files = work / run_folders.FILES

    @property
    def records_its_progress(self) -> bool:
        """An earlier release's agent records none, so its copy may look complete when it is not."""
        return self.folder.written.exists()

    def is_complete(self, path: str) -> bool:
        """Whether the worker has copied all of the path that it kept."""
        written = self.run_files.written
        is_under_way = 0 < written.since < NEVER and written.until is None
        return not (is_under_way or self.folder.copying.exists() or self.run_files.has_left_out(path))

    def is_only_on_its_pod(self, path: str) -> bool:
        """Outside the run's own folder, a worker copies only what is to be downloaded."""
        if (live := self.run_files.live(path)) is None or self.find(path):
            return False
        copy = real(self.run_files.copy_of(live, self.folder))
        is_a_link_out = not copy.is_relative_to(real(self.folder.path))
        return is_a_link_out or not live.is_relative_to(self._files)

    def find(self, path: str) -> FileSource | None:
        own = real(self.folder.own)
        return next((one for one in self.run_files.find_all(path) if one.path.is_relative_to(own)), None)


def of_other_workers(work: Path, own: RunFolder) -> Iterator[Mirrored]:
    """Yields them in the order of the workers' ids."""
    ids = (path.name.split("-")[1:] for path in own.path.glob("worker-*") if path != own.own)
    for numbers in sorted([*map(int, one)] for one in ids if all(map(str.isdecimal, one))):
        yield Mirrored(work, RunFolder(own.path, "/".join(map(str, numbers))))
