"""Reports a pod whose disk fills up, and its largest folders, before the kubelet evicts it."""

import asyncio
import contextlib
import json
import os
import time

from tpusystem.model.findings import FindingReason
from tpusystem_agent.ipc.devices import is_simulated
from tpusystem_agent.ipc.process_table import Process
from tpusystem_agent.local_cache.allowance import disk_limit
from tpusystem_agent.supervisor.monitoring.findings import disk_use
from tpusystem_agent.supervisor.monitoring.findings.trend import Trend
from tpusystem_agent.supervisor.monitoring.probe import Probe, WatchedAttempt, WatchedEpoch
from tpusystem_agent.supervisor.monitoring.record_reader import RecordReader

_MOST_RUNS = 100
_NOTABLE_CHANGE = 0.002
_SHARE_OF_THE_TIME = 0.01
# A trend needs readings close together, and is looked for only on a disk that is well filled.
_SHARE_WHEN_FILLED = 0.1
_LONGEST_SECONDS = 10
_LAST_SECONDS = 0.3
_FULLNESS_FOR_FOLDERS = 0.5
# By default, the kubelet evicts pods when less than this share of the node's disk is free.
_KEPT_FREE = 0.1
# Files get their times from a clock that lags by up to a tick.
_TICK_SECONDS = 0.01


class DiskProbe(Probe):
    def __init__(self, epoch: WatchedEpoch, attempt: WatchedAttempt, reader: RecordReader) -> None:
        super().__init__(epoch, attempt, reader)
        is_ignored = FindingReason.DISK_FILLING.value in attempt.program.ignored_findings
        self._limit = 0 if is_ignored else disk_limit() or 0
        self._starts = self._note_start() if disk_limit() else []
        self._trend = Trend()
        self._use: disk_use.DiskUse | None = None
        self._free_when_measured: int | None = None
        self._not_before = 0.0
        self._measuring: asyncio.Future[None] | None = None

    async def poll(self, living: list[Process]) -> None:
        if not self._limit:
            return
        is_free = self._measuring is None or self._measuring.done()
        if is_free and time.monotonic() >= self._not_before and self._has_changed():
            self._measuring = asyncio.ensure_future(asyncio.to_thread(self._measure, _LONGEST_SECONDS))
            # A slow walk goes on beside the other probes, and a later poll reports it.
            await asyncio.wait([self._measuring], timeout=_LAST_SECONDS)
        self._report()

    def finish(self) -> None:
        """An eviction follows within seconds of one large download."""
        if self._limit and not self.reporter.attempt.succeeded and self._has_changed():
            self._measure(_LAST_SECONDS)
            self._report()

    def _has_changed(self) -> bool:
        """Asking the file system is far cheaper than a walk."""
        before = self._free_when_measured
        return before is None or abs(self._free_bytes()[0] - before) > _NOTABLE_CHANGE * self._limit

    def _measure(self, seconds: float) -> None:
        began, self._free_when_measured = time.monotonic(), self._free_bytes()[0]
        self._use = disk_use.measure(self.epoch.paths.work, self._starts, seconds) or self._use
        is_filled = self._use is not None and self._use.size >= _FULLNESS_FOR_FOLDERS * self._limit
        share = _SHARE_WHEN_FILLED if is_filled else _SHARE_OF_THE_TIME
        self._not_before = began + (time.monotonic() - began) / share

    def _report(self) -> None:
        if not (use := self._use):
            return
        # A simulated host shares its disk with the others, and no kubelet watches that.
        room = 0 if is_simulated() else self._free_bytes()[1]
        limit = min(self._limit, use.size + room) if room > 0 else self._limit
        folders = use.largest if use.size >= _FULLNESS_FOR_FOLDERS * limit else ()
        growth = self._trend.add(time.monotonic(), use.size, limit)
        self.reporter.update_observations(disk=growth, folders=folders)

    def _free_bytes(self) -> tuple[int, int]:
        """On the node's disk: all, and what the kubelet lets pods take of that."""
        disk = os.statvfs(self.epoch.paths.work)
        return disk.f_bavail * disk.f_frsize, int(
            (disk.f_bavail - _KEPT_FREE * disk.f_blocks) * disk.f_frsize
        )

    def _note_start(self) -> list[tuple[float, str]]:
        """The first run stays in the list, as what is older than that came with the image."""
        file, starts = self.epoch.paths.run_starts, []
        with contextlib.suppress(OSError, ValueError, TypeError):
            starts = [(float(started), str(name)) for started, name in json.loads(file.read_bytes())]
        starts.append((time.time() - _TICK_SECONDS, self.attempt.program.name))
        if len(starts) > _MOST_RUNS:
            starts[:2] = [(starts[0][0], "one that has long ended")]
        with contextlib.suppress(OSError):
            file.write_text(json.dumps(starts))
        return starts
