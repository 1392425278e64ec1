"""One unpacked tree, and what tells whether a run has changed its files."""

import json
import os
import stat
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from tpusystem.model import archive
from tpusystem_agent.local_cache.removal import remove

_BYTECODE = "__pycache__"
_FOLDER_MODE = 0o755


class _Stretch(NamedTuple):
    """Chunks that hold whole files."""

    digests: list[str]
    stamps: dict[str, list[int]]


def _stamp(status: os.stat_result) -> list[int]:
    """Uses the ctime, which no program can set back."""
    return [status.st_size, status.st_ctime_ns]


class Tree:
    def __init__(self, folder: Path, notes: Path) -> None:
        """`notes` is a file for the stamps, which would take too much of the agent's memory."""
        self.folder = folder
        self.digests: set[str] = set()
        self.size = 0
        self._notes = notes
        self._write([])

    def move(self, to: Path) -> None:
        self.folder = self.folder.rename(to)

    def remove(self) -> None:
        remove(self.folder)
        remove(self._notes)

    def clean(self, wanted: Sequence[str] | None = None, but_for: Collection[str] = ()) -> list[str]:
        """Leaves only the untouched files of the `wanted` chunks, or of all. Returns the chunks it lacks."""
        stretches = self._read()
        stamps = {name: stamp for stretch in stretches for name, stamp in stretch.stamps.items()}
        contents = _FolderContents(self.folder, stamps)
        intact = contents.intact.difference(but_for)
        kept = [stretch for stretch in stretches if stretch.stamps.keys() <= intact]
        missing: list[str] = []
        if wanted is not None:
            kept, missing = _match(kept, wanted)
        if len(kept) < len(stretches):
            self._write(kept)
        contents.remove_all_but({name for stretch in kept for name in stretch.stamps})
        return missing

    def unpack(self, digests: Sequence[str], read: Callable[[str], bytes], but_for: Collection[str]) -> None:
        """`but_for` are files that will be overwritten, perhaps too soon for their times to show it."""
        stretches, done = self._read(), 0
        for count, names in archive.unpack(map(read, digests), self.folder):
            if set(names).isdisjoint(but_for):
                stamps = {name: _stamp((self.folder / name).lstat()) for name in names}
                stretches.append(_Stretch(list(digests[done : done + count]), stamps))
            done += count
        self._write(stretches)

    def _read(self) -> list[_Stretch]:
        return [_Stretch(*stretch) for stretch in json.loads(self._notes.read_bytes())]

    def _write(self, stretches: list[_Stretch]) -> None:
        self._notes.write_text(json.dumps(stretches))
        self.digests = {digest for stretch in stretches for digest in stretch.digests}
        self.size = sum(max(size, 4096) for stretch in stretches for size, _ in stretch.stamps.values())


def _match(stretches: list[_Stretch], wanted: Sequence[str]) -> tuple[list[_Stretch], list[str]]:
    by_first = {stretch.digests[0]: stretch for stretch in stretches}
    kept, missing, at = [], [], 0
    while at < len(wanted):
        stretch = by_first.get(wanted[at])
        if stretch and stretch.digests == list(wanted[at : at + len(stretch.digests)]):
            kept.append(stretch)
            at += len(stretch.digests)
        else:
            missing.append(wanted[at])
            at += 1
    return kept, missing


class _FolderContents:
    """What is in a tree's folder now. It enters only the tree's own folders, and follows no link."""

    def __init__(self, top: Path, stamps: dict[str, list[int]]) -> None:
        self.intact: set[str] = set()
        self._top = top
        self._folders = _folders_of(stamps)
        self._others: list[str] = []
        self._bytecode: dict[str, list[str]] = defaultdict(list)
        if not stat.S_ISDIR(top.lstat().st_mode):
            raise NotADirectoryError(top)
        pending = [""]
        while pending:
            folder = pending.pop()
            for entry in _entries(f"{top}/{folder}"):
                name, is_folder = folder + entry.name, entry.is_dir(follow_symlinks=False)
                if is_folder and name in self._folders:
                    pending.append(f"{name}/")
                elif is_folder and entry.name == _BYTECODE:
                    for file in _entries(entry.path):
                        source = file.name.rsplit(".", 2)[0] if file.name.endswith(".pyc") else ""
                        self._bytecode[f"{folder}{source}.py"].append(f"{name}/{file.name}")
                elif name in stamps and _stamp(entry.stat(follow_symlinks=False)) == stamps[name]:
                    self.intact.add(name)
                else:
                    self._others.append(name)

    def remove_all_but(self, kept: set[str]) -> None:
        """Bytecode goes with its source: Python would miss an edit that keeps the size and the second."""
        stale = [name for source, names in self._bytecode.items() if source not in kept for name in names]
        for name in [*self._others, *(self.intact - kept), *stale, *(self._folders - _folders_of(kept))]:
            remove(self._top / name)
            if os.path.lexists(self._top / name):
                raise PermissionError(name)
        for folder in {name.rpartition("/")[0] for name in stale}:
            if (self._top / folder).is_dir() and not any((self._top / folder).iterdir()):
                (self._top / folder).rmdir()


def _entries(folder: str) -> list[os.DirEntry[str]]:
    """The last run may have locked it."""
    os.chmod(folder, _FOLDER_MODE)  # noqa: PTH101
    return list(os.scandir(folder))


def _folders_of(names: Collection[str]) -> set[str]:
    folders: set[str] = set()
    for name in names:
        while (name := name.rpartition("/")[0]) and name not in folders:
            folders.add(name)
    return folders
