"""The folder that a session's hosts have a copy of, and how that copy differs from it."""

import pickle
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tpusystem.client.tree import collect
from tpusystem.model import archive

_Versions = dict[str, tuple[str, bool]]


@dataclass(frozen=True)
class Changes:
    written: list[str]
    removed: list[str]
    payload: bytes
    versions: _Versions


class Files:
    def __init__(self, directory: Path | None, include: Iterable[str], exclude: Iterable[str]) -> None:
        self.was_synced = False
        self._root = (directory or Path()).resolve()
        self._sends_all = directory is not None
        self._include = [include] if isinstance(include, str) else list(include)
        self._exclude = [exclude] if isinstance(exclude, str) else list(exclude)
        self._of_the_run: _Versions = {}
        self._there: _Versions = {}

    def for_a_new_run(self) -> list[archive.File]:
        files = self._collect()
        self._of_the_run = _versions(files)
        return files

    def note_new_runtime(self) -> None:
        """It has laid the run's own files out again."""
        self._there = self._of_the_run

    def changes(self) -> Changes:
        self._sends_all = self._sends_all or not self._include
        files = self._collect()
        versions = _versions(files)
        changed = [file for file in files if self._there.get(file.path) != versions[file.path]]
        packed = archive.pack(changed)
        pieces = [packed.pieces[digest] for digest in archive.listed_in(packed.pieces[packed.name])]
        written = sorted(file.path for file in changed)
        return Changes(
            written, sorted(self._there.keys() - versions), pickle.dumps((written, pieces), 5), versions
        )

    def note_sent(self, changes: Changes) -> None:
        self._there, self.was_synced = changes.versions, True

    def is_there(self, path: Path) -> bool:
        path = path.resolve()
        return path.is_relative_to(self._root) and path.relative_to(self._root).as_posix() in self._there

    def _collect(self) -> list[archive.File]:
        return collect(self._root, self._include, only_included=not self._sends_all, exclude=self._exclude)


def _versions(files: Sequence[archive.File]) -> _Versions:
    return {file.path: (archive.digest_of(file.content), file.executable) for file in files}
