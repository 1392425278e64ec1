"""Copies a run's large files from storage to the pod's disk, where they stay for the next run.

A link into storage would save the copy, but a program that wrote to its file would change it for everybody.
"""

import hashlib
import os
import shutil
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tpusystem.model import large_files
from tpusystem.model.commands import relative_path
from tpusystem.model.large_files import LargeFile
from tpusystem.model.sizes import byte_size
from tpusystem_agent.local_cache.allowance import disk_allowance, disk_limit
from tpusystem_agent.local_cache.removal import remove

# A write changes this time, and so shows that a copy is no longer what was sent.
_UNTOUCHED_NS = 10**18
_SEND_AGAIN = "Submit the run again from its folder, or use `rerun --new-code`"


def lay_out(files: Path, cache: Path, runs_folder: str | None, stopped: threading.Event) -> None:
    """Raises `LookupError` unless each is exactly as it was sent."""
    wanted = large_files.listed_in(files)
    cache.mkdir(parents=True, exist_ok=True)
    intact = {one.digest for one in wanted if _is_intact(cache / one.digest, one)}
    for path in list(cache.iterdir()):
        if path.name not in intact:
            remove(path)
    missing = [one for one in wanted if one.digest not in intact]
    _require_room(cache, wanted, missing)
    for one in missing:
        if runs_folder is None:
            raise LookupError("its largest files are in storage, and its system has none")
        _copy(one, runs_folder, cache / one.digest, stopped)
    for one in wanted:
        target = files / relative_path(one.path)
        target.parent.mkdir(parents=True, exist_ok=True)
        os.link(cache / one.digest, target)


def give_way(cache: Path) -> None:
    """For a run that has no large files. The last one's stay, unless they take more room than they leave."""
    with suppress(FileNotFoundError):
        size = sum(path.lstat().st_size for path in cache.iterdir())
        if size > _room(cache, size):
            remove(cache)


def _mode_of(file: LargeFile) -> int:
    return 0o100755 if file.executable else 0o100644


def _is_intact(path: Path, file: LargeFile) -> bool:
    """With a second link, it is also among some run's results."""
    with suppress(FileNotFoundError):
        status = path.lstat()
        found = status.st_size, status.st_mtime_ns, status.st_mode, status.st_nlink
        return found == (file.size, _UNTOUCHED_NS, _mode_of(file), 1)
    return False


def _room(cache: Path, held: int) -> int:
    return min(shutil.disk_usage(cache).free, (disk_limit() or 1 << 62) - held)


def _require_room(cache: Path, wanted: Sequence[LargeFile], missing: Sequence[LargeFile]) -> None:
    """Past its limit the kubelet would evict the pod."""
    total, needed = (sum(one.size for one in some) for some in (wanted, missing))
    room = max(_room(cache, total - needed) - disk_allowance(), 0)
    if needed > room:
        raise LookupError(
            f"its files need {byte_size(needed)} more on each worker's disk, and there is room for "
            f"{byte_size(room)}. Give the workers more disk, or read the data from a volume or a bucket"
        )


def _copy(file: LargeFile, runs_folder: str, copy: Path, stopped: threading.Event) -> None:
    with copy.open("wb") as written:
        for name in file.blocks:
            if stopped.is_set():
                raise InterruptedError
            block, digest = large_files.block_path(runs_folder, name), hashlib.sha256()
            try:
                with block.open("rb") as source:
                    while data := source.read(1 << 20):
                        digest.update(data)
                        written.write(data)
            except FileNotFoundError:
                raise LookupError(f"{file.path} is not in its system's storage. {_SEND_AGAIN}") from None
            if digest.hexdigest() != name:
                block.unlink(missing_ok=True)
                raise LookupError(f"the copy of {file.path} in storage was damaged. {_SEND_AGAIN}")
    copy.chmod(_mode_of(file) & 0o777)
    os.utime(copy, ns=(_UNTOUCHED_NS, _UNTOUCHED_NS))
