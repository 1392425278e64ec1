"""One file or folder on this machine, to which several workers may each add their part."""

import io
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from tpusystem.remote import transfer
from tpusystem.remote.frames import Stream
from tpusystem.remote.run_files import FileSource
from tpusystem.remote.sender import Sender, WorkerFiles, digest_of_file

_NAMES_IN_A_MESSAGE = 500


class LocalCopy:
    def __init__(
        self,
        destination: Path,
        name: str,
        is_folder: bool,
        progress: transfer.Progress,
        warn: Callable[[str], None],
        check: Callable[[Path, str], None],
        before_replacing: Callable[[str, Path, Path], None],
    ) -> None:
        """`before_replacing` gets the sending worker, and then what the receiver gives it."""
        self.path: Path | None = None
        """Its path. It is None until something has been received."""
        self.folders: set[str] = set()
        self.left_out: dict[str, str] = {}
        """The links that point outside the copy, with their targets."""
        self.workers: dict[str, str] = {}
        """The worker that sent each file and link."""
        self._before_replacing = before_replacing
        self._place = destination, name, is_folder
        self._progress = progress
        self._warn = warn
        self._check = check
        self._digests: dict[str, str | None] = {}

    @property
    def names(self) -> set[str]:
        """The names of the files and links that have been received."""
        return set(self._digests)

    def receive(self, stream: Stream, worker: str) -> dict[str, Any]:
        """Returns the sender's last message."""
        before_replacing = partial(self._before_replacing, worker)
        receiver = transfer.Receiver(stream, self._progress, self._warn, self._check, before_replacing)
        try:
            receiver.receive(*self._place)
        finally:
            if receiver.target:
                self.path, self._place = receiver.target, (receiver.target, "", False)
                self._digests |= dict.fromkeys(receiver.names)
                self.workers |= dict.fromkeys(receiver.names, worker)
                self.folders.update(receiver.folders)
                self.left_out |= receiver.left_out
        return receiver.last_message

    def send_digests(self, stream: Stream) -> None:
        entries = iter(self._present().items())
        while batch := dict(islice(entries, _NAMES_IN_A_MESSAGE)):
            stream.send_message(present=batch)
        stream.send_message()

    def add_from(self, worker: str, sources: Sequence[Path]) -> Sender:
        """Adds files that are on this machine, by the same rules as a worker's."""
        sender = Sender([WorkerFiles(worker, FileSource(source)) for source in sources], self._present())
        stream = _Buffer()
        sender.send(stream, self._warn)
        stream.send_message(done=True)
        stream.rewind()
        self.receive(stream, worker)
        return sender

    def _present(self) -> dict[str, str]:
        """Lists only what this download has brought, so that an earlier download's files are replaced."""
        present = {}
        for name, digest in self._digests.items():
            assert self.path
            present[name] = self._digests[name] = digest or digest_of_file(self.path / name, self.path)
        return present


class _Buffer(Stream):
    def __init__(self) -> None:
        super().__init__()
        self._buffer = io.BytesIO()

    def rewind(self) -> None:
        self._buffer.seek(0)

    def _write(self, data: bytes) -> None:
        self._buffer.write(data)

    def _read(self) -> bytes:
        if data := self._buffer.read():
            return data
        raise EOFError
