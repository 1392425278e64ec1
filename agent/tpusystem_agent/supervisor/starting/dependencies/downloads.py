"""Lets one host download a project's wheels for all, and for later pods, if the system has storage."""

import asyncio
import logging
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from tpusystem_agent.supervisor.disk.disk_thread import DiskThread
from tpusystem_agent.supervisor.starting.dependencies.uv import shared_wheels

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.25


@dataclass(frozen=True)
class SharedDownloads:
    shelf: Path
    signal: Path | None
    """The leader makes this file once the others may go on. None if nobody waits, or is waited for."""
    is_leader: bool
    disk: DiskThread

    async def restore(self, cache: Path, wanted: Collection[tuple[str, str]]) -> None:
        """If the leader fails, the attempt ends, and so does this wait."""
        while self.signal and not self.is_leader and not await asyncio.to_thread(self.signal.exists):
            await asyncio.sleep(_POLL_SECONDS)
        await self.disk.run(shared_wheels.restore, self.shelf, cache, wanted)

    async def publish(self, cache: Path) -> None:
        try:
            if self.is_leader:
                await self.disk.run(shared_wheels.publish, self.shelf, cache)
        except OSError as error:
            log.warning("Could not keep the wheels in %s: %s", self.shelf, error)

    async def release_the_others(self) -> None:
        if self.signal and self.is_leader:
            await asyncio.to_thread(self.signal.touch)
