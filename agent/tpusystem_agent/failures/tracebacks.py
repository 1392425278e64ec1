"""Finds the last exception in a process's output, together with those that led to it."""

import re
from collections.abc import Iterator

HEADING = "Traceback (most recent call last):"
FRAME = re.compile(r'^ +File ".*", line \d+, in .*', re.MULTILINE)

_CHAINED = ("direct cause of the following exception:", "another exception occurred:")
_UNINDENTED = re.compile(r"^\S", re.MULTILINE)
_TOLERATED = re.compile(r"^Exception (ignored|in thread)")
_LAST_LINES = 5


def last_chain(output: str) -> Iterator[str]:
    """Yields each chained exception's text from its class's name on, the latest first."""
    for age, traceback in enumerate(reversed(output.split(HEADING))):
        if age and not traceback.rstrip().endswith(_CHAINED):
            return
        after_frames = FRAME.split(traceback)[-1]
        if raised := _UNINDENTED.search(after_frames):
            yield after_frames[raised.start() :]


def final_error(output: str) -> str | None:
    """The exception with which the output ends, but for a few lines of a wrapper's."""
    before, heading, _ = output.rpartition(HEADING)
    lines = next(last_chain(output), "").splitlines() if heading else []
    is_tolerated = _TOLERATED.search(before.rstrip().rpartition("\n")[2])
    return lines[0] if 0 < len(lines) <= _LAST_LINES and not is_tolerated else None
