"""The sending side of a download, which may add one worker's files to those that came from others."""

import hashlib
import os
import stat
from collections.abc import Callable, Mapping
from pathlib import Path

from tpusystem.model import run_folders
from tpusystem.remote import receipts, transfer
from tpusystem.remote.frames import CHUNK_BYTES, Refusal, Stream
from tpusystem.remote.places import Place
from tpusystem.remote.receipts import File
from tpusystem.remote.requests import Action, Request
from tpusystem.remote.run_files import Source

_MOST_NAMED = 100


class Sender:
    def __init__(self, source: Source, present: Mapping[str, str] | None = None) -> None:
        """`present` has the digests of what the receiver has, by name. None of those is sent."""
        self._source = source
        self._present = present or {}
        self.delivered: list[File] = []
        """What was sent, and what the receiver had already."""
        self.differing: list[File] = []
        """Files of which the receiver has another version."""

    def send(self, stream: Stream, warn: Callable[[str], None]) -> None:
        """All but the last message."""
        transfer.send_entries(stream, self._source.path, lambda *_: None, warn, self._is_wanted, self._note)

    def name_of(self, path: Path) -> str:
        return path.relative_to(self._source.path).as_posix()

    def _is_wanted(self, path: Path, status: os.stat_result) -> bool:
        if path == self._source.path and stat.S_ISDIR(status.st_mode):
            return True
        return self._source.has(status)

    def _note(self, path: Path, status: os.stat_result) -> bool:
        """Whether the file has to be sent."""
        theirs = self._present.get(self.name_of(path))
        differs = theirs is not None and theirs != digest_of(path, self._source.path)
        (self.differing if differs else self.delivered).append((path, status))
        return theirs is None


class Download:
    def __init__(self, stream: Stream, request: Request, work: Path) -> None:
        self._stream = stream
        self._work = work
        self._place = place = Place(work, request)
        self._source = source = place.source(request.path)
        self._is_output = place.run_files.is_output(source.path)
        is_merge = request.action is Action.MERGE
        if is_merge and not (self._is_output or request.path in place.run_files.written.download):
            raise Refusal(f"holds no {request.path}", is_missing=True)
        stream.tell(accepted=True)
        present: dict[str, str] = {}
        while is_merge and (batch := stream.message()):
            present |= batch["present"]
        self._sender = Sender(source, present)

    def send(self) -> None:
        self._sender.send(self._stream, lambda text: self._stream.tell(warning=text))
        if gaps := self._place.run_files.gaps(self._source):
            raise Refusal(gaps)
        # Other workers' versions of a file in the working folder are scratch files.
        differing = self._sender.differing if self._is_output else []
        names = [self._sender.name_of(path) for path, _ in differing[:_MOST_NAMED]]
        self._stream.tell(done=True, differing=names, wants_a_receipt=True)

    def note_receipt(self) -> None:
        """The client has it all on its disk. It is told how much of the run is still only here."""
        folder, unfetched = self._place.own_folder, 0
        try:
            if folder and folder.held.exists():
                receipts.note(
                    folder, [*self._sender.delivered, *(() if self._is_output else self._sender.differing)]
                )
                (news := self._work / run_folders.FETCHED_FROM).mkdir(exist_ok=True)
                (news / folder.path.name).touch()
                held = receipts.held_files(self._work, folder)
                unfetched = receipts.size_of(receipts.unfetched(folder, held.items()))
        except OSError as error:
            self._stream.tell(unfetched=1, warning=f"The pod could not note the download: {error.strerror}.")
            return
        self._place.leave()
        self._stream.tell(unfetched=unfetched)


def digest_of(path: Path, top: Path) -> str:
    if path.is_symlink():
        return f"link to {transfer.link_target(path, top)}"
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()
