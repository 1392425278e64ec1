"""Chooses the files of an upload that go to storage, and cuts them into blocks."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass

from tpusystem.client.cache import PathRecords
from tpusystem.client.upload.packing import CodeTree, cannot_send
from tpusystem.model import archive
from tpusystem.model.errors import InvalidSpec
from tpusystem.model.large_files import BLOCK_BYTES, LargeFile

_USUALLY_LARGE = 1 << 20
_REMEMBERED_FOLDERS = 100


@dataclass(frozen=True)
class Block:
    path: str
    offset: int
    size: int


def chosen(tree: CodeTree) -> list[str]:
    """A fixed threshold keeps a file where it is when others are edited."""
    sizes, threshold = tree.sizes, _USUALLY_LARGE
    # The list of the large files needs room too.
    while sum(size for size in sizes.values() if size < threshold) > archive.MAX_BYTES // 2:
        threshold //= 4
    return sorted(path for path, size in sizes.items() if size >= threshold)


class LargeFiles:
    """A file's digests are remembered in the user's cache, by its size and times."""

    def __init__(self, tree: CodeTree, progress: Callable[[int, int], None]) -> None:
        self.files: list[LargeFile] = []
        self.blocks: dict[str, Block] = {}
        self._tree = tree
        self._records = PathRecords("large-files")
        known, settled = self._records.read(tree.root), {}
        keys = {path: archive.digest_of(ascii((path, tree.stamp(path))).encode()) for path in chosen(tree)}
        done, total = 0, sum(tree.statuses[path].st_size for path, key in keys.items() if key not in known)
        for path, key in keys.items():
            status, digests = tree.statuses[path], list(known.get(key, ()))
            blocks = [
                Block(path, at, min(BLOCK_BYTES, status.st_size - at))
                for at in range(0, status.st_size, BLOCK_BYTES)
            ]
            for block in blocks[len(digests) :]:
                digests.append(hashlib.sha256(self._read(block)).hexdigest())
                progress(done := done + block.size, total)
            if tree.is_settled(path):
                settled[key] = digests
            self.blocks |= zip(digests, blocks, strict=True)
            self.files.append(LargeFile(path, status.st_size, tree.is_executable(path), tuple(digests)))
        if settled != known:
            self._records.write(tree.root, settled)
            self._records.keep_newest(_REMEMBERED_FOLDERS)

    def content_of(self, digest: str) -> bytes:
        data = self._read(block := self.blocks[digest])
        if hashlib.sha256(data).hexdigest() != digest:
            self._records.write(self._tree.root, {})
            raise _changed(block)
        return data

    def _read(self, block: Block) -> bytes:
        """Blocks from before and after a write would make a file that never was."""
        path, before = self._tree.root / block.path, self._tree.statuses[block.path]
        try:
            with path.open("rb") as file:
                file.seek(block.offset)
                data, after = file.read(block.size), path.stat()
        except OSError as error:
            raise cannot_send(error) from None
        if (after.st_size, after.st_mtime_ns, after.st_ino) != (
            before.st_size,
            before.st_mtime_ns,
            before.st_ino,
        ):
            raise _changed(block)
        return data


def _changed(block: Block) -> InvalidSpec:
    return InvalidSpec(f"{block.path} changed while it was being sent. Try again.")
