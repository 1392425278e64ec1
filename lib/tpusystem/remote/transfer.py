"""Copies a file or a folder over a stream, in constant memory. Both ends use it, for both directions.

The receiver trusts no path: whatever the sender says, nothing is written outside the target.
"""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Any

from tpusystem.model.errors import listed, quoted
from tpusystem.remote.frames import CHUNK_BYTES, Kind, Refusal, Stream, read_message

Progress = Callable[[int, int], None]
"""Is told the bytes so far, and the bytes in all."""
Filter = Callable[[Path, os.stat_result], bool]


def walk(top: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """All that is in a folder, parents first. It follows no link, and passes over what vanishes meanwhile."""
    pending = [top]
    while pending:
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    status = entry.stat(follow_symlinks=False)
                    if stat.S_ISDIR(status.st_mode):
                        pending.append(Path(entry.path))
                    yield Path(entry.path), status


def is_file_or_link(status: os.stat_result) -> bool:
    return stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)


def link_target(link: Path, top: Path) -> str:
    """Relative if it leads to within `top`, so that it still holds in a copy of `top`."""
    to = link.readlink()
    if not to.is_absolute():
        return os.fspath(to)
    # Its last part may be a link itself, which the copy will have too.
    place = Path(os.path.normpath(Path(os.path.realpath(to.parent), to.name)))
    is_within = place.is_relative_to(os.path.realpath(top))
    return os.path.relpath(place, os.path.realpath(link.parent)) if is_within else os.fspath(to)


def send(stream: Stream, source: Path, progress: Progress, warn: Callable[[str], None]) -> None:
    send_entries(stream, source, progress, warn, lambda *_: True, lambda *_: True)
    stream.tell(done=True)


def send_entries(
    stream: Stream,
    source: Path,
    progress: Progress,
    warn: Callable[[str], None],
    counts: Filter,
    is_needed: Filter,
) -> None:
    """`is_needed` is asked once about each file and link that `counts`."""

    def entries() -> Iterator[tuple[Path, os.stat_result]]:
        return (entry for entry in chain([(source, source.stat())], walk(source)) if counts(*entry))

    sent, total = 0, sum(status.st_size for _, status in entries() if stat.S_ISREG(status.st_mode))
    stream.tell(total=total, is_folder=source.is_dir())
    removed = []
    for path, status in entries():
        name = path.relative_to(source).as_posix()
        try:
            if stat.S_ISDIR(status.st_mode):
                stream.tell(folder=name)
            elif not is_file_or_link(status):
                warn(f"{path} was left out: it is neither a file, a folder nor a link.")
            elif not is_needed(path, status):
                continue
            elif stat.S_ISLNK(status.st_mode):
                stream.tell(link=name, to=link_target(path, source))
            else:
                with path.open("rb", buffering=0) as file:
                    stream.tell(file=name, mode=status.st_mode, modified=status.st_mtime_ns)
                    while chunk := file.read(CHUNK_BYTES):
                        stream.send(Kind.DATA, chunk)
                        progress(sent := sent + len(chunk), total)
                stream.send(Kind.END)
        except FileNotFoundError:
            removed.append(name)
    if removed:
        raise Refusal(f"could not send {listed(removed)}, which was removed during the copy")


class Receiver:
    def __init__(self, stream: Stream, progress: Progress, warn: Callable[[str], None]) -> None:
        self._stream = stream
        self._progress = progress
        self._warn = warn
        self._received = self._total = 0
        self.names: list[str] = []
        """Of the files and links that were written, from the target."""
        self.last_message: dict[str, Any] = {}
        self.target: Path | None = None

    def receive(self, destination: Path, name: str, is_folder: bool = False) -> Path:
        """As `cp -r`: into `destination` under `name` if that is a folder, and otherwise as `destination`.

        Without a name, a folder's contents go into `destination`. Returns what was written.
        """
        heading = self._message()
        self._total = int(heading.get("total", 0))
        target = destination / name if is_folder or destination.is_dir() else destination
        if not heading.get("is_folder") and target.is_dir():
            raise Refusal(f"has a file where {target} is a folder")
        self.target, root = target, Path(os.path.realpath(target))
        links = []
        try:
            while "done" not in (entry := self._message()):
                if "file" in entry:
                    self._write_file(_inside(root, entry["file"]), int(entry["mode"]), int(entry["modified"]))
                    self.names.append(entry["file"])
                elif "folder" in entry:
                    _inside(root, entry["folder"]).mkdir(parents=True, exist_ok=True)
                else:
                    links.append((entry["link"], str(entry["to"])))
            self.last_message = entry
            self._make_links(root, links)
        except (KeyError, TypeError, ValueError, OverflowError):
            raise Refusal("sent something that is not of our protocol") from None
        return target

    def _message(self) -> dict[str, Any]:
        while "warning" in (message := self._stream.message()):
            self._warn(str(message["warning"]))
        return message

    def _write_file(self, path: Path, mode: int, modified: int) -> None:
        """A copy that breaks off leaves the old file as it was."""
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".tpusystem-{os.urandom(8).hex()}")
        try:
            permissions = mode & 0o777 | stat.S_IRUSR | stat.S_IWUSR
            with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, permissions), "wb") as file:
                while (received := self._stream.receive())[0] is Kind.DATA:
                    self._received += file.write(received[1])
                    self._progress(self._received, self._total)
            if received[0] is not Kind.END:
                raise Refusal(f"sent {quoted(read_message(received[1]))} in the middle of a file")
            with suppress(PermissionError):
                os.utime(partial, ns=(modified, modified))
            partial.replace(path)
        except OSError as error:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        finally:
            with suppress(OSError):
                partial.unlink()

    def _make_links(self, root: Path, links: list[tuple[str, str]]) -> None:
        """Last, so that nothing is written through one."""
        for name, to in links:
            path = _inside(root, name)
            # Only at its start does `..` lead to one place whatever other links there are.
            steps = os.path.normpath(to) == to.rstrip("/").removeprefix("./")
            if path == root or not (steps and _is_within(root, path.parent / to)):
                self._warn(
                    f"The link {quoted(name)} was left out: it leads out of the copy, to {quoted(to)}."
                )
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.unlink(missing_ok=True)
                path.symlink_to(to)
                self.names.append(name)


def _inside(root: Path, name: str) -> Path:
    relative = PurePosixPath(name)
    path = root.joinpath(*relative.parts)
    if (
        relative.is_absolute()
        or ".." in relative.parts
        or (path != root and not _is_within(root, path.parent))
    ):
        raise Refusal(f"sent {quoted(name)}, which would be written outside {root}")
    return path


def _is_within(root: Path, path: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(root)
