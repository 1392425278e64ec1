"""Holds what is kept of earlier runs to a size. Large files go first, so logs and summaries stay longest."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from tpusystem.model.run_folders import RunFolder
from tpusystem_agent.removal import remove
from tpusystem_agent.storage.written import files_in

MOST_RUNS = 5
_BLOCK = 4096
MOST_NAMED = 1000


class Allowance:
    """Chooses the smallest files that fit, with no list of them: a run may have unpacked a data set."""

    def __init__(self, folders: Sequence[Path], most_bytes: int) -> None:
        self._folders = folders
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

    def __iter__(self) -> Iterator[tuple[Path, bool]]:
        """Each file, and whether it fits."""
        for path, size in self._sizes():
            limit, magnitude = self._first_too_large, size.bit_length()
            takes_the_rest = magnitude == limit and size <= self.left
            self.left -= size * takes_the_rest
            yield path, limit is None or magnitude < limit or takes_the_rest

    def _sizes(self) -> Iterator[tuple[Path, int]]:
        for folder in self._folders:
            yield from ((path, max(status.st_size, _BLOCK)) for path, status in files_in(folder))


def prune(current: RunFolder, attempt: int, most_bytes: int) -> None:
    """The current run's output folder and this attempt's log are never touched."""
    others = (path for path in current.path.parent.glob("*") if path != current.path)
    earlier = sorted(others, key=lambda path: path.stat().st_mtime_ns, reverse=True)
    for path in earlier[MOST_RUNS:]:
        remove(path)
    left = _shrink(current, [current.kept, *map(current.log, range(1, attempt))], most_bytes)
    for path in earlier[:MOST_RUNS]:
        folder = RunFolder(path, current.worker)
        left = _shrink(folder, [folder.output, *filter(Path.is_dir, folder.own.glob("*"))], left)


def note_left_out(folder: RunFolder, paths: Sequence[Path]) -> None:
    if paths:
        with suppress(OSError), folder.left_out.open("ab") as file:
            file.writelines(os.fsencode(f"{path}\n") for path in paths)


def _shrink(folder: RunFolder, parts: Sequence[Path], most_bytes: int) -> int:
    allowance, left_out = Allowance(parts, most_bytes), list[Path]()
    for path, fits in allowance:
        if not fits:
            remove(path)
            if len(left_out) < MOST_NAMED:
                left_out.append(path.relative_to(folder.path))
    note_left_out(folder, left_out)
    return allowance.left
