"""Turns the marked lines of a log into a run's lines of output."""

from collections import Counter
from dataclasses import dataclass, replace

from tpusystem.model import marks

LONGEST_LINE = 16 << 20
"""A line of more characters is delivered as several, so that an endless line cannot fill memory."""


@dataclass(frozen=True)
class OutputLine:
    text: str
    """The text has no line ending."""
    is_error: bool
    """Whether it went to standard error."""
    attempt: int
    pod: str
    worker: str | None
    """The worker, such as `2`, or `1/2` with several slices. None when only JAX process 0 is read."""


@dataclass(frozen=True)
class Gap:
    """Output that could not be read."""

    message: str
    is_within: bool = False
    """Lines are left out at this place, and more may follow."""


class LineJoiner:
    """Joins the parts into which the agent cut a long line. The other stream's lines may lie between them."""

    def __init__(self) -> None:
        self._next_is_cut = False
        self._parts: dict[marks.LineKind, list[marks.Line]] = {}
        self._lengths: Counter[marks.LineKind] = Counter()

    def add(self, line: marks.Line) -> list[marks.Line]:
        """Returns the lines of output that are now complete."""
        is_cut, self._next_is_cut = self._next_is_cut, line.kind is marks.LineKind.CUT
        if line.kind is marks.LineKind.CUT:
            return []
        if line.kind in (marks.LineKind.BEGIN, marks.LineKind.END):
            return self.flush()
        if not is_cut and line.kind not in self._parts:
            return [line]
        is_full = line.kind in self._parts and self._lengths[line.kind] + len(line.text) > LONGEST_LINE
        complete = [self._take(line.kind)] if is_full else []
        self._parts.setdefault(line.kind, []).append(line)
        self._lengths[line.kind] += len(line.text)
        return complete if is_cut else [*complete, self._take(line.kind)]

    def flush(self) -> list[marks.Line]:
        return [self._take(kind) for kind in list(self._parts)]

    def _take(self, kind: marks.LineKind) -> marks.Line:
        parts = self._parts.pop(kind)
        del self._lengths[kind]
        return replace(parts[0], text="".join(part.text for part in parts))
