"""What a build has changed in the run's folder, such as a `.venv`. Each run that reuses the build gets it."""

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from tpusystem.remote.transfer import walk
from tpusystem_agent.local_cache.removal import remove
from tpusystem_agent.supervisor.disk.written import next_tick

Listing = dict[Path, tuple[int, ...]]


def listing(files: Path) -> Listing:
    return {path.relative_to(files): _stamp(status) for path, status in walk(files)}


def changes_since(before: Listing, files: Path) -> list[str]:
    """The outermost paths that were made, changed or removed. Bytecode goes with its source."""
    after = listing(files)
    changed = {path for path in before.keys() | after.keys() if before.get(path) != after.get(path)}
    outermost = (path for path in changed if path.parent not in changed)
    return sorted(str(path) for path in outermost if "__pycache__" not in path.parts)


def keep(changes: Iterable[str], files: Path, kept: Path) -> None:
    for name in changes:
        _link_all(files / name, kept / name)


def put_back(changes: Iterable[str], files: Path, kept: Path) -> None:
    # Otherwise a replaced file could pass for the one that was unpacked a moment ago.
    next_tick(kept.with_name("clock"))
    for name in changes:
        remove(files / name)
        _link_all(kept / name, files / name)


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return () if stat.S_ISDIR(status.st_mode) else (status.st_ino, status.st_size, status.st_ctime_ns)


def _link_all(source: Path, target: Path) -> None:
    """Hard links cost neither time nor space. A run that writes through one breaks the environment's seal."""
    for path, status in _all_at(source):
        link = target / path.relative_to(source)
        if path == source:
            link.parent.mkdir(parents=True, exist_ok=True)
        if stat.S_ISDIR(status.st_mode):
            link.mkdir(stat.S_IMODE(status.st_mode) | stat.S_IRWXU)
        else:
            os.link(path, link, follow_symlinks=False)


def _all_at(top: Path) -> Iterator[tuple[Path, os.stat_result]]:
    if os.path.lexists(top):
        yield top, top.lstat()
        if not top.is_symlink():
            yield from walk(top)
