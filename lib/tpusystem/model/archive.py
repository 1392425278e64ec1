"""A tree of code as content-addressed pieces, each small enough for a ConfigMap.

The tree is one tar stream. It is cut after files chosen by their path, never by their offset, so an
edit changes one piece and leaves the others as they were. An archive is named by the digest of its
index, which is itself a piece.
"""

import hashlib
import io
import shutil
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tpusystem.model.commands import relative_path

PIECE_KEY = "piece"
DIGEST_PATTERN = "^[0-9a-f]{64}$"
MAX_BYTES = 64 * 1024 * 1024
MAX_FILES = 20_000

_LARGEST_PIECE = 768 * 1024
_USUAL_PIECE = 192 * 1024
_LARGEST_STREAM = MAX_BYTES + MAX_FILES * 4096


@dataclass(frozen=True)
class File:
    path: str
    content: bytes
    executable: bool = False


@dataclass(frozen=True)
class Archive:
    name: str
    pieces: dict[str, bytes]
    """By digest, with the index among them."""


def digest_of(piece: bytes) -> str:
    return hashlib.sha256(piece).hexdigest()


def pack(files: Iterable[File]) -> Archive:
    pieces = [zlib.compress(cut) for cut in _cuts(sorted(files, key=lambda file: file.path))]
    index = "\n".join(map(digest_of, pieces)).encode()
    return Archive(digest_of(index), {digest_of(piece): piece for piece in [*pieces, index]})


def listed_in(index: bytes) -> list[str]:
    """The digests of an archive's pieces, in order."""
    return index.decode().split()


def unpack(pieces: Iterable[bytes], directory: Path) -> None:
    stream = io.BytesIO()
    for piece in pieces:
        stream.write(zlib.decompressobj().decompress(piece, _LARGEST_PIECE))
        if stream.tell() > _LARGEST_STREAM:
            raise ValueError(f"the archive holds more than {MAX_BYTES >> 20} MiB")
    stream.write(bytes(tarfile.BLOCKSIZE))
    stream.seek(0)
    with tarfile.open(fileobj=stream, mode="r:") as tar:
        for member in tar:
            content = tar.extractfile(member) if member.isreg() else None
            if content is None:
                raise ValueError(f"{member.name!r} in the archive is not a plain file")
            target = directory / relative_path(member.name)
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as file:
                shutil.copyfileobj(content, file)
            target.chmod(0o755 if member.mode & 0o100 else 0o644)


def _cuts(files: Iterable[File]) -> Iterator[bytes]:
    pending = bytearray()
    for file in files:
        entry = _tar_entry(file)
        pending += entry
        while len(pending) > _LARGEST_PIECE:
            yield bytes(pending[:_LARGEST_PIECE])
            del pending[:_LARGEST_PIECE]
        # A file ends its piece with a chance that grows with its size, which keeps pieces even.
        if zlib.crc32(entry[:100]) % _USUAL_PIECE < len(entry):
            yield bytes(pending)
            pending.clear()
    if pending:
        yield bytes(pending)


def _tar_entry(file: File) -> bytes:
    header = tarfile.TarInfo(file.path)
    header.size = len(file.content)
    header.mode = 0o755 if file.executable else 0o644
    return header.tobuf() + file.content + bytes(-len(file.content) % tarfile.BLOCKSIZE)
