"""Removes what killed processes leave outside the run's folder, and would harm the next run."""

import contextlib
import fcntl
import json
import os
from pathlib import Path

from tpusystem.model import environment
from tpusystem_agent.local_cache.removal import remove

SHARED_MEMORY = Path("/dev/shm")
LIBTPU_LOCK = Path("/tmp/libtpu_lockfile")


class Leftovers:
    def __init__(self, work: Path) -> None:
        # A file, because shared memory outlives a container that ran out of memory, and so must this list.
        self._before_the_run = work / "shared-memory.json"

    def begin_run(self) -> None:
        """What is in shared memory now was put there by somebody else, such as a postStart hook."""
        # A user's own mount may be shared with a sidecar or the host.
        if os.environ.get(environment.OWN_SHM) == "1":
            self._before_the_run.write_text(json.dumps([path.name for path in SHARED_MEMORY.iterdir()]))

    def remove(self) -> None:
        """Call it only while no epoch has a process."""
        _remove_unless_locked(LIBTPU_LOCK)
        try:
            kept = set(json.loads(self._before_the_run.read_bytes()))
        except (FileNotFoundError, ValueError):
            return
        for path in SHARED_MEMORY.iterdir():
            if path.name not in kept:
                remove(path)
        self._before_the_run.unlink()


def _remove_unless_locked(path: Path) -> None:
    """/tmp may be shared with a process that is not ours, and that does hold the chips."""
    with contextlib.suppress(OSError), path.open("r+b") as file:
        # Neither kind of lock sees the other.
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        path.unlink()
