"""Keeps two runs' downloads into one folder apart, so that nothing takes one run's file for the other's.

The user's cache remembers which run each downloaded file came from. No other file is ever moved. A folder
that the cache knows nothing about may hold any run's files, so no download goes into it.
"""

import errno
import filecmp
import os
import re
import shutil
import stat
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import count
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from tpusystem.client.cache import PathRecords
from tpusystem.client.pod_exec.copying import warn
from tpusystem.client.pod_exec.local_copy import LocalCopy
from tpusystem.model.errors import listed
from tpusystem.model.run_folders import worker_folder
from tpusystem.remote.run_files import real
from tpusystem.remote.transfer import walk

_SUBJECT = "downloads"


class _FileOrigin(NamedTuple):
    run: str
    uid: str
    size: int
    modified: int
    worker: str = ""


@dataclass(frozen=True)
class FetchedFolder:
    path: Path
    names: Mapping[str, str]
    """The files, links and folders that this download has written in it, with each file's worker."""
    run: str
    uid: str

    def set_aside_other_runs(self) -> list[Path]:
        """Returns the files that stay although this run did not write them."""
        origins, unknown_files = _origins_in(self.path), []
        by_run: dict[tuple[str, str], list[str]] = {}
        for path, status in walk(self.path):
            if (name := path.relative_to(self.path).as_posix()) in self.names:
                continue
            known = origins.get(name, [])
            unchanged = [one for one in known if (one.size, one.modified) == _stamp(status)]
            if any(one.uid == self.uid for one in unchanged or known):
                continue
            if unchanged:
                by_run.setdefault((unchanged[0].run, unchanged[0].uid), []).append(name)
            elif not stat.S_ISDIR(status.st_mode):
                unknown_files.append(path)
        for (run, _), names in by_run.items():
            self._move(run, names)
        return unknown_files

    def _move(self, run: str, names: list[str]) -> None:
        top = self.path if self.path.name not in ("", "..") else real(self.path)
        siblings = (top.with_name(f"{top.name}.{run}{f'.{n}' if n > 1 else ''}") for n in count(1))
        sibling, moved = next(one for one in siblings if not os.path.lexists(one)), []
        # Folders are removed after their contents, because an empty one could be taken for a checkpoint.
        for name in sorted(names, reverse=True):
            if stat.S_ISDIR((path := self.path / name).lstat().st_mode):
                with suppress(OSError):
                    path.rmdir()
            else:
                (sibling / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(path, sibling / name)
                moved.append(name)
        if moved:
            files = f"{len(moved):,} file{'s' * (len(moved) > 1)}"
            warn(f"Moved {files} that came from {run}, and not {self.run}, from {self.path} to {sibling}.")


class FolderGuard:
    """Stops a download before it writes beside files that may be another run's, and cannot be moved."""

    def __init__(self, is_its_own: bool, is_the_working_folder: bool, uid: str) -> None:
        self._is_its_own = is_its_own
        self._is_the_working_folder = is_the_working_folder
        self._uid = uid
        self._is_one_folder: bool | None = None
        self._strangers: dict[str, dict[str, str]] = {}
        """For each folder that has been checked, its files of unknown origin, by their series."""

    def check(self, copy: Path, name: str) -> None:
        if self._is_one_folder is None:
            self._is_one_folder = _is_one_folder(copy, self._is_its_own)
        top, _, within = (".", "", name) if self._is_one_folder else name.partition("/")
        if top == "." and not self._is_one_folder:
            return
        folder = copy / top
        if top not in self._strangers:
            is_guarded = self._is_one_folder or not _has_the_current_folder(folder)
            self._strangers[top] = self._check_folder(folder) if is_guarded else {}
        if stranger := self._strangers[top].get(_series_of(within)):
            raise _refusal(folder, stranger)

    def _check_folder(self, folder: Path) -> dict[str, str]:
        """Hidden files, such as .gitkeep, do not count. Nor do the folders of the code that was sent."""
        origins = _origins_in(folder)
        stamps = {
            path.relative_to(folder).as_posix(): _stamp(status)
            for path, status in walk(folder)
            if not (stat.S_ISDIR(status.st_mode) or path.name.startswith("."))
        }
        is_code = self._is_the_working_folder and any(name.endswith(".py") for name in stamps)
        if stamps and not is_code and origins.keys().isdisjoint(stamps):
            raise _refusal(folder, min(stamps))
        strangers = {
            _series_of(name): name
            for name, stamp in stamps.items()
            if not any(
                one.uid == self._uid or (one.size, one.modified) == stamp for one in origins.get(name, ())
            )
            # One that has no number in its name is replaced, if the run has written it.
            and _series_of(name) != name
        }
        # An earlier download shows what runs write here, so this one can stop before its first file.
        for name in origins:
            if stranger := strangers.get(_series_of(name)):
                raise _refusal(folder, stranger)
        return strangers


class VersionGuard:
    """Keeps a file that an earlier download of this run brought from another worker.

    When that worker's pod has gone, the next download brings another worker's version in its place.
    """

    def __init__(self, uid: str) -> None:
        self._uid = uid
        self._recorded = cache(_recorded)

    def set_aside(self, worker: str, path: Path, replacement: Path) -> None:
        if not path.is_file():
            return
        stamp = _stamp(path.lstat())
        origins = (self._recorded(top).get(path.relative_to(top).as_posix()) for top in (path, *path.parents))
        own = [one for one in origins if one and (one.uid, (one.size, one.modified)) == (self._uid, stamp)]
        other = next((one for one in own if one.worker not in ("", worker)), None)
        if other is None or filecmp.cmp(path, replacement, shallow=False):
            return
        stem = f"{path.name}.{worker_folder(other.worker)}"
        places = (path.with_name(f"{stem}{f'.{n}' if n > 1 else ''}") for n in count(1))
        kept = path.rename(next(one for one in places if not os.path.lexists(one)))
        remember(kept, {".": other.worker}, other.run, other.uid)
        warn(f"{path} is now worker {worker}'s. Worker {other.worker}'s differs, and is kept as {kept.name}.")


def _series_of(name: str) -> str:
    """The same for `step_5/weights` and `step_30/weights`, of which a reader would take the latest."""
    return re.sub(r"\d+", "\0", name)


def _refusal(folder: Path, name: str) -> FileExistsError:
    return FileExistsError(
        errno.EEXIST,
        f"it has files such as {name} that are not as a download on this machine left them, and may be "
        "another run's. Move them away, or fetch into another folder with `kubectl tpu cp`",
        os.fspath(folder),
    )


def remember(path: Path, names: Mapping[str, str], run: str, uid: str) -> None:
    """Records the run and the worker that names under a folder came from. A single file's name is `.`."""
    origins = _recorded(path := real(path))
    for name, worker in names.items():
        with suppress(OSError):
            origins[name] = _FileOrigin(run, uid, *_stamp((path / name).lstat()), worker)
    if origins := {name: one for name, one in origins.items() if os.path.lexists(path / name)}:
        PathRecords(_SUBJECT).write(path, origins)


def fetched_folders(copy: LocalCopy, is_its_own: bool, run: str, uid: str) -> Iterator[FetchedFolder]:
    """Yields the copy, or the folders in it if the copy went into a folder that has other uses."""
    if copy.path is None or not copy.path.is_dir():
        return
    paths = [PurePosixPath(name) for name in copy.names | copy.folders]
    written = {str(one) for path in paths for one in (path, *path.parents)} - {"."}
    names = {name: copy.workers.get(name, "") for name in written}
    if _is_one_folder(copy.path, is_its_own):
        yield FetchedFolder(copy.path, names, run, uid)
        return
    inner: dict[str, dict[str, str]] = {}
    for top, _, rest in (name.partition("/") for name in names if "/" in name):
        inner.setdefault(top, {})[rest] = names[f"{top}/{rest}"]
    for top, within in sorted(inner.items()):
        if not _has_the_current_folder(copy.path / top):
            yield FetchedFolder(copy.path / top, within, run, uid)


def keep_runs_apart(folders: Collection[FetchedFolder]) -> None:
    if unknown_files := sorted(path for folder in folders for path in folder.set_aside_other_runs()):
        run = next(iter(folders)).run
        warn(f"Beside the download are files that did not come from {run}: {listed(unknown_files)}.")


def _is_one_folder(copy: Path, is_its_own: bool) -> bool:
    """Whether the copy is kept apart as a whole. If it has other uses, only the folders in it are."""
    return not _has_the_current_folder(copy) and (is_its_own or PathRecords(_SUBJECT).has(real(copy)))


def _has_the_current_folder(folder: Path) -> bool:
    return real(Path()).is_relative_to(real(folder))


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return (-1, 0) if stat.S_ISDIR(status.st_mode) else (status.st_size, status.st_mtime_ns)


def _origins_in(folder: Path) -> dict[str, list[_FileOrigin]]:
    """Earlier downloads may have fetched this folder, a part of it, or a folder that contains it."""
    top, records, origins = real(folder), PathRecords(_SUBJECT), defaultdict(list)
    for place in filter(records.has, (top, *top.parents, *(path for path, _ in walk(top)))):
        for name, origin in _recorded(place).items():
            if (path := place / name).is_relative_to(top):
                origins[path.relative_to(top).as_posix()].append(origin)
    return origins


def _recorded(path: Path) -> dict[str, _FileOrigin]:
    with suppress(TypeError):
        return {name: _FileOrigin(*one) for name, one in PathRecords(_SUBJECT).read(path).items()}
    return {}
