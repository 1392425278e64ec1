"""One run's lines in one worker's container log, each delivered once however often the connection drops."""

import threading
from collections.abc import Iterator

from tpusystem.api.common import rfc3339, unix_time
from tpusystem.api.run import TPURun
from tpusystem.client.errors import ClusterError, Forbidden, NotFound
from tpusystem.client.kube.hangup import Hangup
from tpusystem.client.kube.kinds import PODS
from tpusystem.client.kube.server import Server
from tpusystem.client.logs.log_lines import LineJoiner, OutputLine
from tpusystem.model import labels, marks

# The start time is by the operator's clock, and the log's stamps are by the node's.
_CLOCK_SKEW_SECONDS = 60
_SILENCE_SECONDS = 300
_PAUSE_SECONDS = 1
_DRAIN_SECONDS = 1
_NO_START = "The start of the output is missing"


class _LineCounter:
    """Notices lines that the kubelet has rotated away before they were read."""

    def __init__(self) -> None:
        self._attempt: int | None = None
        self._lines: int | None = None

    def count(self, line: marks.Line) -> str | None:
        is_first, self._attempt = line.attempt != self._attempt, line.attempt
        if line.kind is marks.LineKind.BEGIN:
            self._lines = 0
            return None
        read = None if is_first else self._lines
        if line.kind is marks.LineKind.COUNT and line.text.isdecimal() and len(line.text) < 20:
            self._lines = int(line.text)
            if read is not None and self._lines > read:
                return f"{self._lines - read:,} lines of the output are missing"
        else:
            self._lines = (
                None if read is None else read + (line.kind in (marks.LineKind.OUT, marks.LineKind.ERR))
            )
        return _NO_START if is_first else None


class RunLineFilter:
    """Picks some attempts of one run out of a stamped log that may be read again from an earlier point."""

    def __init__(self, run: TPURun, attempts: range, pod: str, worker: str | None = None) -> None:
        self.pod, self.last_attempt = pod, attempts[-1]
        self._run, self._attempts, self._worker = run.metadata, attempts, worker
        self._started = run.status.start_time or run.metadata.creation_timestamp
        self._stamp = self._started - _CLOCK_SKEW_SECONDS
        self._seen_at_stamp = 0
        self._to_skip: int | None = None
        self._ours: bool | None = None
        self._in_last_attempt = False
        self._joiner = LineJoiner()
        self._counter = _LineCounter()
        self.gaps: list[str] = []
        """Messages about missing output. The caller removes those that it has shown."""
        self.lacks_the_start = False
        self.found = False
        self.ended = False

    def rewind(self) -> str:
        """Prepares to read the log again, and returns the time to read from, in whole seconds."""
        self._to_skip = self._seen_at_stamp
        return rfc3339(int(self._stamp)).replace(".000", "")

    def feed(self, batch: list[bytes]) -> list[OutputLine]:
        kept = []
        for raw in batch:
            stamp, _, text = raw.decode(errors="replace").partition(" ")
            line = marks.parse(text)
            if line and self._advance_to(unix_time(stamp)) and not self.ended and self._accept(line):
                if gap := self._counter.count(line):
                    self.gaps.append(gap)
                    self.lacks_the_start |= gap == _NO_START
                kept += [] if line.kind is marks.LineKind.COUNT else self._joiner.add(line)
        return self._as_output(kept)

    def flush(self) -> list[OutputLine]:
        """Returns the lines that were left unfinished because the agent died or the log was lost."""
        return self._as_output(self._joiner.flush())

    def _as_output(self, lines: list[marks.Line]) -> list[OutputLine]:
        return [
            OutputLine(line.text, line.kind is marks.LineKind.ERR, line.attempt, self.pod, self._worker)
            for line in lines
        ]

    def _advance_to(self, stamp: float) -> bool:
        if self._to_skip is not None:
            if stamp < self._stamp:
                return False
            if stamp == self._stamp and self._to_skip:
                self._to_skip -= 1
                return False
            self._to_skip = None
        self._seen_at_stamp = self._seen_at_stamp + 1 if stamp == self._stamp else 1
        self._stamp = stamp
        return True

    def _accept(self, line: marks.Line) -> bool:
        if line.run == self._run.name and line.kind is marks.LineKind.BEGIN:
            self._ours = line.text == self._run.uid
        # After a rotation the opening line is gone, so only a line's time shows which run wrote it.
        ours = self._stamp >= self._started if self._ours is None else self._ours
        if not (ours and line.run == self._run.name and line.attempt in self._attempts):
            self.ended = self._in_last_attempt and line.kind is marks.LineKind.BEGIN
            return False
        self.found = True
        self._in_last_attempt = line.attempt == self.last_attempt
        self.ended = self._in_last_attempt and line.kind is marks.LineKind.END
        return True


class AttemptEnd:
    """Tells the readers of an attempt's log that no more output will come."""

    def __init__(self) -> None:
        self.over = threading.Event()
        self.hangup = Hangup()
        self.is_abandoned = False

    def mark_over(self) -> None:
        """Readers wait only briefly for the closing line, because an agent that died has written none."""
        if not self.over.is_set():
            self.over.set()
            timer = threading.Timer(_DRAIN_SECONDS, self.hangup.hang_up)
            timer.daemon = True
            timer.start()

    def abandon(self) -> None:
        self.is_abandoned = True
        self.over.set()
        self.hangup.hang_up()


class PodLog:
    def __init__(
        self, server: Server, namespace: str, line_filter: RunLineFilter, end: AttemptEnd | None = None
    ) -> None:
        self.pod = line_filter.pod
        self.line_filter = line_filter
        self._server = server
        self._path = f"{PODS.path(namespace, self.pod)}/log"
        self._end = end or AttemptEnd()

    def read(self) -> Iterator[list[OutputLine]]:
        """Follows the log to the attempt's closing line or, once it is over, to the log's present end."""
        try:
            yield from self._follow()
        except ClusterError:
            yield from filter(None, [self.line_filter.flush()])
            raise
        yield from filter(None, [self.line_filter.flush()])

    def _follow(self) -> Iterator[list[OutputLine]]:
        while not self._end.over.is_set():
            try:
                yield from self._stream(follow=True)
            except (Forbidden, NotFound):
                raise
            except ClusterError:
                pass  # The container is restarting, or the node or the API server is down.
            if self.line_filter.ended:
                return
            self._end.over.wait(_PAUSE_SECONDS)
        if not (self.line_filter.ended or self._end.is_abandoned):
            yield from self._stream(follow=False)

    def _stream(self, follow: bool) -> Iterator[list[OutputLine]]:
        query = {
            "container": labels.WORKER_CONTAINER,
            "timestamps": "true",
            "sinceTime": self.line_filter.rewind(),
        }
        batches = (
            self._server.lines(self._path, {**query, "follow": "true"}, _SILENCE_SECONDS, self._end.hangup)
            if follow
            else self._server.lines(self._path, query)
        )
        for batch in batches:
            if (lines := self.line_filter.feed(batch)) or self.line_filter.gaps:
                yield lines
            if self.line_filter.ended or self._end.is_abandoned:
                return
