"""A tree of code as content-addressed chunks, each small enough for a ConfigMap.

The tree is one tar stream. It is cut after files chosen by their path, never by their offset, so an
edit changes one chunk and leaves the others as they were. An archive is named by the digest of its
index, which is itself a chunk.
"""

import hashlib
import io
import shutil
import tarfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from tpusystem.model.commands import relative_path

CHUNK_KEY = "piece"
"""Stored ConfigMaps have this key, so it cannot change."""
DIGEST_PATTERN = "^[0-9a-f]{64}$"
MAX_BYTES = 64 * 1024 * 1024
MAX_FILES = 20_000

_LARGEST_CHUNK = 768 * 1024
_USUAL_CHUNK = 192 * 1024
_LARGEST_STREAM = MAX_BYTES + MAX_FILES * 4096


@dataclass(frozen=True)
class File:
    path: str
    content: bytes
    executable: bool = False


@dataclass(frozen=True)
class Archive:
    name: str
    chunks: Mapping[str, bytes]
    """The chunks by digest, including the index."""


def digest_of(chunk: bytes) -> str:
    return hashlib.sha256(chunk).hexdigest()


def pack(files: Iterable[File]) -> Archive:
    by_path = {file.path: file for file in files}
    groups = grouped({path: len(file.content) for path, file in by_path.items()})
    chunks = [chunk for group in groups for chunk in chunks_of(by_path[path] for path in group)]
    index = index_of(map(digest_of, chunks))
    return Archive(digest_of(index), {digest_of(chunk): chunk for chunk in [*chunks, index]})


def grouped(sizes: Mapping[str, int]) -> Iterator[list[str]]:
    """Groups the files' paths. The files of one group share chunks."""
    group = []
    for path in sorted(sizes):
        group.append(path)
        # A file ends its group with a chance that grows with its size, which keeps chunks even.
        if zlib.crc32(path.encode(errors="surrogateescape")) % _USUAL_CHUNK < sizes[path] + tarfile.BLOCKSIZE:
            yield group
            group = []
    if group:
        yield group


def chunks_of(group: Iterable[File]) -> list[bytes]:
    stream = memoryview(b"".join(map(_tar_entry, group)))
    return [zlib.compress(stream[at : at + _LARGEST_CHUNK]) for at in range(0, len(stream), _LARGEST_CHUNK)]


def index_of(digests: Iterable[str]) -> bytes:
    return "\n".join(digests).encode()


def listed_in(index: bytes) -> list[str]:
    """The digests of an archive's chunks, in order."""
    return index.decode().split()


def unpack(chunks: Iterable[bytes], directory: Path) -> list[tuple[int, list[str]]]:
    """Returns the groups of chunks that end where a file ends: each one's chunk count and its files."""
    stream, counts = io.BytesIO(), {}
    for count, chunk in enumerate(chunks, 1):
        stream.write(zlib.decompressobj().decompress(chunk, _LARGEST_CHUNK))
        counts[stream.tell()] = count
        if stream.tell() > _LARGEST_STREAM:
            raise ValueError(f"the archive holds more than {MAX_BYTES >> 20} MiB")
    stream.write(bytes(tarfile.BLOCKSIZE))
    stream.seek(0)
    stretches, names, done = [], [], 0
    with tarfile.open(fileobj=stream, mode="r:") as tar:
        for member in tar:
            content = tar.extractfile(member) if member.isreg() else None
            if content is None:
                raise ValueError(f"{member.name!r} in the archive is not a plain file")
            names.append(str(relative_path(member.name)))
            target = directory / names[-1]
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as file:
                shutil.copyfileobj(content, file)
            target.chmod(0o755 if member.mode & 0o100 else 0o644)
            if count := counts.get(member.offset_data + member.size + -member.size % tarfile.BLOCKSIZE, 0):
                stretches.append((count - done, names))
                names, done = [], count
    return stretches


def _tar_entry(file: File) -> bytes:
    header = tarfile.TarInfo(file.path)
    header.size = len(file.content)
    header.mode = 0o755 if file.executable else 0o644
    return header.tobuf() + file.content + bytes(-len(file.content) % tarfile.BLOCKSIZE)
