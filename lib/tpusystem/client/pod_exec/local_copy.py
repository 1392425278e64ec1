"""One file or folder on this machine, to which several workers may each add their part."""

import hashlib
import io
import posixpath
import time
from collections.abc import Callable, Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from tpusystem import platforms
from tpusystem.client.pod_exec.local_names import LocalNames
from tpusystem.model.errors import listed, quoted
from tpusystem.model.small_outputs import SmallFile
from tpusystem.remote import transfer
from tpusystem.remote.frames import CHUNK_BYTES, FrameKind, Stream
from tpusystem.remote.sender import digest_of_file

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
        """The worker that sent each file and link, by its name on this machine."""
        self._before_replacing = before_replacing
        self._progress = progress
        self._warn = warn
        self._check = check
        self._digests: dict[str, str | None] = {}
        self._remote_names: dict[str, str] = {}
        self._links: dict[str, str] = {}
        """The targets of the links that were not made. Other workers need not send those again."""
        self._renamed: list[str] = []
        self._links_not_made: list[str] = []
        is_inside = is_folder or destination.is_dir()
        own_name = LocalNames(destination).of(name) if name and is_inside else name
        if own_name != name:
            self._renamed.append(f"{quoted(name)} as {quoted(own_name)}")
        self._place = destination, own_name, is_folder
        self._local_names = LocalNames(destination / own_name if is_inside else destination)

    @property
    def names(self) -> set[str]:
        """The names, on this machine, of the files and links that have been received."""
        return set(self._digests)

    def receive(self, stream: Stream, worker: str) -> dict[str, Any]:
        """Returns the sender's last message."""
        before_replacing = partial(self._before_replacing, worker)
        receiver = _RewritingReceiver(
            self._for_this_machine, stream, self._progress, self._warn, self._check, before_replacing
        )
        try:
            receiver.receive(*self._place)
        finally:
            if receiver.target:
                self.path, self._place = receiver.target, (receiver.target, "", False)
                self._digests |= dict.fromkeys(receiver.names)
                self.workers |= dict.fromkeys(receiver.names, worker)
                self.folders.update(receiver.folders)
                self.left_out |= {self._remote_name(name): to for name, to in receiver.left_out.items()}
                self._warn_of_changes()
        return receiver.last_message

    def send_digests(self, stream: Stream) -> None:
        entries = iter(self._present().items())
        while batch := dict(islice(entries, _NAMES_IN_A_MESSAGE)):
            stream.send_message(present=batch)
        stream.send_message()

    def add_files(self, worker: str, files: Mapping[str, SmallFile]) -> list[str]:
        """Adds files that are in memory. Returns the names of those of which the copy has another version.

        A file that is not in a folder has the name `.`.
        """
        present = self._present()
        new = {name: file for name, file in files.items() if name not in present}
        stream = _Buffer()
        stream.send_message(total=sum(len(file.content) for file in new.values()), is_folder="." not in files)
        for name, file in new.items():
            stream.send_message(file=name, mode=file.mode, modified=time.time_ns())
            for start in range(0, len(file.content), CHUNK_BYTES):
                stream.send(FrameKind.DATA, file.content[start : start + CHUNK_BYTES])
            stream.send(FrameKind.END)
        stream.send_message(done=True)
        stream.rewind()
        self.receive(stream, worker)
        return [
            name
            for name, file in files.items()
            if name in present and present[name] != hashlib.sha256(file.content).hexdigest()
        ]

    def _for_this_machine(self, entry: dict[str, Any]) -> dict[str, Any] | None:
        """Returns the entry under a name that this machine can hold, or None to skip it."""
        kind = next((kind for kind in ("file", "folder", "link") if kind in entry), None)
        if kind is None or not (platforms.WINDOWS or platforms.MACOS):
            return entry
        name = str(entry[kind])
        if kind == "link" and platforms.WINDOWS:
            self._skip_link(name, str(entry["to"]))
            return None
        local = self._local_names.of(name)
        if local not in self._remote_names and posixpath.basename(local) != posixpath.basename(name):
            self._renamed.append(f"{quoted(name)} as {quoted(local)}")
        self._remote_names[local] = name
        return entry | {kind: local}

    def _skip_link(self, name: str, to: str) -> None:
        """Windows lets only administrators and developers make links."""
        place = posixpath.normpath(posixpath.join(posixpath.dirname(name), to))
        if name == "." or place.partition("/")[0] in ("", ".."):
            self.left_out[name] = to
        else:
            self._links[name] = to
            self._links_not_made.append(f"{quoted(name)} to {quoted(to)}")

    def _warn_of_changes(self) -> None:
        renamed, links, self._renamed, self._links_not_made = self._renamed, self._links_not_made, [], []
        if renamed:
            self._warn(
                "This machine does not allow some names, or takes them for others that differ only in case. "
                f"Saved {listed(renamed)}."
            )
        if links:
            self._warn(f"Links are not made on Windows. The copy has the files, but no link {listed(links)}.")

    def _remote_name(self, local: str) -> str:
        return self._remote_names.get(local, local)

    def _present(self) -> dict[str, str]:
        """Lists only what this download has brought, so that an earlier download's files are replaced."""
        present = {name: f"link to {to}" for name, to in self._links.items()}
        for name, digest in self._digests.items():
            assert self.path
            digest = self._digests[name] = digest or digest_of_file(self.path / name, self.path)
            present[self._remote_name(name)] = digest
        return present


class _RewritingReceiver(transfer.Receiver):
    """`rewrite` may change each message before the receiver acts on it, or drop it by returning None."""

    def __init__(self, rewrite: Callable[[dict[str, Any]], dict[str, Any] | None], *arguments: Any) -> None:
        super().__init__(*arguments)
        self._rewrite = rewrite

    def _message(self) -> dict[str, Any]:
        while (message := self._rewrite(super()._message())) is None:
            pass
        return message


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
