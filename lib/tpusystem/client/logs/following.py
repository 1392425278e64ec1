"""A run's changes of status and its workers' output, merged into one stream.

The watch and each log block on a connection of their own, so each has a thread. They meet in a short
queue: a slow reader slows them down, and memory stays bounded.
"""

import queue
import threading
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, suppress
from functools import partial
from itertools import groupby

from tpusystem.api.run import RunPhase, TPURun
from tpusystem.client.errors import ClusterError
from tpusystem.client.kube.hangup import Hangup
from tpusystem.client.kube.kinds import RUNS
from tpusystem.client.kube.server import Resource, Server
from tpusystem.client.kube.watch import watch
from tpusystem.client.logs.log_lines import Gap, OutputLine
from tpusystem.client.logs.stored_log import Bookmarks
from tpusystem.client.logs.worker_log import WorkerLog
from tpusystem.client.pod_exec.target import Target
from tpusystem.client.systems.workers import Selection

_BACKLOG = 64
_SECONDS_TO_BEGIN = 10
_SIGNAL_SECONDS = 0.5


Event = TPURun | list[OutputLine] | Gap
"""A finished `TPURun` comes after all output."""

_Message = Event | WorkerLog | Exception
"""A `WorkerLog` in the queue means that this log has been read to its end."""


def _has_begun_its_log(run: TPURun) -> bool:
    started = run.status.start_time
    return run.status.finished or (started is not None and time.time() > started + _SECONDS_TO_BEGIN)


def _by_place(run: TPURun, attempts: range) -> Iterable[tuple[TPURun, range]]:
    """Groups the attempts by where they ran. Each group comes with the run as it was at that time."""
    records = {record.attempt: record for record in run.status.history or ()}
    places = {number: (one.system, one.slices, one.output_pod) for number, one in records.items()}
    present = places.get(run.status.attempt)
    for _, group in groupby(attempts, lambda number: places.get(number, present)):
        numbers = list(group)
        then, record = run, records.get(numbers[-1])
        if record and record.attempt != run.status.attempt:
            place = record.model_dump(include={"system", "slices", "output_pod", "output_worker"})
            if storage := run.status.storage:
                place["storage"] = storage.model_copy(update={"slices": record.slices})
            then = run.model_copy(update={"status": run.status.model_copy(update=place)})
        yield then, range(numbers[0], numbers[-1] + 1)


class RunFollower:
    def __init__(
        self,
        server: Server,
        resource: Resource,
        workers: Selection | None,
        note: Callable[[Resource], None] = lambda _: None,
        bookmarks: Bookmarks | None = None,
    ) -> None:
        """`note` is called with each state of the run, on another thread."""
        self._bookmarks = bookmarks or Bookmarks()
        self._note = note
        self._server = server
        self._resource = resource
        self._workers = workers
        self._inbox: queue.Queue[_Message] = queue.Queue(_BACKLOG)
        self._closed = Hangup()
        self._logs: set[WorkerLog] = set()
        self._last_logs: dict[str | None, WorkerLog] = {}
        self._targets = ExitStack()
        self._attempt = 0
        self._latest = TPURun.model_validate(resource)

    def events(self, follow: bool) -> Generator[Event, None, None]:
        """Without `follow`, it yields only the present status and the output so far."""
        try:
            self._spawn(lambda: self._statuses(follow))
            yield from self._merge(follow)
        finally:
            self._closed.hang_up()
            for log in self._logs:
                log.end.abandon()
            self._targets.close()

    def stop(self) -> None:
        """Any thread may call it. `events` raises `ClusterError` after the output so far."""
        self._spawn(lambda: [ClusterError("The log is no longer followed.")])

    def _next_message(self) -> _Message:
        """Wakes regularly, because Python runs signal handlers only when this thread runs."""
        while True:
            with suppress(queue.Empty):
                return self._inbox.get(timeout=_SIGNAL_SECONDS)

    def _merge(self, follow: bool) -> Generator[Event, None, None]:
        last: TPURun | Exception | None = None
        while last is None or self._logs:
            message = self._next_message()
            if isinstance(message, WorkerLog):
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
            self._note(resource)
            yield run
            if run.status.finished or not follow:
                return

    def _track(self, run: TPURun, live: bool) -> Iterable[Gap]:
        attempts = range(self._attempt + 1, run.status.attempt + 1)
        self._latest = run
        if attempts or not live:
            self._end_attempt()
        if not attempts or not run.status.output_pod:
            return
        self._attempt = run.status.attempt
        for then, in_one_place in _by_place(run, attempts):
            yield from self._read(then, in_one_place, live and then is run)

    def _read(self, run: TPURun, attempts: range, live: bool) -> Iterable[Gap]:
        target = self._targets.enter_context(Target(self._server, run.metadata.namespace, run.system, run))
        workers = target.workers_of_the_run(self._workers)
        if self._workers and not (target.pods or run.status.storage):
            rest = (
                ", but for the start and the end of process 0's and the culprit's"
                if run.status.excerpts
                else ""
            )
            yield Gap(f"The workers of {run.system} are gone, and their logs with them{rest}.")
        for worker in workers:
            label = worker.name if self._workers else None
            log = WorkerLog(target, worker, label, attempts, lambda: self._latest, self._bookmarks)
            if not live:
                log.end.mark_over()
            self._logs.add(log)
            earlier, self._last_logs[label] = self._last_logs.get(label), log
            self._spawn(partial(self._output, log, earlier, not live and _has_begun_its_log(run)))

    def _end_attempt(self) -> None:
        for log in self._logs:
            log.end.mark_over()

    def _output(self, log: WorkerLog, earlier: WorkerLog | None, was_begun: bool) -> Iterable[_Message]:
        if earlier:
            earlier.done.wait()
        try:
            yield from log.read(was_begun)
        except Exception as error:
            yield error
        log.done.set()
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
