"""Notes what the builds that pip starts read of a run's files. A project may read beyond its own folder.

A copy of this module is loaded by each of the environment's interpreters, for as long as pip installs.
"""

import os
import sys
from typing import Any

BUILT = "//built"
"""In the log, it says that a package's own code has run."""


def install(files: str, log: str) -> None:
    # pip's parser has already said what pip itself reads.
    if sys.orig_argv[1:3] == ["-m", "pip"]:
        return
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(descriptor, f"{BUILT}\0".encode())

    def within(place: Any) -> str | None:
        path = os.path.abspath(os.fsdecode("." if place is None else place))  # noqa: PTH100
        return path if f"{path}/".startswith(f"{files}/") else None

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        path = None
        if event in ("open", "os.listdir", "os.scandir") and not isinstance(arguments[0], int):
            path = within(arguments[0])
        elif event in ("subprocess.Popen", "os.system") and "pip._internal" not in sys.modules:
            # There is no telling what a compiler or a shell reads.
            path = within(None) and files
        if path:
            os.write(descriptor, os.fsencode(path) + b"\0")

    sys.addaudithook(note)
