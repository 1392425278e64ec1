"""Finds this host's files in libtpu's log folder, which may be huge and may hold anything."""

import contextlib
import heapq
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

DEFAULT_FOLDER = "/tmp/tpu_logs"
# As in tpu_driver.HOST.USER.log.INFO.20240806-180726.2021. The short names are usually links to those.
_NAME = re.compile(r"tpu_driver\.(?:(?P<host>[^.]+)\..*\.log\.)?(?:INFO|WARNING|ERROR|FATAL)(?:\.[\d.-]+)?")


class LogFile(NamedTuple):
    """Sorts by age, the oldest first."""

    modified_ns: int
    path: Path
    inode: int
    size: int
    disk_bytes: int

    @contextlib.contextmanager
    def opened(self, flags: int = os.O_RDONLY) -> Iterator[int]:
        # Since the listing, the name may have come to mean a link or a FIFO.
        descriptor = os.open(self.path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            yield descriptor
        finally:
            os.close(descriptor)


def folder_of(environment: Mapping[str, str]) -> Path | None:
    """None when libtpu writes no files."""
    folder = environment.get("TPU_LOG_DIR") or DEFAULT_FOLDER
    return None if folder == "disabled" or "\0" in folder else Path(folder)


def scan(folder: Path) -> Iterator[LogFile]:
    """On a shared mount, another host's files say nothing of these chips, and may be in use."""
    host = os.uname().nodename.partition(".")[0]
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if (name := _NAME.fullmatch(entry.name)) and name["host"] in (None, host):
                yield from _if_regular(entry)


def newest(folder: Path, count: int) -> list[LogFile]:
    """The newest first."""
    return heapq.nlargest(count, scan(folder))


def _if_regular(entry: os.DirEntry[str]) -> list[LogFile]:
    with contextlib.suppress(OSError):
        if entry.is_file(follow_symlinks=False):
            stat = entry.stat(follow_symlinks=False)
            return [LogFile(stat.st_mtime_ns, Path(entry), stat.st_ino, stat.st_size, stat.st_blocks * 512)]
    return []
