"""Counts the outputs that are only on this pod's disk. Nothing prunes them until an order releases them."""

import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from tpusystem.model import run_folders
from tpusystem.model.errors import listed
from tpusystem.model.reports import MOST_HELD_RUNS, Held
from tpusystem.model.sizes import byte_size
from tpusystem.remote import receipts
from tpusystem_agent.local_cache.allowance import disk_allowance, disk_limit
from tpusystem_agent.supervisor.disk.stored_attempt import StoredAttempt

_ADVICE = (
    "Fetch them with `kubectl tpu cp RUN: FOLDER` (`RUN:PATH` for a path that --download named), "
    "or delete those runs"
)


class Holdings:
    """Only the disk thread uses it."""

    def __init__(self, work: Path) -> None:
        self._work = work
        self._attempts: dict[str, StoredAttempt] = {}
        self._held: dict[str, Held] = {}
        self._running: str | None = None

    def report(self) -> dict[str, Held]:
        return dict(self._held)

    def load(self) -> None:
        """Counts what an earlier start of the container held."""
        for note in (self._work / run_folders.RUNS).glob(f"*/{run_folders.HELD}"):
            self.count_folder(note.parent)

    def hold(self, attempt: StoredAttempt) -> None:
        """Call it before the attempt can write anything."""
        self._running = key = run_folders.short_uid(attempt.uid)
        if attempt.download or not attempt.runs_folder:
            attempt.write(attempt.folders[0].held)
            self._attempts[key], self._held[key] = attempt, self._held.get(key, Held())

    def release(self, keys: Collection[str]) -> None:
        for key in self._attempts.keys() & keys:
            self._attempts.pop(key).folders[0].held.unlink(missing_ok=True)
            del self._held[key]

    def count_at_its_end(self, attempt: StoredAttempt) -> None:
        self._running = None
        self.count(attempt)

    def count(self, attempt: StoredAttempt) -> None:
        folder, key = attempt.folders[0], run_folders.short_uid(attempt.uid)
        if key == self._running or not folder.held.exists():
            return
        self._attempts[key] = attempt
        try:
            files = receipts.held_files(self._work, folder).items()
        except PermissionError:
            # The run has locked a folder, so there is something, and nobody can say how much.
            self._held[key] = Held(1, 1)
            return
        self._held[key] = Held(receipts.size_of(files), receipts.size_of(receipts.unfetched(folder, files)))
        if not files:
            self.release([key])

    def count_what_was_fetched(self) -> None:
        with suppress(FileNotFoundError):
            for news in list((self._work / run_folders.FETCHED_FROM).iterdir()):
                news.unlink()
                self.count_folder(self._work / run_folders.RUNS / news.name)

    def count_folder(self, folder: Path) -> None:
        if attempt := StoredAttempt.read(folder / run_folders.HELD):
            self.count(attempt)

    def crowding(self, uid: str) -> str | None:
        """Says whose outputs take more of the disk than they leave. Raises if they leave too little."""
        others = {key: held.size for key, held in self._held.items() if key != run_folders.short_uid(uid)}
        size = sum(others.values())
        if not size:
            return None
        # Past its limit the kubelet would evict the pod, with all that it holds.
        room = max(min(shutil.disk_usage(self._work).free, (disk_limit() or 1 << 62) - size), 0)
        names = listed(
            self._attempts[key].run for key in sorted(others, key=others.__getitem__, reverse=True)
        )
        holds = f"holds {byte_size(size)} of outputs from {names}"
        if len(others) >= MOST_HELD_RUNS:
            raise LookupError(f"its disk {holds}, and {MOST_HELD_RUNS:,} runs are the limit. {_ADVICE}")
        if room < min(size, disk_allowance()):
            raise LookupError(f"its disk {holds}, which leaves only {byte_size(room)}. {_ADVICE}")
        return f"{holds}, which leaves {byte_size(room)} of its disk. {_ADVICE}" if room < size else None
