"""Finds what one run wrote. What it only received, and what another run wrote, is never its result."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from tpusystem.model import run_folders, wire
from tpusystem.model.errors import listed
from tpusystem.model.run_folders import RunFolder
from tpusystem.remote.transfer import is_file_or_link, walk

NEVER = 1 << 63
"""The start of an attempt whose program has not started, or of which nobody knows when it did."""

_SYSTEM_FOLDERS = tuple(map(Path, ("/dev", "/proc", "/sys", "/var/run/secrets", wire.HOME)))


@dataclass(frozen=True)
class Written:
    """A file that changed between these times belongs to the run."""

    since: int = 0
    until: int | None = None
    download: tuple[str, ...] = ()


@dataclass(frozen=True)
class FileSource:
    """A file, or a folder of which only what changed between two times counts."""

    path: Path
    since: int = 0
    until: int | None = None
    excluded: frozenset[Path] = frozenset()
    """Folders within it that never hold the run's files."""

    def skips(self, folder: Path, status: os.stat_result) -> bool:
        """The run cannot have written in an older folder that is closed to it, such as /root."""
        return folder in self.excluded or (status.st_ctime_ns < self.since and not os.access(folder, os.R_OK))

    def has(self, status: os.stat_result) -> bool:
        return status.st_ctime_ns >= self.since and not self.is_later(status)

    def is_later(self, status: os.stat_result) -> bool:
        return self.until is not None and status.st_ctime_ns >= self.until

    def exists(self) -> bool:
        return any(self.files()) if self.since else self.path.exists()

    def files(self) -> Iterator[tuple[Path, os.stat_result]]:
        """Links count as files."""
        return ((path, status) for path, status in self._all_files() if self.has(status))

    def changed_later(self) -> Iterator[Path]:
        return (
            (path for path, status in self._all_files() if self.is_later(status)) if self.until else iter(())
        )

    def _all_files(self) -> Iterator[tuple[Path, os.stat_result]]:
        with suppress(FileNotFoundError, NotADirectoryError):
            entries = walk(self.path, self.skips) if self.path.is_dir() else [(self.path, self.path.stat())]
            yield from ((path, status) for path, status in entries if is_file_or_link(status))


class RunFiles:
    def __init__(
        self,
        work: Path,
        folders: Sequence[RunFolder],
        is_latest: bool = False,
        is_running: bool = False,
        started_at: int | None = None,
    ) -> None:
        """`started_at` is what the agent says of its latest run, for folders that have no times."""
        self._files = work / run_folders.FILES
        self.folders = folders
        self._is_latest = is_latest
        self._is_running = is_running
        self.working_dir: Path | None = None
        self.written = Written(started_at or NEVER)
        for folder in reversed(folders):
            with suppress(FileNotFoundError):
                self.working_dir = Path(os.fsdecode(folder.working_dir.read_bytes()))
            with suppress(FileNotFoundError, ValueError):
                self.written = wire.decode(Written, json.loads(folder.written.read_bytes()))

    def find(self, path: str) -> FileSource | None:
        """A relative path is looked for among what the run wrote where it ran, and then in its outputs."""
        return next(filter(FileSource.exists, self._candidates(path)), None)

    def find_all(self, path: str) -> list[FileSource]:
        """Returns what `find` does, and also the same path in the output folder if both places have it."""
        if (first := self.find(path)) is None:
            return []
        if PurePosixPath(path).is_absolute():
            return [first]
        output = self._through_links(self.folders[-1].output / path)
        is_another = output.path != first.path and ".." not in PurePosixPath(os.path.normpath(path)).parts
        return [first, output] if is_another and output.exists() else [first]

    def linked_file(self, link: Path) -> Path | None:
        """The regular file that a link leads to, if this run wrote it."""
        target = Path(os.path.normpath(real(link.parent) / link.readlink()))
        # The link is resolved in the kept copy, because the next run may be using the working folder now.
        tops = (top for top in (self._files, real(self._files)) if target.is_relative_to(top))
        if (top := next(tops, None)) and not self._is_running:
            places = [real(folder.kept / target.relative_to(top)) for folder in self.folders]
        else:
            places = [real(link)]
        return next((place for place in places if place.is_file() and self._has_written(place)), None)

    def downloads(self) -> Iterator[tuple[int, FileSource]]:
        """The paths to download that are not in the output folder, each with its place in the list."""
        for index, path in enumerate(self.written.download):
            if (source := self.find(path)) and not self.is_output(source.path):
                yield index, source

    def is_output(self, path: Path) -> bool:
        return any(path.is_relative_to(real(folder.output)) for folder in self.folders)

    def copy_of(self, live: Path, folder: RunFolder) -> Path:
        if live.is_relative_to(self._files):
            return folder.kept / live.relative_to(self._files)
        return folder.outside / live.relative_to(live.anchor)

    def live(self, path: str) -> Path | None:
        """Where the run's own process found the path."""
        return self.working_dir and Path(os.path.normpath(self.working_dir / path))

    def in_place(self, live: Path, since: int, until: int | None = None) -> FileSource:
        """Selects by time what the run wrote under a path that others write to as well, such as `/`."""
        ours = (self._files.parent, *(folder.path.parent for folder in self.folders))
        return FileSource(real(live), since, until, frozenset(map(real, (*_SYSTEM_FOLDERS, *ours))))

    def gaps(self, source: FileSource) -> str | None:
        """Says what a copy of it would lack. Completes a sentence that begins with the worker's name."""
        if left_out := self._left_out(source.path):
            return f"no longer has {listed(left_out)}, which was too large to keep"
        if later := [path.name for path in source.changed_later()]:
            return f"left out {listed(later)}, which changed after the run had ended"
        is_cut_short = (
            source.path.is_relative_to(real(folder.own)) and folder.copying.exists()
            for folder in self.folders
        )
        if source.path.is_dir() and any(is_cut_short):
            return "has not copied all of the run's working folder to the storage"
        return None

    def why_missing(self, path: str) -> str:
        """Returns the words that follow "has no PATH" in the message."""
        candidates = list(self._candidates(path))
        if self.has_left_out(path):
            return ": it was too large to keep"
        if any(any(source.changed_later()) for source in candidates):
            return " as the run left it: it changed after the run had ended"
        if not any(folder.own.exists() for folder in self.folders):
            return ": it has no files of that run at all"
        if (live := self.live(path)) and live.exists():
            if self._is_latest:
                return f" that the run wrote. The one at {live} was there before it started"
            if self.written.since == NEVER and not live.is_relative_to(self._files):
                return f" that the run is known to have written. The one at {live} may be another run's"
        if PurePosixPath(path).is_absolute():
            return ""
        tops = [source.path for source in self._candidates(".") if not source.since]
        names = sorted({entry.name for top in tops if top.is_dir() for entry in top.iterdir()})
        return f" from the run, which has {listed(names) or 'no files'}"

    def has_left_out(self, path: str) -> bool:
        return any(self._left_out(source.path) for source in self._candidates(path))

    def _has_written(self, file: Path) -> bool:
        if self._is_running and file.is_relative_to(real(self._files)):
            return 0 < self.written.since <= file.stat().st_ctime_ns
        tops = (top for folder in self.folders for top in (folder.output, folder.kept, folder.outside))
        return any(file.is_relative_to(real(top)) for top in tops)

    def _candidates(self, path: str) -> Iterator[FileSource]:
        is_absolute = PurePosixPath(path).is_absolute()
        if is_absolute and path not in self.written.download:
            yield FileSource(real(Path(path)))
            return
        if path and (live := self.live(path)):
            yield from self._where_it_ran(live)
        if not is_absolute:
            yield self._through_links(self.folders[-1].output / path)

    def _where_it_ran(self, live: Path) -> Iterator[FileSource]:
        written = self.written
        if self._is_running:
            yield self.in_place(live, written.since)
        yield from (self._through_links(self.copy_of(live, folder)) for folder in self.folders)
        # The working folder is not read: the next run may have it now, or may take it during the copy.
        if not (self._is_running or live.is_relative_to(self._files)):
            yield self.in_place(live, written.since, None if self._is_latest else written.until)

    def _through_links(self, path: Path) -> FileSource:
        """A link into the run's own folder means that folder as the run left it."""
        target, files = real(path), real(self._files)
        if target.is_relative_to(files) and not self._is_running:
            kept = [real(folder.kept / target.relative_to(files)) for folder in self.folders]
            return FileSource(next(filter(Path.exists, kept), kept[0]))
        return FileSource(target)

    def _left_out(self, source: Path) -> list[str]:
        found = []
        for folder in self.folders:
            with suppress(FileNotFoundError):
                lines = folder.left_out.read_text(errors="surrogateescape").splitlines()
                paths = (real(folder.path) / line for line in lines)
                found += [path.name for path in paths if path.is_relative_to(source) and not path.exists()]
        return found


def real(path: Path) -> Path:
    """Resolves links. Unlike `Path.resolve`, it does not raise at a loop of links."""
    return Path(os.path.realpath(path))
