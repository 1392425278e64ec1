"""Tells the files that a run has written from those that it was given, and keeps them."""

import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tpusystem.remote.transfer import walk


def next_tick(scratch: Path) -> int:
    """Later than any file's time so far, and no later than any to come. Files' clocks are coarse."""
    scratch.touch()
    before = scratch.stat().st_ctime_ns
    while (now := scratch.stat().st_ctime_ns) == before:
        time.sleep(0.0005)
        scratch.touch()
    return now


def files_in(folder: Path, since: int = 0) -> Iterator[tuple[Path, os.stat_result]]:
    """Also links. It stops at a folder that it may not read."""
    with suppress(PermissionError):
        for path, status in walk(folder):
            is_file = stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
            if is_file and status.st_ctime_ns >= since and path.parent.name != "__pycache__":
                yield path, status


def keep(folder: Path, since: int, kept: Path) -> None:
    """By hard links, so that it takes neither time nor room."""
    for path, status in files_in(folder, since):
        link = kept / path.relative_to(folder)
        with suppress(OSError):
            if os.path.lexists(link) and os.path.samestat(link.lstat(), status):
                continue
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            os.link(path, link, follow_symlinks=False)
