"""Limits what is kept of earlier runs. Large files go first, so logs and summaries stay longest."""

import os
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from tpusystem.model.run_folders import RunFolder
from tpusystem.remote.run_files import RunFiles, real
from tpusystem_agent.local_cache.removal import remove
from tpusystem_agent.supervisor.disk.written import files_in

MOST_RUNS = 5
_LOG_OF_AN_OLD_RUN = 1 << 20
_BLOCK = 4096
MOST_NAMED = 1000


class FilesThatFit:
    """Chooses the smallest files that fit, with no list of them: a run may have unpacked a data set."""

    def __init__(self, folders: Sequence[Path], most_bytes: int, but_for: Sequence[Path] = ()) -> None:
        """It passes over what is at or under `but_for`, which are real paths."""
        self._folders = folders
        self._but_for = but_for
        by_magnitude: Counter[int] = Counter()
        for _, size in self._sizes():
            by_magnitude[size.bit_length()] += size
        self.left = most_bytes
        self._first_too_large = None
        for magnitude, size in sorted(by_magnitude.items()):
            if size > self.left:
                self._first_too_large = magnitude
                break
            self.left -= size

    @property
    def all_fit(self) -> bool:
        return self._first_too_large is None

    def __iter__(self) -> Iterator[tuple[Path, bool]]:
        """Each file, and whether it fits."""
        for path, size in self._sizes():
            limit, magnitude = self._first_too_large, size.bit_length()
            takes_the_rest = magnitude == limit and size <= self.left
            self.left -= size * takes_the_rest
            yield path, limit is None or magnitude < limit or takes_the_rest

    def _sizes(self) -> Iterator[tuple[Path, int]]:
        for folder in self._folders:
            top = real(folder) if self._but_for else folder
            for path, status in files_in(folder):
                if not any((top / path.relative_to(folder)).is_relative_to(other) for other in self._but_for):
                    yield path, max(status.st_size, _BLOCK)


def prune(work: Path, current: RunFolder, attempt: int, most_bytes: int, in_use: Collection[Path]) -> None:
    """It touches no held output, no folder that is `in_use`, and not this attempt's log."""
    others = (path for path in current.path.parent.glob("*") if path != current.path and path not in in_use)
    earlier = sorted(others, key=lambda path: path.stat().st_mtime_ns, reverse=True)
    left = most_bytes
    if current.path not in in_use:
        left = _shrink(work, current, [current.kept, *map(current.log, range(1, attempt))], left)
    for age, path in enumerate(earlier):
        worker = next((own.name.removeprefix("worker-") for own in path.glob("worker-*")), current.worker)
        folder = RunFolder(path, worker)
        parts = [part for own in path.glob("worker-*") for part in own.iterdir() if part.is_dir()]
        if folder.held.exists():
            rest = _shrink(work, folder, parts, left if age < MOST_RUNS else _LOG_OF_AN_OLD_RUN)
            left = rest if age < MOST_RUNS else left
        elif age < MOST_RUNS:
            left = _shrink(work, folder, [folder.output, *parts], left)
        else:
            remove(path)


def note_left_out(folder: RunFolder, paths: Sequence[Path]) -> None:
    if paths:
        with suppress(OSError), folder.left_out.open("ab") as file:
            file.writelines(os.fsencode(f"{path}\n") for path in paths)


def _shrink(work: Path, folder: RunFolder, parts: Sequence[Path], most_bytes: int) -> int:
    downloads = RunFiles(work, [folder]).downloads() if folder.held.exists() else ()
    files, left_out = FilesThatFit(parts, most_bytes, [source.path for _, source in downloads]), list[Path]()
    # Every start waits for this, and there is seldom anything to remove.
    for path, fits in () if files.all_fit else files:
        if not fits:
            remove(path)
            if len(left_out) < MOST_NAMED:
                left_out.append(path.relative_to(folder.path))
    note_left_out(folder, left_out)
    return files.left
