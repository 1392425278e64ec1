"""Which files an import looks for, reads or writes, apart from the modules themselves."""

# ruff: noqa: PTH100, PTH103, PTH109, PTH116
# Importing pathlib would change what the program finds imported.

import os
import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tpusystem_agent.injected.imports.observing import audit, file_events

_NOT_FILES = ("/proc/", "/sys/", "/dev/")

_watcher: "FileUse | None" = None
_pretended: dict[str, str] = {}
"""What is said to be the working folder, by the real one."""
_getcwd = os.getcwd


def pretend_to_be_in(folder: str, empty: str) -> None:
    """Imports that are watched from now on find the name of a run's folder, and none of any run's files."""
    os.makedirs(empty, exist_ok=True)
    os.chdir(empty)
    _pretended[_getcwd()] = folder


def working_folder() -> str:
    real = _getcwd()
    return _pretended.get(real, real)


def is_inside(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


class FileUse:
    def __init__(self) -> None:
        self.asked_for_the_folder: set[str] = set()
        """The packages that called `os.getcwd()`."""
        self._is_opened: dict[str, bool] = {}
        self._stamps: dict[str, object] = {}
        self._thread = threading.get_ident()

    def changed(self) -> str | None:
        """One that is no longer as the import left it. A relative path is looked up where we are now."""
        return next((path for path, stamp in self._stamps.items() if self._stamp(path) != stamp), None)

    def of_the_run(self, files: str) -> str | None:
        """One that exists in the working folder or among the run's `files`."""
        for path, stamp in self._stamps.items():
            is_the_folder = stamp is True and os.path.abspath(path) in (files, os.getcwd(), working_folder())
            if stamp and not is_the_folder and (not path.startswith("/") or is_inside(path, files)):
                return path
        return None

    @contextmanager
    def watching(self) -> Iterator[None]:
        global _watcher
        _watcher = self
        audit.listen(self._hear)
        try:
            with file_events.auditing_probes(), file_events.intercepting(["getcwd"], _answer_getcwd):
                yield
        finally:
            audit.stop(self._hear)
            _watcher = None
            self._stamps = {path: self._stamp(path) for path in self._is_opened}

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        is_opened = event in file_events.OPENING
        if not (is_opened or event in (file_events.PROBE, "os.mkdir")):
            return
        if threading.get_ident() != self._thread or (path := file_events.path_in(arguments)) is None:
            return
        frame = audit.caller()
        if not (
            audit.is_import_system(frame) or file_events.is_incidental(frame) or path.startswith(_NOT_FILES)
        ):
            self._is_opened[path] = is_opened or self._is_opened.get(path, False)

    def _stamp(self, path: str) -> object:
        """None if there is no such file, and True for a folder whose contents do not matter."""
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            return None
        if stat.S_ISDIR(status.st_mode) and not self._is_opened[path]:
            return True
        return status.st_ino, status.st_size, status.st_ctime_ns


def _answer_getcwd(real: Callable[[], str]) -> str:
    if not _watcher:
        return real()
    _watcher.asked_for_the_folder.add(audit.module_of(audit.caller()).partition(".")[0])
    return working_folder()
