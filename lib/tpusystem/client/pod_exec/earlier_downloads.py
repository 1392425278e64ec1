"""Keeps two runs' downloads into one folder apart, so that nothing takes one run's file for the other's.

The user's cache remembers which run each downloaded file came from. No other file is ever moved.
"""

import json
import os
import shutil
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from tpusystem.client.pod_exec.copying import warn
from tpusystem.client.pod_exec.local_copy import LocalCopy
from tpusystem.model import archive
from tpusystem.model.errors import listed
from tpusystem.remote.run_files import real
from tpusystem.remote.transfer import walk


class _Origin(NamedTuple):
    run: str
    uid: str
    size: int
    modified: int


@dataclass(frozen=True)
class FetchedFolder:
    path: Path
    names: Collection[str]
    """Of the files, links and folders that this download has written in it."""
    run: str
    uid: str

    def remember(self) -> None:
        origins = _read(self.path)
        for name in self.names:
            with suppress(OSError):
                origins[name] = _Origin(self.run, self.uid, *_stamp((self.path / name).lstat()))
        origins = {name: one for name, one in origins.items() if os.path.lexists(self.path / name)}
        # Without a record, the next download names these files and leaves them where they are.
        with suppress(OSError):
            (record := _record_of(self.path)).parent.mkdir(parents=True, exist_ok=True)
            (new := record.with_suffix(f".{os.urandom(8).hex()}")).write_text(json.dumps(origins))
            new.replace(record)

    def set_aside_other_runs(self) -> list[Path]:
        """Returns the files that stay although this run did not write them."""
        origins, strangers = _read(self.path), []
        by_run: dict[tuple[str, str], list[str]] = {}
        for path, status in walk(self.path):
            if (name := path.relative_to(self.path).as_posix()) in self.names:
                continue
            origin = origins.get(name)
            if origin and origin.uid == self.uid:
                continue
            if origin and (origin.size, origin.modified) == _stamp(status):
                by_run.setdefault((origin.run, origin.uid), []).append(name)
            elif not stat.S_ISDIR(status.st_mode):
                strangers.append(path)
        for (run, _), names in by_run.items():
            self._move(run, names)
        return strangers

    def _move(self, run: str, names: list[str]) -> None:
        top = self.path if self.path.name not in ("", "..") else real(self.path)
        siblings = (top.with_name(f"{top.name}.{run}{f'.{n}' if n > 1 else ''}") for n in count(1))
        sibling, moved = next(one for one in siblings if not os.path.lexists(one)), []
        # A folder comes after what is in it. An empty one could pass for a checkpoint.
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


def fetched_folders(copy: LocalCopy, is_its_own: bool, run: str, uid: str) -> Iterator[FetchedFolder]:
    """The copy, or else the folders in it if it went into a folder that has other uses."""
    if copy.path is None or not copy.path.is_dir():
        return
    paths = [PurePosixPath(name) for name in copy.names | copy.folders]
    names = {str(one) for path in paths for one in (path, *path.parents)} - {"."}
    if not _has_the_current_folder(copy.path) and (is_its_own or _record_of(copy.path).exists()):
        yield FetchedFolder(copy.path, names, run, uid)
        return
    inner: dict[str, set[str]] = {}
    for top, _, rest in (name.partition("/") for name in names if "/" in name):
        inner.setdefault(top, set()).add(rest)
    for top, within in sorted(inner.items()):
        if not _has_the_current_folder(copy.path / top):
            yield FetchedFolder(copy.path / top, within, run, uid)


def keep_runs_apart(folders: Collection[FetchedFolder]) -> None:
    if strangers := sorted(path for folder in folders for path in folder.set_aside_other_runs()):
        run = next(iter(folders)).run
        warn(f"Beside the download are files that did not come from {run}: {listed(strangers)}.")


def _has_the_current_folder(folder: Path) -> bool:
    return real(Path()).is_relative_to(real(folder))


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return (-1, 0) if stat.S_ISDIR(status.st_mode) else (status.st_size, status.st_mtime_ns)


def _record_of(folder: Path) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "tpusystem" / "downloads" / f"{archive.digest_of(os.fsencode(real(folder)))[:32]}.json"


def _read(folder: Path) -> dict[str, _Origin]:
    with suppress(OSError, TypeError, ValueError):
        return {
            name: _Origin(*one) for name, one in dict(json.loads(_record_of(folder).read_bytes())).items()
        }
    return {}
