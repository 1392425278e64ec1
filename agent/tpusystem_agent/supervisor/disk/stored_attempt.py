"""One attempt's place on the disk. It is noted in a file, for a restarted container to finish."""

import json
import logging
import os
import shutil
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from tpusystem.model import run_folders, wire
from tpusystem.model.errors import listed
from tpusystem.model.reports import Excerpt
from tpusystem.remote import attempts
from tpusystem.remote.run_files import NEVER, RunFiles, Written, real
from tpusystem_agent.local_cache.allowance import disk_allowance
from tpusystem_agent.supervisor.disk import excerpts, mirror, pruning, written

log = logging.getLogger(__name__)

_NOTE = "attempt.json"
_FINISHED_NOTE = "finished-attempt.json"


@dataclass
class StoredAttempt:
    work: str
    run: str
    uid: str
    attempt: int
    worker: str
    runs_folder: str | None
    started_at: int | None = None
    """By the files' clock. What has changed in the run's folder since then, the run has written."""
    download: tuple[str, ...] = ()
    inherited_output: str | None = None
    """In storage, the output folder of the run that this one resumes."""

    @classmethod
    def left_behind(cls, work: Path) -> "StoredAttempt | None":
        return cls.read(work / _NOTE)

    @classmethod
    def last_finished(cls, work: Path) -> "StoredAttempt | None":
        return cls.read(work / _FINISHED_NOTE)

    @classmethod
    def read(cls, note: Path) -> "StoredAttempt | None":
        with suppress(OSError, TypeError, ValueError):
            return wire.decode(cls, json.loads(note.read_bytes()))
        return None

    def write(self, note: Path) -> None:
        """Replaces the file in one step, since the container may die at any moment."""
        (new := note.with_suffix(".new")).write_bytes(wire.encode(self))
        new.replace(note)

    @property
    def folders(self) -> list[run_folders.RunFolder]:
        return run_folders.run_folders(Path(self.work), self.runs_folder, self.run, self.uid, self.worker)

    @property
    def log_folder(self) -> Path:
        return self.folders[0].log(self.attempt)

    @property
    def output(self) -> Path:
        return Path(self.inherited_output or self.folders[-1].output)

    def make_room(self, in_use: Collection[Path] = ()) -> None:
        # Pruning comes first, because the disk may be full.
        pruning.prune(Path(self.work), self.folders[0], self.attempt, disk_allowance(), in_use)
        self.folders[0].own.mkdir(parents=True, exist_ok=True)
        os.utime(self.folders[0].path)
        self.output.mkdir(parents=True, exist_ok=True)
        self._note()

    def note_directory(self, directory: Path) -> None:
        for folder in self.folders:
            folder.own.mkdir(parents=True, exist_ok=True)
            folder.working_dir.write_bytes(os.fsencode(os.path.normpath(directory)))
        self._note_times(self.folders[:1], None)

    def note_start(self) -> None:
        self.started_at = written.next_tick(Path(self.work, _NOTE))
        self._note()
        self._note_times(self.folders, None)

    def has_files(self) -> bool:
        """Whether the run has written any that are only on this pod's disk, or not where it wrote them."""
        in_its_folder = written.files_in(Path(self.work, run_folders.FILES), self.started_at or 0)
        return bool(self.started_at) and (any(written.files_in(self.folders[0].output)) or any(in_its_folder))

    def files_of_earlier_attempts(self) -> str:
        """Names a few of the files that earlier attempts wrote, and that the run's folder no longer has."""
        kept = self.folders[0].kept
        names = [path.relative_to(kept) for path, _ in islice(written.files_in(kept), 4)]
        return listed([*names[:3], "more"] if len(names) > 3 else names)

    def excerpt(self, limit: int) -> Excerpt | None:
        data = excerpts.take(self.log_folder, self.run, self.attempt, limit)
        return Excerpt(self.uid, self.attempt, data) if data else None

    def copy_log(self) -> None:
        for folder in self.folders[1:]:
            try:
                mirror.copy_log(self.log_folder, folder.log(self.attempt))
            except OSError as error:
                log.warning("Could not copy the log to %s: %s", self.runs_folder, error)

    def keep_files(self) -> None:
        if self.started_at:
            files, own = Path(self.work, run_folders.FILES), self.folders[0]
            written.keep(files, self.started_at, own.kept)
            names = (str(path.relative_to(files)) for path, _ in written.files_in(files, self.started_at))
            try:
                attempts.note(own, self.attempt, names)
            except OSError as error:
                log.warning("Could not list what %s wrote: %s", self.run, error)

    def finish(self) -> None:
        """Keeps the log and what the attempt wrote. Call it once its processes are gone."""
        self.copy_log()
        try:
            self.keep_files()
            if self.started_at:
                self._note_times(self.folders[:1], written.next_tick(Path(self.work, _NOTE)))
                self._keep_downloads_from_outside(self.started_at)
            with suppress(FileNotFoundError):
                Path(self.work, _NOTE).replace(Path(self.work, _FINISHED_NOTE))
        except OSError as error:
            log.warning("Could not keep all that %s wrote: %s", self.run, error)

    def copy_files(self) -> None:
        """Copies them to the volume, which can take minutes. Call it after `finish`."""
        own = self.folders[0]
        try:
            for folder in self.folders[1:] if own.written.exists() else ():
                has_files = own.kept.exists() or own.outside.exists()
                # The mark comes first, because an end time without it says that the copy is complete.
                if has_files:
                    folder.copying.touch()
                shutil.copyfile(own.written, folder.written)
                if has_files:
                    if (names := attempts.list_path(own, self.attempt)).exists():
                        shutil.copyfile(names, attempts.list_path(folder, self.attempt))
                    mirror.copy_files(Path(self.work), own, folder)
                    folder.copying.unlink()
        except OSError as error:
            log.warning("Could not copy all that %s wrote to %s: %s", self.run, self.runs_folder, error)

    def _keep_downloads_from_outside(self, since: int) -> None:
        files = RunFiles(Path(self.work), self.folders)
        for live in filter(None, map(files.live, filter(None, self.download))):
            if not (live.is_relative_to(Path(self.work, run_folders.FILES)) or files.is_output(real(live))):
                written.keep_a_copy(
                    files.in_place(live, since), files.copy_of(live, self.folders[0]), disk_allowance()
                )

    def _note_times(self, folders: Iterable[run_folders.RunFolder], until: int | None) -> None:
        for folder in folders:
            folder.written.write_bytes(wire.encode(Written(self.started_at or NEVER, until, self.download)))

    def _note(self) -> None:
        self.write(Path(self.work, _NOTE))
