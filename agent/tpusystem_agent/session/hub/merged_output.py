"""All hosts' output as one: process 0's as it comes, and the lines of others that it has not printed."""

import bisect
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from tpusystem.model.worker_ranges import as_ranges

_REMEMBERED_LINES = 20_000
_LONGEST_LINE = 1 << 16

Text = tuple[bool, str]
"""Whether it is error output, and the text."""


@dataclass
class _HeldLine:
    line: Text
    since: float
    processes: list[int] = field(default_factory=list)


class MergedOutput:
    def __init__(self, patience: float) -> None:
        """A line waits this long for process 0 to print it too."""
        self._patience = patience
        self._unfinished: dict[tuple[int, bool], str] = {}
        self._printed: dict[int, None] = {}
        self._held: deque[_HeldLine] = deque()
        self._repeats: dict[Text, deque[_HeldLine]] = {}
        self._is_mid_line = False

    def add(self, process: int, is_error: bool, text: str, now: float) -> list[Text]:
        """Returns what is to be shown at once."""
        *lines, rest = (self._unfinished.pop((process, is_error), "") + text).split("\n")
        if len(rest := rest[rest.rfind("\r", 0, -1) + 1 :]) > _LONGEST_LINE:
            lines.append(rest)
        elif rest:
            self._unfinished[process, is_error] = rest
        for line in lines:
            self._add_line(process, (is_error, _as_last_drawn(line)), now)
        if process or not text:
            return []
        self._is_mid_line = not text.endswith("\n")
        return [(is_error, text)]

    def due(self, now: float) -> Iterator[Text]:
        while self._held and self._held[0].since + self._patience <= now:
            held = self._held.popleft()
            repeats = self._repeats[held.line]
            repeats.popleft()
            if not repeats:
                del self._repeats[held.line]
            if hash(held.line) not in self._printed:
                who = "processes" if len(held.processes) > 1 else "process"
                label = f"[{who} {as_ranges(list(map(str, sorted(held.processes))))}]"
                yield held.line[0], "\n" * self._is_mid_line + f"{label} {held.line[1]}\n"
                self._is_mid_line = False

    def end_cell(self) -> list[Text]:
        for (process, is_error), rest in self._unfinished.items():
            self._add_line(process, (is_error, _as_last_drawn(rest)), 0)
        self._unfinished.clear()
        texts = list(self.due(float("inf")))
        self._printed.clear()
        self._is_mid_line = False
        return texts

    def _add_line(self, process: int, line: Text, now: float) -> None:
        if process == 0:
            self._printed[hash(line)] = None
            if len(self._printed) > 2 * _REMEMBERED_LINES:
                self._printed = dict.fromkeys(list(self._printed)[_REMEMBERED_LINES:])
        elif line[1] and hash(line) not in self._printed:
            repeats = self._repeats.setdefault(line, deque())
            if not repeats or process in repeats[-1].processes:
                repeats.append(_HeldLine(line, now))
                self._held.append(repeats[-1])
            _first_without(process, repeats).processes.append(process)


def _first_without(process: int, repeats: deque[_HeldLine]) -> _HeldLine:
    """Those that have it come first."""
    return repeats[bisect.bisect(repeats, False, key=lambda held: process not in held.processes)]


def _as_last_drawn(line: str) -> str:
    """A progress bar draws itself again after each return."""
    return line.rstrip("\r").rpartition("\r")[2]
