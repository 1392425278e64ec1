"""Tells the files that a run has written from those that it was given, and keeps them."""

import os
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tpusystem.remote.run_files import FileSource
from tpusystem.remote.transfer import is_file_or_link, link_target, walk
from tpusystem_agent.local_cache.removal import remove


def next_tick(scratch: Path) -> int:
    """Waits for the files' coarse clock to tick. Older files are before the result, and new ones are not."""
    scratch.touch()
    before = scratch.stat().st_ctime_ns
    while (now := scratch.stat().st_ctime_ns) == before:
        time.sleep(0.0005)
        scratch.touch()
    return now


def files_in(folder: Path, since: int = 0) -> Iterator[tuple[Path, os.stat_result]]:
    """Yields files and links. It stops at a folder that it may not read."""
    with suppress(PermissionError):
        for path, status in walk(folder):
            if is_file_or_link(status) and status.st_ctime_ns >= since and path.parent.name != "__pycache__":
                yield path, status


def keep(folder: Path, since: int, kept: Path) -> None:
    """Keeps the new files as hard links, which cost neither time nor space."""
    for path, status in files_in(folder, since):
        link = kept / path.relative_to(folder)
        with suppress(OSError):
            if os.path.lexists(link) and os.path.samestat(link.lstat(), status):
                continue
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            if stat.S_ISLNK(status.st_mode):
                link.symlink_to(link_target(path, folder))
            else:
                os.link(path, link)


def keep_a_copy(source: FileSource, copy: Path, most_bytes: int) -> None:
    """Copies from a place that all runs share, where the next run may write over the same file."""
    remove(copy)
    files = list(source.files())
    if sum(status.st_size for _, status in files) > most_bytes:
        return
    try:
        for path, status in files:
            (target := copy / path.relative_to(source.path)).parent.mkdir(parents=True, exist_ok=True)
            if stat.S_ISLNK(status.st_mode):
                target.symlink_to(link_target(path, source.path))
            else:
                shutil.copy2(path, target)
    except OSError:
        # A partial copy would be taken for a whole one.
        remove(copy)
        raise
