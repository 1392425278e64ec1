"""Gives a process that is running already the standard streams of an attempt."""

import os
import sys

from tpusystem.remote.commands import take_the_terminal


def take_input(descriptor: int) -> None:
    """A terminal becomes all three streams, and the controlling terminal of this process's session."""
    is_terminal = os.isatty(descriptor)
    for standard in (0, 1, 2) if is_terminal else (0,):
        os.dup2(descriptor, standard)
    os.close(descriptor)
    if is_terminal:
        take_the_terminal()
    # The old object was made for /dev/null, and remembers that it can seek.
    sys.stdin = sys.__stdin__ = open(0, closefd=False)  # type: ignore[misc]  # noqa: SIM115
