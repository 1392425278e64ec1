"""How a run's output is marked in the worker container's log, so that it can be found again.

    [train/1 begin 6f1c0b1e-...]
    [train/1] a line on standard output
    [train/1 err] a line on standard error
    [train/1 cut]
    [train/1] the first part of a very long line, which goes on in the same stream's ne
    [train/1] xt line
    [train/1 lines 4]
    [train/1 end]

The count of the lines so far comes now and then, so that a reader can tell when the kubelet has rotated some
away. The opening line carries the run's UID, because a name can be used again. A cut is marked on a line of
its own, so that a reader that does not know the mark still sees every part as the run's output.
"""

import re
from dataclasses import dataclass
from enum import Enum


class LineKind(Enum):
    OUT = ""
    ERR = " err"
    BEGIN = " begin"
    END = " end"
    CUT = " cut"
    COUNT = " lines"
    SKIP = " skip"
    """Stands for a number of bytes of a stored log. It is never in a container's log."""


@dataclass(frozen=True)
class Line:
    run: str
    attempt: int
    kind: LineKind
    text: str
    """What the program wrote, the run's UID on the opening line, or a count."""


_MARKED = re.compile(
    r"\[([a-z0-9.-]+)/([0-9]{1,9})(?:( begin| lines| skip) ([^\]]*)\]|( end| cut)\]|( err)?\] (.*))",
    re.DOTALL,
)


def prefix(run: str, attempt: int, kind: LineKind) -> str:
    return f"[{run}/{attempt}{kind.value}] "


def opening(run: str, attempt: int, uid: str) -> str:
    return f"[{run}/{attempt}{LineKind.BEGIN.value} {uid}]"


def closing(run: str, attempt: int) -> str:
    return f"[{run}/{attempt}{LineKind.END.value}]"


def cut(run: str, attempt: int) -> str:
    return f"[{run}/{attempt}{LineKind.CUT.value}]"


def count(run: str, attempt: int, lines: int) -> str:
    return f"[{run}/{attempt}{LineKind.COUNT.value} {lines}]"


def skip(run: str, attempt: int, size: int) -> str:
    return f"[{run}/{attempt}{LineKind.SKIP.value} {size}]"


def parse(line: str) -> Line | None:
    """Reads one log line without its line ending. Lines that belong to no run give None."""
    match = _MARKED.fullmatch(line)
    if not match:
        return None
    run, attempt, begin, uid, bare, err, text = match.groups()
    return Line(run, int(attempt), LineKind(begin or bare or err or ""), uid or text or "")
