"""The agent's folders on the pod's disk: a run's files, and the caches that outlive an epoch."""

import asyncio
import json
import os
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from tpusystem.model import archive, run_folders
from tpusystem.model.commands import relative_path
from tpusystem.model.orders import Program
from tpusystem_agent.local_cache.allowance import disk_allowance
from tpusystem_agent.local_cache.chunks import Chunks
from tpusystem_agent.local_cache.removal import remove
from tpusystem_agent.local_cache.trees import Trees
from tpusystem_agent.supervisor.disk.leftovers import Leftovers
from tpusystem_agent.supervisor.disk.result_store import ResultStore
from tpusystem_agent.supervisor.disk.stored_attempt import StoredAttempt
from tpusystem_agent.supervisor.monitoring import record_reader
from tpusystem_agent.supervisor.monitoring.session_timer import SessionTimer
from tpusystem_agent.supervisor.stdio.console import Console
from tpusystem_agent.supervisor.stdio.output import OutputCopier

_SHARE_FOR_PIECES = 16
_SHARE_FOR_TREES = 8
_SHARED_CHECKS = "tpusystem-checks"

T = TypeVar("T")


@dataclass
class LatestAttempt:
    """What a visitor to the pod is told."""

    stored: StoredAttempt
    console: Console | None = None
    session: SessionTimer | None = None
    output: OutputCopier | None = None
    is_running: bool = True
    crowding: str | None = None
    """Says which runs' outputs take much of the disk."""
    variables: dict[str, str] = field(default_factory=dict)


class Workspace:
    def __init__(self, root: Path, fetch: Callable[[str], Awaitable[bytes]]) -> None:
        self._root = root
        self._caches = root / "cache"
        self._pieces = Chunks(self._caches / "pieces", fetch, disk_allowance() // _SHARE_FOR_PIECES)
        self.compilation_cache = self._caches / "jax"
        self.environments = self._caches / "environments"
        self.stacks = root / run_folders.EPOCH
        self.reported = self.stacks / "reported"
        self.files = root / run_folders.FILES
        self._trees = Trees(self.files, self._caches / "trees", disk_allowance() // _SHARE_FOR_TREES)
        self.socket = root / run_folders.SOCKET
        self.latest: LatestAttempt | None = None
        self._leftovers = Leftovers(root)
        self._had_a_runtime = False
        # Only one: a thread cannot be cancelled, and a stopped run's files must not land among the next's.
        self._thread = ThreadPoolExecutor(max_workers=1)
        self.results = ResultStore(root, self._thread)

    def write_json(self, name: str, document: dict[str, Any]) -> Path:
        path = self._root / f"{name}.json"
        path.write_text(json.dumps(document))
        return path

    def begin_epoch(self) -> None:
        self._discard(self.stacks)
        self.stacks.mkdir(parents=True)
        record_reader.prepare(self.stacks)

    async def remove_leftovers(self) -> None:
        # Not in the files' thread: an epoch's end must not wait for a stopped start's work there.
        await asyncio.to_thread(self._leftovers.remove)

    def saved_code(self, shared_cache: str | None) -> dict[str, Any]:
        """Where a new runtime finds the checks' code and leaves it: the arguments of `SavedCode`."""
        # A bucket's URL would be slower to ask than the compiler.
        is_folder = shared_cache is not None and shared_cache.startswith("/")
        # Were the shared code to crash a runtime, the next one compiles and replaces it.
        read_shared, self._had_a_runtime = not self._had_a_runtime, True
        return {
            "on_pod": str(self._caches / "checks"),
            "shared": f"{shared_cache}/{_SHARED_CHECKS}" if is_folder else None,
            "read_shared": read_shared,
        }

    def clear_caches(self) -> None:
        remove(self._caches)

    def begin_attempt(self, program: Program, worker: str) -> LatestAttempt:
        where = worker, program.runs_folder
        stored = StoredAttempt(
            str(self._root), program.name, program.uid, program.attempt, *where, download=program.download
        )
        self.latest = LatestAttempt(stored)
        return self.latest

    async def keep_later_files(self) -> None:
        """What people have written in the last run's folder since it ended."""
        if ended := self._ended_attempt():
            await self.results.keep_later_files(ended)

    def note_visit(self) -> None:
        self.results.count_again(self._ended_attempt())

    def _ended_attempt(self) -> StoredAttempt | None:
        return self.latest.stored if self.latest and not self.latest.is_running else None

    async def lay_out(self, program: Program, waiting_for: Callable[[str], None]) -> list[Path]:
        """Replaces the last run's files with this one's, and returns the folders to import its code from."""
        self._leftovers.begin_run()
        waiting_for("the last run's files to be put away")
        # First, because the last run may have filled the disk.
        await self.in_thread(self._trees.tidy)
        if self.latest:
            self.latest.crowding = await self.results.make_room(self.latest.stored, program.released_outputs)
        digests, inline = [], {str(relative_path(name)): text for name, text in program.files.items()}
        waiting_for("its code")
        if program.archive:
            await self._pieces.obtain([program.archive])
            digests = archive.listed_in(self._pieces.read(program.archive))
        missing = await self.in_thread(self._clear_for, digests, set(inline))
        # A session may be sent files later.
        if not (program.archive or program.files or program.session):
            return []
        if missing:
            waiting_for(f"its code ({len(missing)} piece{'' if len(missing) == 1 else 's'})")
            await self.in_thread(self._pieces.prune, digests)
            await self._pieces.obtain(missing)
        await self.in_thread(self._write_files, missing, inline)
        return [folder for folder in (self.files, self.files / "src") if folder.is_dir()]

    def in_thread(self, work: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
        return asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)

    def _discard(self, folder: Path) -> None:
        remove(folder)
        if os.path.lexists(folder):
            # What cannot be removed, such as another user's files, can still be moved out of the way.
            folder.rename(self._root / f"discarded-{os.urandom(8).hex()}")

    def _clear_for(self, digests: list[str], inline: set[str]) -> list[str]:
        """Returns the pieces that have to be unpacked."""
        missing = self._trees.take(digests, inline)
        if missing is None:
            self._discard(self.files)
        return digests if missing is None else missing

    def _write_files(self, missing: list[str], inline: dict[str, str]) -> None:
        self._trees.unpack(missing, self._pieces.read, inline.keys())
        for name, text in inline.items():
            path = self.files / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
            if text.startswith("#!"):
                path.chmod(0o755)
