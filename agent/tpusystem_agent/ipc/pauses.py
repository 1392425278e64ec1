"""How a process tells the agent that it waits in a debugger: a file in the epoch's folder."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from tpusystem.model.records import TEXT_LIMIT

_SUFFIX = ".paused"


def begin(folder: Path, thread: str, place: str) -> None:
    """`thread` begins with the process's id."""
    (folder / f"{thread}{_SUFFIX}").write_bytes(os.fsencode(place))


def end(folder: Path, thread: str) -> None:
    (folder / f"{thread}{_SUFFIX}").unlink(missing_ok=True)


def place(folder: Path, living: Collection[int]) -> str | None:
    with suppress(OSError, ValueError):
        for path in sorted(folder.glob(f"*{_SUFFIX}")):
            if int(path.name.partition("-")[0]) in living:
                return path.read_text(errors="replace")[-TEXT_LIMIT:] or None
    return None
