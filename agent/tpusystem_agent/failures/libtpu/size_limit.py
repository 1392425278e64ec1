"""Bounds libtpu's log folder. libtpu never does, and these pods live long."""

import contextlib
import ctypes
import os
from pathlib import Path

from tpusystem_agent.failures.libtpu import log_files
from tpusystem_agent.failures.libtpu.log_files import LogFile

MOST_FILES = 64
FILE_BYTES = 16 << 20
FOLDER_BYTES = 128 << 20

# FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE
_PUNCH_HOLE = 0x01 | 0x02


def prune(folder: Path) -> None:
    kept, total = [], 0
    for file in log_files.newest(folder, MOST_FILES):
        total += min(file.disk_bytes, FILE_BYTES)
        if total > FOLDER_BYTES:
            break
        kept.append(file)
    if not kept:
        return
    in_use = None
    for file in log_files.scan(folder):
        if file[:2] < kept[-1][:2]:
            in_use = _open_names(folder) if in_use is None else in_use
            # Removing an open file would free nothing, and hide all that is written to it later.
            if file.path.name not in in_use:
                with contextlib.suppress(OSError):
                    file.path.unlink()
                continue
        if file.disk_bytes > FILE_BYTES:
            _free_the_start(file)


def _free_the_start(file: LogFile) -> None:
    """Unlike truncating or replacing the file, a hole moves no offset and races with no write."""
    fallocate = ctypes.CDLL(None).fallocate
    fallocate.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64]
    with contextlib.suppress(OSError), file.opened(os.O_WRONLY) as descriptor:
        before = os.fstat(descriptor)
        # Only whole blocks are freed.
        length = before.st_size - FILE_BYTES
        length += -length % before.st_blksize
        if length > 0 and fallocate(descriptor, _PUNCH_HOLE, 0, length) == 0:
            # It would otherwise pass for the newest file.
            os.utime(descriptor, ns=(before.st_atime_ns, before.st_mtime_ns))


def _open_names(folder: Path) -> set[str]:
    """Of the folder's files that a process in this container has open."""
    real, names = folder.resolve(), set()
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            for descriptor in (process / "fd").iterdir():
                with contextlib.suppress(OSError):
                    if (target := descriptor.readlink()).parent == real:
                        names.add(target.name)
    return names
