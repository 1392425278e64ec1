"""One worker's output in some attempts, from the best copy that the user can reach.

It tries the agent's stored log, the container's log, the runs folder, and then the excerpt in status.
"""

import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from itertools import takewhile

from tpusystem.api.run import RunPhase, TPURun
from tpusystem.client.errors import AgentTooOld, ClusterError, Forbidden, NotFound, Unreachable
from tpusystem.client.kube.hangup import Hangup
from tpusystem.client.logs.log_lines import Gap
from tpusystem.client.logs.pod_log import AttemptEnd, PodLog, RunLineFilter
from tpusystem.client.logs.stored_log import Bookmarks, Cursor, Item
from tpusystem.client.pod_exec.channel import Channel
from tpusystem.client.pod_exec.target import Target, WorkerPod
from tpusystem.model import excerpts
from tpusystem.remote.frames import FrameKind, read_message
from tpusystem.remote.requests import Action

_ELSEWHERE = "The cluster's logging may have the output."
_PRUNED = "the worker had no room for them. A system's runsFolder keeps all."
_ONLY_AN_EXCERPT = f"the run itself keeps only the start and the end. {_ELSEWHERE}"
_PAUSE_SECONDS = 0.5


class WorkerLog:
    def __init__(
        self,
        target: Target,
        worker: WorkerPod,
        label: str | None,
        attempts: range,
        latest: Callable[[], TPURun],
        bookmarks: Bookmarks,
    ) -> None:
        self._bookmarks = bookmarks
        self.end = AttemptEnd()
        self.done = threading.Event()
        self._target = target
        self._worker = worker
        self._label = label
        self._attempts = attempts
        self._latest = latest
        self._may_exec = True

    def read(self, was_begun: bool) -> Iterator[Item]:
        """`was_begun` says that the worker has started its log, so a missing log deserves a warning."""
        for attempt in self._attempts:
            if (key := (attempt, self._label)) in self._bookmarks.ended:
                continue
            cursor = Cursor(attempt, self._worker.pod or "", self._label)
            cursor.offset = self._bookmarks.offsets.get(key, 0)
            gap = yield from self._read_attempt(cursor, was_begun)
            if cursor.ended:
                self._bookmarks.ended.add(key)
            if cursor.offset and self._may_exec:
                self._bookmarks.offsets[key] = cursor.offset
            yield from cursor.flush()
            if self.end.is_abandoned:
                return
            yield from filter(None, [gap])

    def _read_attempt(self, cursor: Cursor, was_begun: bool) -> Generator[Item, None, Gap | None]:
        is_at_the_end = yield from self._from_its_pod(cursor)
        if cursor.ended or self.end.is_abandoned or (is_at_the_end and not self._has_ended(cursor.attempt)):
            return None
        problem, has_warned = None, False
        if not cursor.offset and self._worker.pod:
            try:
                if (yield from self._from_its_container(cursor)):
                    return None
            except NotFound:
                problem = f"Pod {self._worker.pod} is gone, and its log with it. {_ELSEWHERE}"
            except ClusterError as error:
                has_warned = True
                yield Gap(f"The log of pod {self._worker.pod} cannot be read. {error}")
        if cursor.attempt == self._attempts[-1]:
            self.end.over.wait()
        excerpt, run = self._excerpt(cursor.attempt), self._latest()
        if run.status.storage and self._may_exec and not (is_at_the_end or cursor.can_finish_with(excerpt)):
            try:
                yield from self._stream(cursor, self._target.open_volume, follow=False)
            except NotFound:
                pass
            except ClusterError as error:
                yield Gap(f"The runs folder cannot be read. {error}")
        yield from cursor.read(excerpt, _ONLY_AN_EXCERPT, start=0)
        return None if cursor.ended or has_warned else self._what_is_missing(cursor, problem, was_begun)

    def _what_is_missing(self, cursor: Cursor, problem: str | None, was_begun: bool) -> Gap | None:
        whose = f"attempt {cursor.attempt} on worker {self._worker.name}"
        if cursor.offset:
            return Gap(
                f"The end of the output of {whose} may be missing: its container was ended. {_ELSEWHERE}"
            )
        status = self._latest().status
        if cursor.attempt < status.attempt or not self._worker.pod:
            return Gap(f"The output of {whose} is no longer kept. {_ELSEWHERE}")
        if problem:
            return Gap(problem)
        if was_begun or (status.finished and status.exit_code is not None):
            return Gap(
                f"The log of pod {self._worker.pod} no longer holds this run. The cluster's logging may."
            )
        return None

    def _from_its_pod(self, cursor: Cursor) -> Generator[Item, None, bool]:
        """Returns whether it reached the present end of the stored log."""
        try:
            while self._may_exec and cursor.attempt == self._attempts[-1] and not self.end.over.is_set():
                # The container may be restarting, or the node or the API server may be down.
                with suppress(Unreachable):
                    yield from self._stream(cursor, self._target.open, follow=True)
                if cursor.ended:
                    return True
                self.end.over.wait(_PAUSE_SECONDS)
            if self._may_exec and not self.end.is_abandoned:
                yield from self._to_the_present_end(cursor)
                return True
        except (Forbidden, AgentTooOld):
            self._may_exec = False
        except ClusterError:
            pass
        return False

    def _to_the_present_end(self, cursor: Cursor) -> Iterator[Item]:
        while True:
            offset = cursor.offset
            try:
                return (yield from self._stream(cursor, self._target.open, follow=False))
            except Unreachable:
                if cursor.offset == offset:
                    raise

    def _stream(self, cursor: Cursor, open_channel: Callable[..., Channel], follow: bool) -> Iterator[Item]:
        request = {
            "attempt": cursor.attempt,
            "offset": cursor.offset,
            "follow": follow,
            "tail": self._bookmarks.tail,
        }
        hangup = self.end.hangup if follow else Hangup()
        with open_channel(self._worker, Action.LOG, **request) as channel, hangup.covering(channel.close):
            while not (cursor.ended or self.end.is_abandoned):
                kind, data = channel.receive()
                if kind is FrameKind.END:
                    return
                if kind is FrameKind.MESSAGE:
                    read_message(data)
                yield from cursor.read(data, _PRUNED)

    def _from_its_container(self, cursor: Cursor) -> Generator[Item, None, bool]:
        """Returns False if the container's log has nothing of the attempt, or less than the excerpt."""
        assert self._worker.pod
        pod, attempt, end = self._worker.pod, cursor.attempt, self.end
        if attempt < self._attempts[-1]:
            (end := AttemptEnd()).mark_over()
        line_filter = RunLineFilter(self._latest(), range(attempt, attempt + 1), pod, self._label)
        for lines in PodLog(self._target.server, self._target.namespace, line_filter, end).read():
            if line_filter.lacks_the_start and not cursor.offset:
                if cursor.can_finish_with(excerpt := self._excerpt(attempt)):
                    return False
                yield from takewhile(lambda item: isinstance(item, list), cursor.read(excerpt, "", start=0))
            while line_filter.gaps:
                gap = line_filter.gaps.pop(0)
                if cursor.offset:
                    gap = gap.replace("The start", "Part")
                yield Gap(f"{gap}: the node rotated the log of pod {pod}. {_ELSEWHERE}")
            yield from filter(None, [lines])
        if line_filter.found and not line_filter.ended and self._has_ended(attempt):
            yield Gap(
                f"The end of the output may be missing: the container of pod {pod} was ended, or the node "
                f"rotated its log. {_ELSEWHERE}"
            )
        return line_filter.found

    def _excerpt(self, attempt: int) -> bytes:
        kept = self._latest().status.excerpts or ()
        mine = (one for one in kept if (one.attempt, one.worker) == (attempt, self._worker.name))
        return next((excerpts.unpack(one.data) for one in mine), b"")

    def _has_ended(self, attempt: int) -> bool:
        status = self._latest().status
        return attempt < status.attempt or status.phase is not RunPhase.RUNNING
