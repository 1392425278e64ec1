"""Packs a folder's files, and reads only those that have changed or that the cluster lacks.

The digests of each group's chunks are remembered in the user's cache, by its files' sizes and times.
"""

import copy
import os
import stat
import threading
import time
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from tpusystem import platforms
from tpusystem.client.cache import PathRecords
from tpusystem.model import archive
from tpusystem.model.archive import Archive, File
from tpusystem.model.errors import InvalidSpec, listed

# File times can be this coarse, so a younger file may change again and keep the same times.
_SETTLED_SECONDS = 2
_REMEMBERED_FOLDERS = 100


def cannot_send(error: OSError) -> InvalidSpec:
    return InvalidSpec(f"{error.filename} cannot be sent: {error.strerror}. Leave it out with --exclude.")


class CodeTree:
    """Files that are read when they are asked for."""

    def __init__(self, root: Path, statuses: dict[str, os.stat_result]) -> None:
        self.root = root
        self.statuses = statuses
        self._settled_before = time.time() - _SETTLED_SECONDS

    @property
    def sizes(self) -> dict[str, int]:
        return {path: status.st_size for path, status in self.statuses.items()}

    @property
    def is_large(self) -> bool:
        return sum(self.sizes.values()) > archive.MAX_BYTES

    def without(self, paths: Collection[str]) -> "CodeTree":
        rest = copy.copy(self)
        rest.statuses = {path: status for path, status in self.statuses.items() if path not in paths}
        return rest

    def read_all(self) -> list[File]:
        return list(map(self.read, self.statuses))

    def stamp(self, path: str) -> tuple[int, ...]:
        """If the file `is_settled`, its stamp changes whenever the file does."""
        status = self.statuses[path]
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino, status.st_mode

    def is_settled(self, path: str) -> bool:
        return max(self.statuses[path].st_mtime, self.statuses[path].st_ctime) < self._settled_before

    def is_executable(self, path: str) -> bool:
        """Windows has no such permission, so there a script or a Linux program is known by how it starts."""
        if not platforms.WINDOWS:
            return bool(self.statuses[path].st_mode & stat.S_IXUSR)
        try:
            with (self.root / path).open("rb") as file:
                return file.read(4).startswith((b"#!", b"\x7fELF"))
        except OSError as error:
            raise cannot_send(error) from None

    def read(self, path: str) -> File:
        try:
            return File(path, (self.root / path).read_bytes(), self.is_executable(path))
        except OSError as error:
            raise cannot_send(error) from None


def packed(tree: CodeTree, added: Sequence[File] = ()) -> Archive | None:
    """Returns None if there are no files. Those that are `added` are not on this machine's disk."""
    if not (tree.statuses or added):
        return None
    chunks = _TreeChunks(tree, added)
    return Archive(chunks.name, chunks)


class _TreeChunks(Mapping[str, bytes]):
    def __init__(self, tree: CodeTree, added: Sequence[File]) -> None:
        self._tree = tree
        self._records = PathRecords("trees")
        self._made: dict[str, bytes] = {}
        self._groups: dict[str, list[str]] = {}
        self._making = threading.Lock()
        known, settled, digests = self._records.read(tree.root), {}, list[str]()
        for group in archive.grouped(tree.sizes):
            key = self._key(group)
            own = known.get(key) or self._make(group)
            if all(map(tree.is_settled, group)):
                settled[key] = own
            digests += own
            self._groups |= dict.fromkeys(own, group)
        for chunk in archive.chunks_of(added):
            digests.append(digest := archive.digest_of(chunk))
            self._made[digest], self._groups[digest] = chunk, []
        index = archive.index_of(digests)
        self.name = archive.digest_of(index)
        self._made[self.name], self._groups[self.name] = index, []
        if settled != known:
            self._records.write(tree.root, settled)
            self._records.keep_newest(_REMEMBERED_FOLDERS)

    def __len__(self) -> int:
        return len(self._groups)

    def __iter__(self) -> Iterator[str]:
        return iter(self._groups)

    def __getitem__(self, digest: str) -> bytes:
        with self._making:
            if digest not in self._made and digest not in self._make(group := self._groups[digest]):
                self._records.write(self._tree.root, {})
                raise InvalidSpec(f"{listed(group, 'or')} changed while the code was being sent. Try again.")
        return self._made[digest]

    def _make(self, group: list[str]) -> list[str]:
        chunks = [
            (archive.digest_of(chunk), chunk) for chunk in archive.chunks_of(map(self._tree.read, group))
        ]
        self._made.update(chunks)
        return [digest for digest, _ in chunks]

    def _key(self, group: list[str]) -> str:
        stamps = list(map(self._tree.stamp, group))
        return archive.digest_of(ascii((zlib.ZLIB_RUNTIME_VERSION, group, stamps)).encode())
