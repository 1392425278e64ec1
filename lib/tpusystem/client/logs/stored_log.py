"""An offset in one attempt's stored log. Reading can go on from it in any copy of that log."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from tpusystem.client.logs.log_lines import Gap, LineJoiner, OutputLine
from tpusystem.model import marks
from tpusystem.model.errors import byte_count

Item = list[OutputLine] | Gap


@dataclass(frozen=True)
class Bookmarks:
    """How far each log has been read, by its attempt and its worker."""

    tail: int | None = None
    """Only this many lines from the end of each are wanted."""
    offsets: dict[tuple[int, str | None], int] = field(default_factory=dict)
    ended: set[tuple[int, str | None]] = field(default_factory=set)


class Cursor:
    def __init__(self, attempt: int, pod: str, worker: str | None) -> None:
        self.attempt = attempt
        self.offset = 0
        self.ended = False
        self._pod = pod
        self._worker = worker
        self._joiner = LineJoiner()

    def read(self, data: bytes, cause_of_gaps: str, start: int | None = None) -> Iterator[Item]:
        """`data` holds whole lines from `start`, by default the cursor's offset. No line is yielded twice."""
        position, lines = self.offset if start is None else start, list[marks.Line]()
        for raw in data.split(b"\n")[:-1]:
            line = marks.parse(raw.decode(errors="replace"))
            skipped = _skipped(line)
            position += len(raw) + 1 if skipped is None else skipped
            if position <= self.offset:
                continue
            if skipped is not None:
                yield from self._as_output([*lines, *self._joiner.flush()])
                size = byte_count(position - self.offset)
                yield Gap(f"{size} of the log{self._of_whom} are left out here: {cause_of_gaps}", True)
                lines = []
            elif line and line.kind is not marks.LineKind.COUNT:
                lines += self._joiner.add(line)
                self.ended = line.kind is marks.LineKind.END
            self.offset = position
        yield from self._as_output(lines)

    def can_finish_with(self, log: bytes) -> bool:
        """Whether a log that starts at offset 0 holds everything after the cursor, with no gap."""
        trial = Cursor(self.attempt, self._pod, self._worker)
        trial.offset = self.offset
        return not any(isinstance(item, Gap) for item in trial.read(log, "", start=0)) and trial.ended

    def flush(self) -> Iterator[Item]:
        """Yields the lines that were left unfinished."""
        return self._as_output(self._joiner.flush())

    @property
    def _of_whom(self) -> str:
        return f" of worker {self._worker}" if self._worker else ""

    def _as_output(self, lines: list[marks.Line]) -> Iterator[Item]:
        if lines:
            yield [
                OutputLine(one.text, one.kind is marks.LineKind.ERR, self.attempt, self._pod, self._worker)
                for one in lines
            ]


def _skipped(line: marks.Line | None) -> int | None:
    is_skip = line is not None and line.kind is marks.LineKind.SKIP and line.text.isdecimal()
    return int(line.text[:18]) if line and is_skip else None
