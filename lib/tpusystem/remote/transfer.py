"""Copies a file or a folder over a stream, in constant memory. Both ends use it, for both directions.

The receiver trusts no path: whatever the sender says, nothing is written outside the target.

`tarfile` took about as much CPU time, for one large file and for 3,000 small ones, but it needs each size
first: a file that a running program shortens ends the whole copy, and a file of /proc arrives empty. Released
clients also speak this format to every pod.
"""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from tpusystem.model.errors import listed, quoted
from tpusystem.remote.frames import CHUNK_BYTES, NOT_OUR_PROTOCOL, FrameKind, Refusal, Stream, read_message

Progress = Callable[[int, int], None]
"""Is called with the bytes so far, and the total."""
Skips = Callable[[Path, os.stat_result], bool]
"""Says whether to leave a folder out."""


class CopyEntry(NamedTuple):
    name: str
    """Its path within the copy."""
    path: Path
    status: os.stat_result
    top: Path


def walk(top: Path, skips: Skips | None = None) -> Iterator[tuple[Path, os.stat_result]]:
    """Yields a folder's contents, parents first. It follows no link, and skips what vanishes meanwhile."""
    pending = [top]
    while pending:
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    status = entry.stat(follow_symlinks=False)
                    if stat.S_ISDIR(status.st_mode):
                        if skips and skips(Path(entry.path), status):
                            continue
                        pending.append(Path(entry.path))
                    yield Path(entry.path), status


def is_file_or_link(status: os.stat_result) -> bool:
    return stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)


def link_target(link: Path, top: Path) -> str:
    """Makes a target inside `top` relative, so that the link still works in a copy of `top`."""
    to = link.readlink()
    if not to.is_absolute():
        return to.as_posix()
    # Its last part may be a link itself, which the copy will have too.
    place = Path(os.path.normpath(Path(os.path.realpath(to.parent), to.name)))
    is_within = place.is_relative_to(os.path.realpath(top))
    return os.path.relpath(place, os.path.realpath(link.parent)) if is_within else os.fspath(to)


def entries_of(top: Path, skips: Skips | None = None) -> Iterator[CopyEntry]:
    for path, status in chain([(top, top.stat())], walk(top, skips)):
        yield CopyEntry(path.relative_to(top).as_posix(), path, status, top)


def size_of(entries: Iterable[CopyEntry]) -> int:
    return sum(entry.status.st_size for entry in entries if stat.S_ISREG(entry.status.st_mode))


def send(stream: Stream, source: Path, progress: Progress, warn: Callable[[str], None]) -> None:
    send_entries(stream, entries_of(source), size_of(entries_of(source)), source.is_dir(), progress, warn)
    stream.send_message(done=True)


def send_entries(
    stream: Stream,
    entries: Iterable[CopyEntry],
    total: int,
    is_folder: bool,
    progress: Progress,
    warn: Callable[[str], None],
) -> None:
    stream.send_message(total=total, is_folder=is_folder)
    sent, removed = 0, []
    for name, path, status, top in entries:
        try:
            if stat.S_ISDIR(status.st_mode):
                stream.send_message(folder=name)
            elif not is_file_or_link(status):
                warn(f"{path} was left out: it is neither a file, a folder nor a link.")
            elif stat.S_ISLNK(status.st_mode):
                stream.send_message(link=name, to=link_target(path, top))
            else:
                with path.open("rb", buffering=0) as file:
                    stream.send_message(file=name, mode=status.st_mode, modified=status.st_mtime_ns)
                    while chunk := file.read(CHUNK_BYTES):
                        stream.send(FrameKind.DATA, chunk)
                        progress(sent := sent + len(chunk), total)
                stream.send(FrameKind.END)
        except FileNotFoundError:
            removed.append(name)
    if removed:
        raise Refusal(f"could not send {listed(removed)}, which was removed during the copy")


class Receiver:
    def __init__(
        self,
        stream: Stream,
        progress: Progress,
        warn: Callable[[str], None],
        check: Callable[[Path, str], None] = lambda *_: None,
        before_replacing: Callable[[Path, Path], None] = lambda *_: None,
    ) -> None:
        """`check` gets the target and each name in a folder before that is written. It may raise OSError.

        `before_replacing` gets a file's path, and the finished file that is about to take it.
        """
        self._check = check
        self._before_replacing = before_replacing
        self._stream = stream
        self._progress = progress
        self._warn = warn
        self._received = self._total = 0
        self.names: list[str] = []
        """The files and links that were written, relative to the target."""
        self.folders: list[str] = []
        self.left_out: dict[str, str] = {}
        """The links that point outside the copy, with their targets."""
        self.last_message: dict[str, Any] = {}
        self.target: Path | None = None

    def receive(self, destination: Path, name: str, is_folder: bool = False) -> Path:
        """Works like `cp -r`: writes `destination/name` if `destination` is a folder, or else `destination`.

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
                name = entry.get("file") or entry.get("folder") or entry["link"]
                path = _inside(root, name)
                if heading.get("is_folder"):
                    self._check(target, name)
                if "file" in entry:
                    self._write_file(path, int(entry["mode"]), int(entry["modified"]))
                    self.names.append(name)
                elif "folder" in entry:
                    path.mkdir(parents=True, exist_ok=True)
                    self.folders.append(name)
                else:
                    links.append((name, str(entry["to"])))
            self.last_message = entry
            self._make_links(root, links)
        except (KeyError, TypeError, ValueError, OverflowError):
            raise Refusal(NOT_OUR_PROTOCOL) from None
        return target

    def _message(self) -> dict[str, Any]:
        while "warning" in (message := self._stream.receive_message()):
            self._warn(str(message["warning"]))
        return message

    def _write_file(self, path: Path, mode: int, modified: int) -> None:
        """A copy that breaks off leaves the old file as it was."""
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".tpusystem-{os.urandom(8).hex()}")
        try:
            permissions = mode & 0o777 | stat.S_IRUSR | stat.S_IWUSR
            with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, permissions), "wb") as file:
                while (received := self._stream.receive())[0] is FrameKind.DATA:
                    self._received += file.write(received[1])
                    self._progress(self._received, self._total)
            if received[0] is not FrameKind.END:
                raise Refusal(f"sent {quoted(read_message(received[1]))} in the middle of a file")
            with suppress(PermissionError):
                os.utime(partial, ns=(modified, modified))
            self._before_replacing(path, partial)
            partial.replace(path)
        except OSError as error:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        finally:
            with suppress(OSError):
                partial.unlink()

    def _make_links(self, root: Path, links: list[tuple[str, str]]) -> None:
        """Links are made last, so that nothing is written through one."""
        for name, to in links:
            path = _inside(root, name)
            # `..` is allowed only at the start, because after another link it could lead anywhere.
            steps = os.path.normpath(to) == to.rstrip("/").removeprefix("./")
            if path == root or not (steps and _is_within(root, path.parent / to)):
                self.left_out[name] = to
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.unlink(missing_ok=True)
                path.symlink_to(to)
                self.names.append(name)


def describe_left_out(name: str, to: str) -> str:
    return f"The link {quoted(name)} was left out: it leads out of the copy, to {quoted(to)}."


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
