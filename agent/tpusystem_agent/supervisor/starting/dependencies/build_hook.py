"""Notes what the builds that an installer starts read. A project may read beyond its own folder.

A copy of this module is loaded by each interpreter that starts while packages are installed.
"""

import os
import sys
from typing import Any

BUILT = "//built"
"""In the log, it says that a package's own code has run."""
BUILT_ANOTHERS = "//built another's"
"""That package is not among the run's files."""
VARIABLE = "//variable "
"""It precedes the name of a variable that was read, or `*` for all."""
LISTED = "/"
"""It follows a folder of which only the names were read."""


def install(files: str, log: str) -> None:
    # pip's parser has already said what pip itself reads.
    if sys.orig_argv[1:3] == ["-m", "pip"]:
        return
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def write(entry: str) -> None:
        os.write(descriptor, os.fsencode(entry) + b"\0")

    def within(place: Any) -> str | None:
        path = os.path.abspath(os.fsdecode("." if place is None else place))  # noqa: PTH100
        return path if f"{path}/".startswith(f"{files}/") else None

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("open", "os.listdir", "os.scandir") and not isinstance(arguments[0], int):
            if path := within(arguments[0]):
                write(path if event == "open" else path + LISTED)
        elif event in ("subprocess.Popen", "os.system") and "pip._internal" not in sys.modules:
            # There is no telling what a compiler or a shell reads.
            write(f"{VARIABLE}*")
            if within(None):
                write(files)

    class NotingEnvironment(type(os.environ)):  # type: ignore[misc]
        def __getitem__(self, name: Any) -> Any:
            write(f"{VARIABLE}{os.fsdecode(name)}")
            return super().__getitem__(name)

        def __iter__(self) -> Any:
            write(f"{VARIABLE}*")
            return super().__iter__()

    write(BUILT)
    if not within(None):
        write(BUILT_ANOTHERS)
    os.environ.__class__ = os.environb.__class__ = NotingEnvironment
    sys.addaudithook(note)
