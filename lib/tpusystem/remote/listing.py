"""Names what a folder holds, without reading any file."""

import os
from contextlib import suppress
from itertools import islice
from pathlib import Path

MOST_ENTRIES = 1000


def entries_of(folder: Path) -> dict[str, int | None]:
    """Each file's size, and None for a folder. One more than `MOST_ENTRIES` shows that there are too many."""
    found = {}
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        for entry in islice(entries, MOST_ENTRIES + 1):
            with suppress(FileNotFoundError):
                found[entry.name] = None if entry.is_dir() else entry.stat().st_size
    return found
