"""The folder that a session's hosts have a copy of, and how that copy differs from it."""

import pickle
from dataclasses import dataclass, replace
from pathlib import Path

from tpusystem.client.upload.file_choice import FileChoice
from tpusystem.client.upload.limits import too_large
from tpusystem.client.upload.packing import CodeTree
from tpusystem.model import archive

_Version = tuple[str, bool]
_Versions = dict[str, _Version]
_UNKNOWN: _Version = "", False


@dataclass(frozen=True)
class Changes:
    written: list[str]
    removed: list[str]
    payload: bytes
    versions: _Versions


class Files:
    def __init__(self, directory: Path | None, choice: FileChoice) -> None:
        self.was_synced = False
        self._root = (directory or Path()).resolve()
        self._sends_all = directory is not None
        self._choice = choice
        self._of_the_run: _Versions = {}
        self._there: _Versions = {}
        self._by_stamp: dict[tuple[str, tuple[int, ...]], _Version] = {}

    def for_a_new_run(self) -> CodeTree:
        tree = self._scan()
        self._of_the_run = self._versions(tree)
        return tree

    def note_new_runtime(self) -> None:
        """A new runtime starts with the files that the run was submitted with."""
        self._there = self._of_the_run

    def changes(self) -> Changes:
        self._sends_all = self._sends_all or not self._choice.include
        tree = self._scan()
        versions = self._versions(tree)
        changed = [tree.read(path) for path, version in versions.items() if self._there.get(path) != version]
        # A file may have been saved again since the scan.
        versions |= {file.path: _version_of(file) for file in changed}
        packed = archive.pack(changed)
        chunks = [packed.chunks[digest] for digest in archive.listed_in(packed.chunks[packed.name])]
        written = sorted(file.path for file in changed)
        return Changes(
            written, sorted(self._there.keys() - versions), pickle.dumps((written, chunks), 5), versions
        )

    def note_sending(self, changes: Changes) -> None:
        """Marks the files as unknown, so a failed sync sends and reloads them even if the edit is undone."""
        self._there = self._there | dict.fromkeys([*changes.written, *changes.removed], _UNKNOWN)

    def note_sent(self, changes: Changes) -> None:
        self._there, self.was_synced = changes.versions, True

    def is_there(self, path: Path) -> bool:
        path = path.resolve()
        return path.is_relative_to(self._root) and path.relative_to(self._root).as_posix() in self._there

    def _scan(self) -> CodeTree:
        tree = replace(self._choice, only_included=not self._sends_all).scan(self._root)
        if tree.is_large:
            remedy = "Only a run can have more. Send large files to a session with `kubectl tpu cp`."
            raise too_large(tree.root, tree.sizes, archive.MAX_BYTES, remedy)
        return tree

    def _versions(self, tree: CodeTree) -> _Versions:
        """Reads only the files that may have changed since the last call."""
        keys = {path: (path, tree.stamp(path)) for path in tree.statuses}
        versions = {
            path: self._by_stamp.get(key) or _version_of(tree.read(path)) for path, key in keys.items()
        }
        self._by_stamp = {key: versions[path] for path, key in keys.items() if tree.is_settled(path)}
        return versions


def _version_of(file: archive.File) -> _Version:
    return archive.digest_of(file.content), file.executable
