"""Puts away what attempts leave on this pod's disk, and keeps the report true about what is held there."""

import asyncio
from collections import Counter
from collections.abc import Callable, Collection
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tpusystem.model.reports import Held
from tpusystem_agent.supervisor.disk import packing
from tpusystem_agent.supervisor.disk.holdings import Holdings
from tpusystem_agent.supervisor.disk.stored_attempt import StoredAttempt
from tpusystem_agent.supervisor.processes import tasks


class ResultStore:
    def __init__(self, work: Path, disk_thread: Executor) -> None:
        self.tell: Callable[..., None] = lambda **_: None
        """Changes fields of the report."""
        self._holdings = Holdings(work)
        self._told: dict[str, Held] = {}
        self._disk_thread = disk_thread
        # A volume can be slow, and the next attempt must not wait for it.
        self._volume_thread = ThreadPoolExecutor(max_workers=1)
        self._being_copied: Counter[Path] = Counter()
        self._unfinished: set[asyncio.Task[None]] = set()

    async def load(self) -> None:
        await self._on_disk(self._holdings.load)

    async def make_room(self, attempt: StoredAttempt, released: Collection[str]) -> str | None:
        """Returns a warning if others' outputs take much of the disk, and raises if they take too much."""
        in_use = set(+self._being_copied)

        def work() -> str | None:
            self._holdings.release(released)
            attempt.make_room(in_use)
            self._holdings.hold(attempt)
            return self._holdings.crowding(attempt.uid)

        warning: str | None = await self._on_disk(work)
        return warning

    async def put_away(self, attempt: StoredAttempt) -> None:
        """Once its processes are gone."""
        await self._on_disk(attempt.finish)
        await self._on_disk(self._holdings.count_at_its_end, attempt)
        if attempt.runs_folder:
            self._being_copied[attempt.folders[0].path] += 1
            self._start(self._copy_to_the_volume(attempt))

    async def pack(self, attempt: StoredAttempt, limit: int, has_a_secret: Callable[[bytes], bool]) -> None:
        if not attempt.runs_folder:
            self.tell(outputs=await self._on_disk(packing.pack, attempt, limit, has_a_secret))

    async def keep_later_files(self, attempt: StoredAttempt) -> None:
        await self._on_disk(attempt.keep_files)

    def count_again(self, ended: StoredAttempt | None) -> None:
        """After a visit, which may have fetched any run's outputs, or added to the last run's."""

        def work() -> None:
            self._holdings.count_what_was_fetched()
            if ended:
                self._holdings.count(ended)

        self._start(self._on_disk(work))

    async def wait_for_copies(self) -> None:
        while self._unfinished:
            await asyncio.wait(self._unfinished)

    async def _copy_to_the_volume(self, attempt: StoredAttempt) -> None:
        try:
            await asyncio.get_running_loop().run_in_executor(self._volume_thread, attempt.copy_files)
        finally:
            self._being_copied -= Counter([attempt.folders[0].path])
        await self._on_disk(self._holdings.count, attempt)

    def _start(self, work: Any) -> None:
        self._unfinished.add(task := tasks.start(work))
        task.add_done_callback(self._unfinished.discard)

    async def _on_disk(self, work: Callable[..., Any], *arguments: Any) -> Any:
        loop = asyncio.get_running_loop()

        def work_and_tell() -> Any:
            try:
                return work(*arguments)
            finally:
                # From the thread, so that it is told in order, and even if the caller has been cancelled.
                loop.call_soon_threadsafe(self._tell_held, self._holdings.report())

        return await loop.run_in_executor(self._disk_thread, work_and_tell)

    def _tell_held(self, held: dict[str, Held]) -> None:
        if held != self._told:
            self._told = held
            self.tell(held=held)
