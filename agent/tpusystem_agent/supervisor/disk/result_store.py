"""Puts away what attempts leave on this pod's disk, and keeps the report true about what is held there."""

import asyncio
from collections import Counter
from collections.abc import Callable, Collection, Coroutine
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from tpusystem.model.orders import EarlierOutputs
from tpusystem.model.reports import Held, PackedOutputs
from tpusystem_agent.supervisor.disk import earlier_outputs
from tpusystem_agent.supervisor.disk.disk_thread import DiskThread
from tpusystem_agent.supervisor.disk.holdings import Holdings
from tpusystem_agent.supervisor.disk.stored_attempt import StoredAttempt
from tpusystem_agent.supervisor.processes import tasks

T = TypeVar("T")


class ResultStore:
    def __init__(self, work: Path, disk: DiskThread, update_report: Callable[..., None]) -> None:
        self._holdings = Holdings(work)
        self._disk = disk
        self._update_report = update_report
        self._reported: dict[str, Held] = {}
        # A volume can be slow, and the next attempt must not wait for it.
        self._volume_thread = ThreadPoolExecutor(max_workers=1)
        self._being_copied: Counter[Path] = Counter()
        self._unfinished: set[asyncio.Task[None]] = set()

    async def load(self) -> None:
        await self._on_disk(self._holdings.load)

    async def take_over(self, earlier: EarlierOutputs, attempt: StoredAttempt, rank: int) -> str | None:
        """Call it before `make_room`. Returns what this worker lacks of the run that is resumed."""

        def work() -> str | None:
            loss = earlier_outputs.take_over(earlier, attempt, rank)
            self._holdings.count_folder(earlier_outputs.folders_of(earlier, attempt)[0].path)
            return loss

        return await self._on_disk(work)

    async def make_room(self, attempt: StoredAttempt, released: Collection[str]) -> str | None:
        """Returns a warning if others' outputs take much of the disk, and raises if they take too much."""
        in_use = set(+self._being_copied)

        def work() -> str | None:
            self._holdings.release(released)
            attempt.make_room(in_use)
            self._holdings.hold(attempt)
            return self._holdings.crowding(attempt.uid)

        return await self._on_disk(work)

    async def put_away(
        self, attempt: StoredAttempt, pack: Callable[[StoredAttempt], PackedOutputs | None] | None = None
    ) -> None:
        """Call it once the attempt's processes are gone. `pack` gives outputs that can go in the report."""

        def work() -> PackedOutputs | None:
            attempt.finish()
            self._holdings.count_at_its_end(attempt)
            return pack(attempt) if pack and not attempt.runs_folder else None

        if outputs := await self._on_disk(work):
            self._update_report(outputs=outputs)
        if attempt.runs_folder:
            self._being_copied[attempt.folders[0].path] += 1
            self._start(self._copy_to_the_volume(attempt))

    async def keep_later_files(self, attempt: StoredAttempt) -> None:
        """Keeps what people have written in the last run's folder since it ended."""
        await self._on_disk(attempt.keep_files)

    def count_again(self, ended: StoredAttempt | None) -> None:
        """Call it after a visit, which may have fetched any run's outputs or added to the last run's."""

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

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        self._unfinished.add(task := tasks.start(work))
        task.add_done_callback(self._unfinished.discard)

    async def _on_disk(self, work: Callable[..., T], *arguments: Any) -> T:
        loop = asyncio.get_running_loop()

        def work_and_report() -> T:
            try:
                return work(*arguments)
            finally:
                # The thread sends this, so that reports keep their order and survive a cancelled caller.
                loop.call_soon_threadsafe(self._report_held, self._holdings.report())

        return await self._disk.run(work_and_report)

    def _report_held(self, held: dict[str, Held]) -> None:
        if held != self._reported:
            self._reported = held
            self._update_report(held=held)
