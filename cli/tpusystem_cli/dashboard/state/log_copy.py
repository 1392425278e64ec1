"""A run's output in a temporary database, from which a page reads only the lines that it shows."""

import sqlite3
import threading
import time
from array import array
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import NamedTuple

from tpusystem.api.run import TPURun
from tpusystem.client.errors import Conflict, NotFound
from tpusystem.client.kube.kinds import RUNS
from tpusystem.client.kube.server import Server
from tpusystem.client.logs.following import RunFollower
from tpusystem.client.logs.log_lines import Gap, OutputLine
from tpusystem.client.logs.terminal_text import without_control_codes
from tpusystem.client.systems.workers import Selection
from tpusystem_cli.dashboard.state.in_use import InUse
from tpusystem_cli.dashboard.state.refreshed import explained

MOST_LINES = 5_000_000
MOST_CHARACTERS = 1 << 30
SHOWN_CHARACTERS = 2000

_MOST_SEARCHES = 8
_MOST_GAPS = 5
_RETRY_SECONDS = 5
_STDOUT, _STDERR, _GAP = "out", "err", "gap"


class Line(NamedTuple):
    number: int
    attempt: int
    worker: str | None
    stream: str
    text: str


@dataclass
class _Search:
    numbers: "array[int]" = field(default_factory=lambda: array("I"))
    searched: int = 0


class LogCopy:
    def __init__(self, server: Server, run: TPURun, workers: Selection | None) -> None:
        self.lines = 0
        self.is_complete = False
        self.gaps: list[str] = []
        self.problem: str | None = None
        self._failed_at: float | None = None
        self._characters = 0
        self._attempt = 0
        self._follower: RunFollower | None = None
        self._is_closed = False
        self._searches = InUse[_Search](0, _MOST_SEARCHES)
        self._lock = threading.Lock()
        # With no name, SQLite uses a file that only this process can open, and that goes with it.
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.execute("create table lines (attempt, worker, stream, text)")
        self.thread = threading.Thread(target=self._copy, args=(server, run, workers), daemon=True)
        self.thread.start()

    @property
    def is_worth_another_try(self) -> bool:
        return self._failed_at is not None and time.monotonic() > self._failed_at + _RETRY_SECONDS

    def window(self, first: int | None, count: int, attempt: int | None, text: str) -> tuple[int, list[Line]]:
        """How many lines match, and `count` of them from `first`, or else the last."""
        with self._lock:
            numbers = self._matching(attempt, text) if attempt or text else range(1, self.lines + 1)
            start = max(min(len(numbers) - count, len(numbers) if first is None else first), 0)
            query = "select rowid, attempt, worker, stream, text from lines where rowid = ?"
            rows = [self._database.execute(query, [one]).fetchone() for one in numbers[start : start + count]]
        return len(numbers), [Line(*row[:4], _shown(row[4], text)) for row in rows]  # type: ignore[call-arg]

    def close(self) -> None:
        self._is_closed = True
        if self._follower:
            self._follower.stop()

    def _matching(self, attempt: int | None, text: str) -> Sequence[int]:
        """Only the lines that have come since the last call are searched."""
        search = self._searches.get((attempt, text), _Search)
        query = (
            "select rowid from lines where rowid > ? "
            "and attempt = coalesce(?, attempt) and instr(lower(text), lower(?))"
        )
        search.numbers.extend(
            number for (number,) in self._database.execute(query, [search.searched, attempt, text])
        )
        search.searched = self.lines
        return search.numbers

    def _copy(self, server: Server, run: TPURun, workers: Selection | None) -> None:
        try:
            resource = server.get(RUNS.path(run.metadata.namespace, run.metadata.name))
            if resource["metadata"]["uid"] != run.metadata.uid:
                raise NotFound(f"TPURun {run.metadata.name} was deleted.")
            self._follower = RunFollower(server, resource, workers)
            with closing(self._follower.events(follow=True)) as events:
                for event in events:
                    if self._is_closed:
                        return
                    if isinstance(event, list):
                        self._add_output(event)
                    elif isinstance(event, Gap):
                        self._add_gap(event)
            self.is_complete = True
        except Exception as error:
            self.problem = explained(error)
            self._failed_at = None if isinstance(error, Conflict) else time.monotonic()

    def _add_output(self, lines: list[OutputLine]) -> None:
        self._add(
            [
                (one.attempt, one.worker, _STDERR if one.is_error else _STDOUT, _as_text(one.text))
                for one in lines
            ]
        )

    def _add_gap(self, gap: Gap) -> None:
        if gap.is_within:
            self._add([(self._attempt, None, _GAP, gap.message)])
        if len(self.gaps) < _MOST_GAPS:
            self.gaps.append(gap.message)

    def _add(self, rows: Sequence[tuple[int, str | None, str, str]]) -> None:
        self._characters += sum(len(row[3]) for row in rows)
        if self.lines + len(rows) > MOST_LINES or self._characters > MOST_CHARACTERS:
            raise Conflict(
                f"This is only the start: a page holds {MOST_LINES:,} lines or 1 GiB. "
                "`kubectl tpu logs --tail` shows the end."
            )
        with self._lock:
            self._database.executemany("insert into lines values (?, ?, ?, ?)", rows)
            self.lines += len(rows)
        self._attempt = rows[-1][0] if rows else self._attempt


def _as_text(line: str) -> str:
    """As a terminal would leave it, so a progress bar shows its last state."""
    if line.isprintable():
        return line
    states = without_control_codes(line, keep_colours=False).split("\r")
    return next(filter(str.strip, reversed(states)), "").encode(errors="replace").decode()


def _shown(line: str, wanted: str) -> str:
    """Of a long line, the part that holds the match."""
    if len(line) <= SHOWN_CHARACTERS:
        return line
    start = max(line.lower().find(wanted.lower()) - SHOWN_CHARACTERS // 2, 0)
    rest = len(line) - start - SHOWN_CHARACTERS
    return (
        "... " * bool(start)
        + line[start : start + SHOWN_CHARACTERS]
        + f" ... ({rest:,} more characters)" * (rest > 0)
    )
