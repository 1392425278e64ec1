"""How a run's output is marked in the worker container's log, so that it can be found again.

    [train/1 begin 6f1c0b1e-...]
    [train/1] a line on standard output
    [train/1 err] a line on standard error
    [train/1 end]

The opening line carries the run's UID, because a name can be used again.
"""

import re
from dataclasses import dataclass
from enum import Enum


class Kind(Enum):
    OUT = ""
    ERR = " err"
    BEGIN = " begin"
    END = " end"


@dataclass(frozen=True)
class Line:
    run: str
    attempt: int
    kind: Kind
    text: str
    """What the program wrote, or the run's UID on the opening line."""


_MARKED = re.compile(
    r"\[([a-z0-9.-]+)/([0-9]{1,9})(?:( begin) ([^\]]*)\]|( end)\]|( err)?\] (.*))", re.DOTALL
)


def prefix(run: str, attempt: int, kind: Kind) -> str:
    return f"[{run}/{attempt}{kind.value}] "


def opening(run: str, attempt: int, uid: str) -> str:
    return f"[{run}/{attempt}{Kind.BEGIN.value} {uid}]"


def closing(run: str, attempt: int) -> str:
    return f"[{run}/{attempt}{Kind.END.value}]"


def parse(line: str) -> Line | None:
    """Reads one log line without its line ending. Lines that belong to no run give None."""
    match = _MARKED.fullmatch(line)
    if not match:
        return None
    run, attempt, begin, uid, end, err, text = match.groups()
    return Line(run, int(attempt), Kind(begin or end or err or ""), uid or text or "")
