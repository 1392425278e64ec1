"""Which files and folders were read while which modules were being imported."""

import os
import sys
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import Any

from tpusystem_agent.injected.imports.observing import audit
from tpusystem_agent.session.interpreter.sync.imports import modules_being_imported

_READING = {"open", "os.listdir", "os.scandir"}


class DataReads:
    """It sees what a module's source does not name: a file that is found by a glob, or by a computed name."""

    def __init__(self, folder: Path) -> None:
        self._root = f"{folder.resolve()}/"
        self._readers: dict[str, set[str]] = defaultdict(set)
        self._is_listening = False

    def find_spec(self, *_: object) -> None:
        """As a finder that finds nothing, it hears of each import. Listening slows all code down."""
        if not self._is_listening:
            self._is_listening = True
            audit.listen(self._note)

    def pause(self) -> None:
        """Until the next import."""
        if self._is_listening:
            self._is_listening = False
            audit.stop(self._note)

    def readers_of(self, changed: Collection[Path]) -> set[str]:
        """A folder's listing changes with the files that are added to it, or removed from it."""
        data = [path.resolve() for path in changed if path.suffix != ".py"]
        places = {str(place) for path in data for place in (path, *path.parents)}
        return {module for place in places & self._readers.keys() for module in self._readers[place]}

    def _note(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _READING or not isinstance(arguments[0] or ".", str | bytes | os.PathLike):
            return
        # Listeners are called through one more function.
        if audit.is_import_system(sys._getframe(2)):
            return
        if modules := set(modules_being_imported()) - {"__main__"}:
            path = os.path.realpath(os.fsdecode(arguments[0] or "."))
            if f"{path}/".startswith(self._root):
                self._readers[path] |= modules
