"""Work that a button starts, and that outlasts its request: a download, a profile, or stacks."""

import secrets
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tpusystem.api.common import StackGroup
from tpusystem_cli.dashboard.state.refreshed import explained

_MOST_KEPT = 100


@dataclass
class Job:
    run_uid: str
    kind: str
    title: str
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    started_at: float = field(default_factory=time.time)
    progress: str = ""
    is_done: bool = False
    problem: str | None = None
    warnings: list[str] = field(default_factory=list)
    saved: Sequence[Path] = ()
    stacks: Sequence[StackGroup] = ()
    thread: threading.Thread | None = None


class Jobs:
    def __init__(self) -> None:
        self._jobs: list[Job] = []
        self._lock = threading.Lock()

    def start(self, job: Job, work: Callable[[Job], None]) -> None:
        """While a job of its title is at work, nothing starts."""

        def run() -> None:
            try:
                work(job)
            except Exception as error:
                job.problem = explained(error)
            job.is_done = True

        with self._lock:
            same = [one for one in self._jobs if (one.run_uid, one.title) == (job.run_uid, job.title)]
            if all(one.is_done for one in same):
                self._jobs = [*self._jobs, job][-_MOST_KEPT:]
                job.thread = threading.Thread(target=run, daemon=True)
                job.thread.start()

    def of(self, run_uid: str, *kinds: str) -> list[Job]:
        return [job for job in reversed(self._jobs) if job.run_uid == run_uid and job.kind in kinds]

    def find(self, id: str) -> Job | None:
        return next((job for job in self._jobs if job.id == id), None)

    def note_warning(self, text: str) -> None:
        """A job may start threads of its own, so a warning from an unknown thread goes to all at work."""
        working = [job for job in self._jobs if not job.is_done]
        for job in [job for job in working if job.thread is threading.current_thread()] or working:
            job.warnings.append(text)
