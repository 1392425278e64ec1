"""A run's changes of status and its workers' output, merged into one stream.

The watch and each log block on a connection of their own, so each has a thread. They meet in a short
queue: a slow reader slows them down, and memory stays bounded.
"""

import queue
import threading
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from tpusystem.api.run import RunPhase, TPURun
from tpusystem.api.system import TPUSystem
from tpusystem.client.errors import ClusterError, NotFound
from tpusystem.client.hangup import Hangup
from tpusystem.client.kinds import RUNS, SYSTEMS
from tpusystem.client.pod_log import OutputLine, PodLog, Sieve
from tpusystem.client.server import Resource, Server
from tpusystem.client.watch import watch
from tpusystem.client.workers import Selection

_BACKLOG = 64
_ELSEWHERE = "The cluster's logging may have the output."
_SECONDS_TO_BEGIN = 10


@dataclass(frozen=True)
class Gap:
    """Output that could not be read."""

    message: str


Event = TPURun | list[OutputLine] | Gap
"""A finished `TPURun` comes after all output."""

_Message = Event | PodLog | Exception
"""A `PodLog` says that it has been read to its end."""


def _has_begun_its_log(run: TPURun) -> bool:
    started = run.status.start_time
    return run.status.finished or (started is not None and time.time() > started + _SECONDS_TO_BEGIN)


class Following:
    def __init__(self, server: Server, resource: Resource, workers: Selection | None) -> None:
        self._server = server
        self._resource = resource
        self._workers = workers
        self._inbox: queue.Queue[_Message] = queue.Queue(_BACKLOG)
        self._closed = Hangup()
        self._logs: set[PodLog] = set()
        self._attempt = 0
        self._ended_attempts = 0
        self._has_exited = False

    def events(self, follow: bool) -> Generator[Event, None, None]:
        """Without `follow`, only the present status and the output so far."""
        try:
            self._spawn(lambda: self._statuses(follow))
            yield from self._merge(follow)
        finally:
            self._closed.now()
            for log in self._logs:
                log.abandon()

    def _merge(self, follow: bool) -> Generator[Event, None, None]:
        last: TPURun | Exception | None = None
        while last is None or self._logs:
            message = self._inbox.get()
            if isinstance(message, PodLog):
                self._logs.remove(message)
            elif isinstance(message, Exception):
                last = message
                self._end_attempt()
            elif isinstance(message, TPURun):
                if message.status.finished or not follow:
                    last = message
                else:
                    yield message
                yield from self._track(message, live=follow and message.status.phase is RunPhase.RUNNING)
            else:
                yield message
        if isinstance(last, Exception):
            raise last
        yield last

    def _statuses(self, follow: bool) -> Iterable[_Message]:
        for resource in watch(self._server, RUNS, self._resource, hangup=self._closed):
            run = TPURun.model_validate(resource)
            yield run
            if run.status.finished or not follow:
                return

    def _track(self, run: TPURun, live: bool) -> Iterable[Gap]:
        attempts = range(self._attempt + 1, run.status.attempt + 1)
        self._ended_attempts = run.status.attempt - (run.status.phase is RunPhase.RUNNING)
        self._has_exited = run.status.finished and run.status.exit_code is not None
        if attempts or not live:
            self._end_attempt()
        if not attempts or not run.status.output_pod:
            return
        self._attempt = run.status.attempt
        pods = {run.status.output_pod: None} if self._workers is None else self._pods(run, self._workers)
        if not pods:
            yield Gap(f"The workers of {run.spec.system} are gone, and their logs with them.")
        for pod, worker in pods.items():
            log = PodLog(self._server, run.metadata.namespace, Sieve(run, attempts, pod, worker))
            if not live:
                log.attempt_is_over()
            self._logs.add(log)
            self._spawn(partial(self._output, log, not live and _has_begun_its_log(run)))

    def _pods(self, run: TPURun, workers: Selection) -> dict[str, str]:
        system = self._server.find(SYSTEMS.path(run.metadata.namespace, run.spec.system))
        return workers.pods(TPUSystem.model_validate(system).status) if system else {}

    def _end_attempt(self) -> None:
        for log in self._logs:
            log.attempt_is_over()

    def _output(self, log: PodLog, afterwards: bool) -> Iterable[_Message]:
        try:
            for lines in log.read():
                yield from filter(None, [lines])
                while log.sieve.gaps:
                    yield Gap(
                        f"{log.sieve.gaps.pop(0)}: the node rotated the log of pod {log.pod}. {_ELSEWHERE}"
                    )
            if (afterwards or self._has_exited) and not log.sieve.found:
                yield Gap(f"The log of pod {log.pod} no longer holds this run. The cluster's logging may.")
            elif log.sieve.found and not log.sieve.ended and log.sieve.last_attempt <= self._ended_attempts:
                yield Gap(
                    f"The end of the output may be missing: the container of pod {log.pod} was ended, or the "
                    f"node rotated its log. {_ELSEWHERE}"
                )
        except NotFound:
            yield Gap(f"Pod {log.pod} is gone, and its log with it. {_ELSEWHERE}")
        except ClusterError as error:
            yield Gap(f"The log of pod {log.pod} cannot be read. {error}")
        except Exception as error:
            yield error
        yield log

    def _spawn(self, source: Callable[[], Iterable[_Message]]) -> None:
        def pump() -> None:
            try:
                for message in source():
                    self._post(message)
            except Exception as error:
                self._post(error)

        threading.Thread(target=pump, daemon=True).start()

    def _post(self, message: _Message) -> None:
        while not self._closed.happened.is_set():
            with suppress(queue.Full):
                self._inbox.put(message, timeout=1)
                return
