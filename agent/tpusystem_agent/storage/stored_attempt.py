"""One attempt's place on the disk. It is noted in a file, for a restarted container to finish."""

import json
import logging
import os
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from tpusystem.model import run_folders, wire
from tpusystem.model.errors import listed
from tpusystem.model.reports import Excerpt
from tpusystem_agent.storage import excerpts, mirror, pruning, written
from tpusystem_agent.storage.allowance import disk_allowance

log = logging.getLogger(__name__)

_NOTE = "attempt.json"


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

    @classmethod
    def left_behind(cls, work: Path) -> "StoredAttempt | None":
        with suppress(OSError, TypeError, ValueError):
            return wire.decode(cls, json.loads((work / _NOTE).read_bytes()))
        return None

    @property
    def folders(self) -> list[run_folders.RunFolder]:
        return run_folders.run_folders(Path(self.work), self.runs_folder, self.run, self.uid, self.worker)

    @property
    def log_folder(self) -> Path:
        return self.folders[0].log(self.attempt)

    @property
    def output(self) -> Path:
        return self.folders[-1].output

    def make_room(self) -> None:
        # First, because the disk may be full.
        pruning.prune(self.folders[0], self.attempt, disk_allowance())
        self.folders[0].own.mkdir(parents=True, exist_ok=True)
        os.utime(self.folders[0].path)
        self.output.mkdir(parents=True, exist_ok=True)
        self._note()

    def note_directory(self, directory: Path) -> None:
        for folder in self.folders:
            folder.own.mkdir(parents=True, exist_ok=True)
            folder.working_dir.write_bytes(os.fsencode(os.path.normpath(directory)))

    def note_start(self) -> None:
        self.started_at = written.next_tick(Path(self.work, _NOTE))
        self._note()

    def has_files(self) -> bool:
        """Whether the run has written any that are only on this pod's disk, or not where it wrote them."""
        in_its_folder = written.files_in(Path(self.work, run_folders.FILES), self.started_at or 0)
        return bool(self.started_at) and (any(written.files_in(self.folders[0].output)) or any(in_its_folder))

    def files_of_earlier_attempts(self) -> str:
        """A few names. The run's folder no longer has them."""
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
            written.keep(Path(self.work, run_folders.FILES), self.started_at, self.folders[0].kept)

    def finish(self) -> None:
        """Once its processes are gone."""
        self.copy_log()
        try:
            self.keep_files()
            for folder in self.folders[1:]:
                mirror.copy_files(self.folders[0], folder)
            Path(self.work, _NOTE).unlink(missing_ok=True)
        except OSError as error:
            log.warning("Could not keep all that %s wrote: %s", self.run, error)

    def _note(self) -> None:
        Path(self.work, _NOTE).write_bytes(wire.encode(self))
