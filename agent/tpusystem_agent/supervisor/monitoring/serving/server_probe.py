"""Reports whether JAX process 0 is ready for requests, and keeps its wait for them from counting as a hang.

The other hosts may wait for process 0 in a collective. No hang is diagnosed while one worker is not still,
so it is enough that this one's timers run only while there is a request to answer.
"""

import asyncio
import time

from tpusystem.model import environment
from tpusystem.model.records import Outcome
from tpusystem.model.reports import NoticeReason
from tpusystem_agent.ipc.process_table import Process
from tpusystem_agent.supervisor.monitoring.probe import Probe, WatchedAttempt, WatchedEpoch
from tpusystem_agent.supervisor.monitoring.record_reader import RecordReader
from tpusystem_agent.supervisor.monitoring.serving import readiness
from tpusystem_agent.supervisor.monitoring.serving.connections import (
    connections_to,
    listens_on_localhost,
)
from tpusystem_agent.supervisor.monitoring.serving.readiness import Answer
from tpusystem_agent.supervisor.processes import tasks

_SECONDS_UNTIL_READY = 0.5
_SECONDS_ONCE_READY = 5
# An HTTP/2 client acknowledges an answer with frames of its own. A readiness path shows that it is HTTP/1.
_ACKNOWLEDGEMENT_SECONDS = 0.25


class ServerProbe(Probe):
    def __init__(self, epoch: WatchedEpoch, attempt: WatchedAttempt, reader: RecordReader) -> None:
        super().__init__(epoch, attempt, reader)
        assert attempt.program.serve
        self._serve = attempt.program.serve
        self._address = attempt.program.leader_address
        self._asking: asyncio.Task[None] | None = None

    async def poll(self, living: list[Process]) -> None:
        if self.epoch.lifecycle.has_started and not self._asking:
            self._asking = tasks.start(self._ask_periodically())
        if not self.reporter.attempt.ready:
            return
        record = self.reporter.record
        waits_for_peers = record.last_launch is Outcome.PENDING or bool(
            record.wait and record.wait.blocks_launches
        )
        oldest = await self._oldest_request()
        if not waits_for_peers:
            self.reset_hang_timer(seconds_ago=oldest or 0)
        # Each change is a report, and most requests are over before anybody could ask about them.
        is_held_up = max(oldest or 0, record.quiet_seconds) > _SECONDS_ONCE_READY
        self.reporter.update_attempt(idle=not is_held_up and self.reporter.attempt.ready)

    def finish(self) -> None:
        if self._asking:
            self._asking.cancel()

    async def _ask_periodically(self) -> None:
        while not self.epoch.lifecycle.is_ending:
            asked_at, answer = time.monotonic(), await readiness.ask(self._address, self._serve)
            if answer is Answer.READY:
                self.reader.note_started(asked_at)
                self.reporter.update_attempt(ready=True, has_served=True)
            else:
                self.reporter.update_attempt(ready=False, idle=False)
                await self._explain(answer)
            await asyncio.sleep(_SECONDS_ONCE_READY if answer is Answer.READY else _SECONDS_UNTIL_READY)

    async def _explain(self, answer: Answer) -> None:
        port, path = self._serve.port, self._serve.readiness_path
        if answer is Answer.NO_SUCH_PATH:
            message = f"answers its readiness path, {path}, with 404, so its Service does not lead to it"
            self.epoch.events.add_notice(NoticeReason.NOT_REACHABLE, message)
        elif answer is Answer.NOT_LISTENING and await asyncio.to_thread(listens_on_localhost, port):
            message = (
                f"listens on port {port} of localhost alone, where its Service cannot reach it. Listen on "
                f"${environment.LEADER_ADDRESS}, or on 0.0.0.0"
            )
            self.epoch.events.add_notice(NoticeReason.NOT_REACHABLE, message)

    async def _oldest_request(self) -> float | None:
        """For how many seconds a client has been waiting, or None if none is."""
        grace = 0 if self._serve.readiness_path else _ACKNOWLEDGEMENT_SECONDS
        try:
            connections = await asyncio.to_thread(connections_to, self._address, self._serve.port)
        except OSError as error:
            message = (
                f"cannot tell which requests are open, as its kernel does not say ({error}). A request that "
                "hangs is noticed only if it waits for JAX"
            )
            self.epoch.events.add_notice(NoticeReason.REQUESTS_NOT_SEEN, message)
            return None
        waits = (one.unanswered_for(grace) for one in connections)
        return max((wait for wait in waits if wait is not None), default=None)
