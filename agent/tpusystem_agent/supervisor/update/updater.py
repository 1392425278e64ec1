"""Carries out the operator's orders to update. If one fails, this agent goes on and says why."""

import asyncio
import logging
import os
import signal
import sys
import zipfile
from collections.abc import Awaitable, Callable
from contextlib import suppress

from tpusystem_agent.local_cache.chunks import Fetch
from tpusystem_agent.supervisor.operator_client.link import Link
from tpusystem_agent.supervisor.operator_client.worker import LocalWorker
from tpusystem_agent.supervisor.processes.children import Children
from tpusystem_agent.supervisor.update.installations import Installations, Trial

log = logging.getLogger(__name__)

FIRST_PAUSE_SECONDS = 5
# Each try restarts an idle system's runtimes.
_LONGEST_PAUSE_SECONDS = 3600
_PREPARING_SECONDS = 300
_IMPORT = "import sys; sys.path[0] = sys.argv[1]; from tpusystem_agent.main import main"


class _UpdateFailed(Exception):
    pass


class Updater:
    def __init__(
        self,
        worker: LocalWorker,
        installations: Installations,
        fetch: Fetch,
        children: Children,
        finish_writing: Callable[[], Awaitable[None]],
    ) -> None:
        """`finish_writing` returns once nothing is left that only this process could put on the disk."""
        self._worker = worker
        self._installations = installations
        self._fetch = fetch
        self._children = children
        self._finish_writing = finish_writing
        # The first report must say so, or the operator would order the same update again at once.
        self._failed_trials = 0
        if trial := installations.failed_trial():
            self._failed_trials = trial.number
            failure = "the new agent exited before it had reached the operator"
            worker.update_report(updating_to=trial.digest, update_failure=failure)

    async def serve(self, link: Link) -> None:
        """Never returns."""
        worker, pause = self._worker, FIRST_PAUSE_SECONDS
        await link.flush(worker)
        try:
            self._installations.keep_the_running_one()
        except OSError as error:
            log.warning("Could not keep this agent for the container's next start: %s", error)
        if worker.report.update_failure:
            # One exit may be an accident. But each costs a restart, so the pauses grow quickly.
            seconds = FIRST_PAUSE_SECONDS * 10 ** (self._failed_trials - 1)
            await self._pause_before_the_next_try(min(seconds, _LONGEST_PAUSE_SECONDS))
        while True:
            await worker.update_is_ordered.wait()
            worker.update_is_ordered.clear()
            failure = await self._try_update(worker.report.updating_to)
            if failure and not worker.update_is_ordered.is_set():
                log.warning("Could not update the agent, because %s.", failure)
                worker.update_report(update_failure=failure)
                await self._pause_before_the_next_try(pause)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            else:
                await self._pause_before_the_next_try(0)

    async def _pause_before_the_next_try(self, seconds: float) -> None:
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._worker.update_is_ordered.wait(), seconds)
        if not self._worker.update_is_ordered.is_set():
            # The operator then orders the update again, once no run is in the way.
            self._worker.update_report(updating_to="", update_failure=None)

    async def _try_update(self, digest: str) -> str | None:
        """Returns only if this agent goes on: with the cause, or with None if the order was overtaken."""
        if (epoch := self._worker.epoch_before_update) != self._worker.report.epoch:
            return None
        try:
            await asyncio.wait_for(self._prepare(digest), _PREPARING_SECONDS)
            await asyncio.wait_for(self._finish_writing(), _PREPARING_SECONDS)
            report = self._worker.report
            if (report.epoch, report.updating_to) == (epoch, digest) and not report.terminating:
                log.info("Updating the agent to %s.", digest[:12])
                self._installations.begin_trial(Trial(digest, self._failed_trials + 1))
                self._children.kill_lasting()
                self._installations.switch_to(digest)
            failure = None
        except asyncio.TimeoutError:
            failure = f"it was not ready after {_PREPARING_SECONDS} s"
        except (OSError, zipfile.BadZipFile, _UpdateFailed) as error:
            failure = str(error)
        self._installations.discard(digest)
        return failure

    async def _prepare(self, digest: str) -> None:
        try:
            zipped = await self._fetch(digest)
        except LookupError:
            raise _UpdateFailed("the download was missing or damaged") from None
        self._installations.install(digest, zipped)
        # The image's Python may be one that the new agent does not support.
        command = [sys.executable, "-c", _IMPORT, os.fspath(self._installations.library_of(digest))]
        with self._installations.library_of(digest).with_name("errors").open("w+b") as output:
            exited = self._children.exit_of(pid := self._children.spawn(command, stderr=output))
            try:
                status = await asyncio.shield(exited)
            finally:
                if not exited.done():
                    os.kill(pid, signal.SIGKILL)
            output.seek(0)
            last_line = output.read().decode(errors="replace").strip().rpartition("\n")[2]
        if status:
            raise _UpdateFailed(f"the new agent does not start: {last_line or f'status {status}'}")
