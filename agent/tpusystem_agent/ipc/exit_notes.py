"""Each JAX process of a run keeps a note on how it is ending, because a wrapper may hide its exit code.

Every Python process imports this module, so it needs nothing that is slow to import.
"""

import contextlib
import os
from typing import NamedTuple

FOLDER = "exits"
"""In the epoch's folder."""
SUPERSEDED = "superseded"
"""The note of the latest process that failed and was followed by another."""
EARLY_ERRORS = ("early-error", "early-inline-error")
"""The notes of the latest program, and the latest `python -c`, that failed with no note of its own."""

RUNNING = "running"
HELD = "held"
"""The main thread has returned, and Python waits for other threads."""
RETURNED = "returned"
ENDED = "ended"

# A note is always written whole and in place, so that it can be completed on a full disk.
_BYTES = 4096
_TEXT_BYTES = 1500


class Note(NamedTuple):
    pid: int
    program: str
    joined: bool
    """It has joined its peers or opened the chips. If not, it has only imported JAX, or could not start."""
    stage: str = RUNNING
    status: int = 0
    """The exit code, or minus the signal, as soon as it is known."""
    error: str = ""
    unfinished: str = ""
    """Says what the process left behind that may have had work to do."""
    time: float = 0
    """When it was written, in seconds since the host booted."""
    reaches_jax: bool = False
    """For an early error: the program would have gone on to import JAX."""
    has_crashed: bool = False
    """For an early error: it was an uncaught exception, and no Python program had started the process."""

    def has_failed(self, is_alive: bool) -> bool:
        return bool(self.status or self.unfinished) or (not is_alive and self.stage != ENDED)


def write(path: str, note: Note) -> None:
    fields = (str(field).replace("\0", " ").encode(errors="replace")[:_TEXT_BYTES] for field in note)
    with contextlib.suppress(OSError):
        file = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            os.write(file, b"\0".join(fields).ljust(_BYTES, b"\0"))
        finally:
            os.close(file)


def read(path: str) -> Note | None:
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            fields = file.read(_BYTES).decode(errors="replace").split("\0")
        pid, program, joined, stage, status, error, unfinished, time, *rest = fields[: len(Note._fields)]
        reaches_jax, has_crashed = (field == "True" for field in rest)
        note = Note(int(pid), program, joined == "True", stage, int(status), error, unfinished, float(time))
        return note._replace(reaches_jax=reaches_jax, has_crashed=has_crashed)
    except (OSError, ValueError):
        return None


def read_all(folder: str) -> dict[str, Note]:
    """By path, without the superseded one and the early errors."""
    try:
        names = os.listdir(folder)  # noqa: PTH208
    except OSError:
        return {}
    paths = [f"{folder}/{name}" for name in names if name not in (SUPERSEDED, *EARLY_ERRORS)]
    return {path: note for path in paths if (note := read(path))}
