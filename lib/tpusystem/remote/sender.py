"""Sends several files or folders as one copy, without the files that the receiver already has."""

import hashlib
import os
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tpusystem.remote import transfer
from tpusystem.remote.frames import CHUNK_BYTES, Stream
from tpusystem.remote.receipts import File
from tpusystem.remote.run_files import FileSource
from tpusystem.remote.transfer import CopyEntry


@dataclass(frozen=True)
class WorkerFiles:
    """What one worker has in one place."""

    worker: str
    source: FileSource
    linked_file: Callable[[Path], Path | None] = lambda _: None
    """Gives the file to send in place of a link that leads out of the copy."""


class Sender:
    def __init__(self, parts: Sequence[WorkerFiles], present: Mapping[str, str] | None = None) -> None:
        """`present` has the digests of what the receiver has, by name. None of those is sent."""
        self._parts = parts
        self._digests = dict(present or {})
        self._sent: dict[str, CopyEntry] = {}
        self.delivered: list[File] = []
        """What was sent, and what the receiver had already."""
        self.differing: dict[str, list[str]] = {}
        """For each worker, the files of which the receiver has a different version."""

    def send(self, stream: Stream, warn: Callable[[str], None]) -> None:
        """Sends everything except the final message."""
        sizes = {
            entry.name: transfer.size_of([_with_link_resolved(part, entry)])
            for part in self._parts
            for entry in _entries(part)
            if entry.name not in self._digests
        }
        is_folder = self._parts[0].source.path.is_dir()
        transfer.send_entries(stream, self._needed(is_folder), sum(sizes.values()), is_folder, _ignore, warn)

    def _needed(self, is_folder: bool) -> Iterator[CopyEntry]:
        for part in self._parts:
            if part.source.path.is_dir() != is_folder:
                self.differing.setdefault(part.worker, []).append(".")
                continue
            for found in _entries(part):
                if not transfer.is_file_or_link(found.status):
                    yield found
                    continue
                entry = _with_link_resolved(part, found)
                if (theirs := self._digest_of_theirs(entry.name)) is None:
                    self._sent[entry.name] = entry
                    yield entry
                elif theirs != digest_of_file(entry.path, entry.top):
                    self.differing.setdefault(part.worker, []).append(entry.name)
                    continue
                self.delivered.append((found.path, found.status))

    def _digest_of_theirs(self, name: str) -> str | None:
        if name not in self._digests and (sent := self._sent.get(name)):
            self._digests[name] = digest_of_file(sent.path, sent.top)
        return self._digests.get(name)


def _entries(part: WorkerFiles) -> Iterator[CopyEntry]:
    for entry in transfer.entries_of(part.source.path, part.source.skips):
        if (entry.name == "." and stat.S_ISDIR(entry.status.st_mode)) or part.source.has(entry.status):
            yield entry


def _with_link_resolved(part: WorkerFiles, entry: CopyEntry) -> CopyEntry:
    """Replaces a link that points outside the copy with its file, if the run wrote that file."""
    if stat.S_ISLNK(entry.status.st_mode):
        with suppress(OSError):  # It is then sent as a link, which the receiver reports.
            to = Path(os.path.normpath(Path(entry.name).parent / transfer.link_target(entry.path, entry.top)))
            if (to.is_absolute() or ".." in to.parts) and (file := part.linked_file(entry.path)):
                return CopyEntry(entry.name, file, file.stat(), entry.top)
    return entry


def _ignore(_done: int, _total: int) -> None:
    """The receiver shows the progress."""


def digest_of_file(path: Path, top: Path) -> str:
    if path.is_symlink():
        return f"link to {transfer.link_target(path, top)}"
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()
