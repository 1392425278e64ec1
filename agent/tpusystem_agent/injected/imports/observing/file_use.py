"""Which files an import looks for, reads or writes, apart from the modules themselves."""

# ruff: noqa: PTH100, PTH103, PTH109, PTH116
# Importing pathlib would change what the program finds imported.

import os
import stat
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tpusystem_agent.injected.imports.observing import audit

_OPENING = frozenset(("open", "os.listdir", "os.scandir", "sqlite3.connect"))
# Python has no audit event for these.
_UNAUDITED = ("stat", "lstat", "access", "getcwd")
# A package that looks at the stack makes these read the source of whatever is importing it.
_SOURCE_READERS = ("inspect", "linecache", "tokenize")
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
        # Python 3.10's pathlib keeps references of its own.
        owners = [os, getattr(sys.modules.get("pathlib"), "_normal_accessor", None)]
        stand_ins = [
            (owner, name, _StandIn(name, getattr(owner, name)))
            for owner in owners
            for name in _UNAUDITED
            if hasattr(owner, name)
        ]
        for owner, name, stand_in in stand_ins:
            setattr(owner, name, stand_in)
        _watcher = self
        audit.listen(self._hear)
        try:
            yield
        finally:
            audit.stop(self._hear)
            _watcher = None
            for owner, name, stand_in in stand_ins:
                if getattr(owner, name) is stand_in:
                    setattr(owner, name, stand_in.real)
            self._stamps = {path: self._stamp(path) for path in self._is_opened}

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _OPENING:
            self.note("." if arguments[0] is None else arguments[0], is_opened=True)
        elif event == "os.mkdir":
            self.note(arguments[0], is_opened=False)

    def note(self, path: object, is_opened: bool) -> None:
        if not isinstance(path, str | bytes | os.PathLike) or threading.get_ident() != self._thread:
            return
        frame, name = audit.caller(), os.fsdecode(path)
        is_for_code = audit.is_import_system(frame) or audit.module_of(frame) in _SOURCE_READERS
        if not (is_for_code or audit.is_our_hook(frame) or name.startswith(_NOT_FILES)):
            self._is_opened[name] = is_opened or self._is_opened.get(name, False)

    def _stamp(self, path: str) -> object:
        """None if there is no such file, and True for a folder whose contents do not matter."""
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            return None
        if stat.S_ISDIR(status.st_mode) and not self._is_opened[path]:
            return True
        return status.st_ino, status.st_size, status.st_ctime_ns


class _StandIn:
    """For a function of `os`. A package may keep it, or look for it in a set such as `os.supports_fd`."""

    def __init__(self, name: str, real: Callable[..., Any]) -> None:
        self.__name__, self.real = name, real

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if _watcher and self.__name__ == "getcwd":
            _watcher.asked_for_the_folder.add(audit.module_of(audit.caller()).partition(".")[0])
            return working_folder()
        if _watcher:
            _watcher.note(arguments[0] if arguments else options.get("path"), is_opened=False)
        return self.real(*arguments, **options)

    def __eq__(self, other: object) -> bool:
        return self.real == other

    def __hash__(self) -> int:
        return hash(self.real)
