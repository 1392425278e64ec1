"""Gives a process that is running already the standard streams of an attempt."""

import os
import shutil
import sys


def take_input(path: str) -> None:
    """The process leads a session, so a terminal that it opens becomes its own."""
    is_terminal = path.startswith("/dev/")
    descriptor = os.open(path, os.O_RDWR if is_terminal else os.O_RDONLY)
    for standard in (0, 1, 2) if is_terminal else (0,):
        os.dup2(descriptor, standard)
    os.close(descriptor)
    # The old one has found that it can seek.
    sys.stdin = sys.__stdin__ = open(0, closefd=False)  # type: ignore[misc]  # noqa: SIM115


class HeldOutput:
    """What packages print as they are imported belongs to the attempt that they are imported for."""

    def __init__(self) -> None:
        for standard in (1, 2):
            held = os.memfd_create("output")
            os.dup2(held, standard)
            os.close(held)

    def hand_over(self, stdout: str, stderr: str) -> None:
        for standard, path in ((1, stdout), (2, stderr)):
            with open(path, "wb") as pipe, open(standard, "rb", closefd=False) as held:  # noqa: PTH123
                held.seek(0)
                shutil.copyfileobj(held, pipe)
                os.dup2(pipe.fileno(), standard)
