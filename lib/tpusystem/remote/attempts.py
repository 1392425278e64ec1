"""Remembers which attempt wrote each file of a working folder, since all attempts' files are kept as one."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from tpusystem.model.run_folders import RunFolder
from tpusystem.remote.run_files import FileSource, real

_MOST_NAMES = 100_000


def list_path(folder: RunFolder, attempt: int) -> Path:
    return folder.own / f"written-in-{attempt}.json"


def note(folder: RunFolder, attempt: int, names: Iterable[str]) -> None:
    """Writes null in place of the list if there are too many names."""
    some = list(islice(names, _MOST_NAMES + 1))
    if some:
        list_path(folder, attempt).write_text(json.dumps(some if len(some) <= _MOST_NAMES else None))


def earlier_files(
    folders: Sequence[RunFolder], source: FileSource, latest: int
) -> Iterator[tuple[Path, int]]:
    """Yields the files that the latest attempt did not write, each with the attempt that did."""
    tops = (kept for folder in folders if source.path.is_relative_to(kept := real(folder.kept)))
    if latest < 2 or (top := next(tops, None)) is None:
        return
    writers: dict[str, int] = {}
    for attempt in range(1, latest + 1):
        for folder in folders:
            with suppress(FileNotFoundError, ValueError):
                names = json.loads(list_path(folder, attempt).read_bytes())
                # An attempt with too many files to list may have written any of them.
                writers = {} if names is None else writers | dict.fromkeys(names, attempt)
    for path, _ in source.files():
        if (writer := writers.get(path.relative_to(top).as_posix(), latest)) < latest:
            yield path.relative_to(top), writer
