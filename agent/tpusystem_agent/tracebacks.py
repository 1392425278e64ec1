"""Finds the last exception in a process's output, together with those that led to it."""

import re
from collections.abc import Iterator

HEADING = "Traceback (most recent call last):"
FRAME = re.compile(r'^ +File ".*", line \d+, in .*', re.MULTILINE)

_CHAINED = ("direct cause of the following exception:", "another exception occurred:")
_UNINDENTED = re.compile(r"^\S", re.MULTILINE)


def last_chain(output: str) -> Iterator[str]:
    """Each from its class's name on, the latest first."""
    for age, traceback in enumerate(reversed(output.split(HEADING))):
        if age and not traceback.rstrip().endswith(_CHAINED):
            return
        after_frames = FRAME.split(traceback)[-1]
        if raised := _UNINDENTED.search(after_frames):
            yield after_frames[raised.start() :]
