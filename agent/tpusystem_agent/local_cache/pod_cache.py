"""The pod's own compilation cache: a folder in JAX's layout, from which the least recently used go first."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tpusystem_agent.local_cache.allowance import disk_allowance

FOLDER = "TPUSYSTEM_POD_CACHE"
"""The variable that names it."""

_SUFFIX = "-cache"
_UNFINISHED = ".unfinished"
_LATEST_RUN = "latest-run"
_BLOCK = 4096
# The number is limited, because a process lists all entries before it first adds one.
_MOST_ENTRIES = 20_000
# Making room for more than one entry saves listing the folder for each.
_FILLED_AFTER_PRUNING = 0.8


class Entry(NamedTuple):
    used_at: float
    key: str
    size: int


class PodCache:
    """It is only a short cut, so a full or broken disk just means compiling."""

    def __init__(self, folder: Path, most_bytes: int | None = None) -> None:
        self.folder = folder
        self._most_bytes = most_bytes or disk_allowance()
        self._least_bytes = max(_BLOCK, self._most_bytes // _MOST_ENTRIES)
        self._room = 0

    def get(self, key: str) -> bytes | None:
        with suppress(OSError):
            if self.touch(key):
                return self._path(key).read_bytes()
        return None

    def touch(self, key: str, at: float | None = None) -> bool:
        """Marks it as used. False if there is no such entry."""
        with suppress(OSError):
            os.utime(self._path(key), (at, at) if at else None)
            return True
        return False

    def put(self, key: str, data: bytes) -> None:
        if (size := max(len(data), self._least_bytes)) > self._most_bytes:
            return
        # A process that is killed meanwhile must not leave half an entry.
        unfinished = self.folder / f"{os.urandom(8).hex()}{_UNFINISHED}"
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            if size > self._room:
                self._make_room(size)
            self._room -= size
            unfinished.write_bytes(data)
            unfinished.rename(self._path(key))
        except OSError:
            with suppress(OSError):
                unfinished.unlink()

    def entries(self) -> list[Entry]:
        """The most recently used first."""
        found = []
        for path in self.folder.glob(f"*{_SUFFIX}"):
            with suppress(OSError):
                status = path.stat()
                found.append(Entry(status.st_mtime, path.name.removesuffix(_SUFFIX), status.st_size))
        return sorted(found, reverse=True)

    def latest_run(self) -> tuple[str, float]:
        """The UID of the last run that used this cache, and when it began to."""
        with suppress(OSError, ValueError):
            uid, at = (self.folder / _LATEST_RUN).read_text().split()
            return uid, float(at)
        return "none", 0

    def note_run(self, uid: str, at: float) -> None:
        """Call it while no program runs."""
        with suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            (self.folder / _LATEST_RUN).write_text(f"{uid} {at}")
            for path in self.folder.glob(f"*{_UNFINISHED}"):
                path.unlink()

    def _make_room(self, size: int) -> None:
        entries = self.entries()
        used = size + sum(max(entry.size, self._least_bytes) for entry in entries)
        if used > self._most_bytes:
            while entries and used > self._most_bytes * _FILLED_AFTER_PRUNING:
                oldest = entries.pop()
                self._path(oldest.key).unlink(missing_ok=True)
                used -= max(oldest.size, self._least_bytes)
        self._room = self._most_bytes - used + size

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}{_SUFFIX}"
